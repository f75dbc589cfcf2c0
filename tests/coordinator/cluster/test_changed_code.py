"""Changed steps, with a store for each coordinator."""

import shutil

import pytest
from harness import until


@pytest.mark.simulated
async def test_a_follower_with_other_steps_is_refused_and_a_declared_change_takes_over(lab):
    lab = await lab(
        {"poll_interval": "100ms"},
        processes={"coordinators": 2, "stores": "separate"},
        timing={"timeout": "1h"},
    )
    old = (await lab.status(when=lambda status: status["driving"]))["holder"]
    (new,) = {"coordinator-1", "coordinator-2"} - {old}
    await lab.stop(new)
    shutil.rmtree(lab.dir / new)  # So only the lease can tell it what the holder's code is.
    await lab.fault("hold", on="payment.succeeded")
    await lab.purchase()
    await lab.saga("p-1", waiting_for=["payment"])

    await lab.start(new, policy="changed_purchases:ChargesTwice")
    await until(lambda: "but this code adds the step 'tip'" in lab.log(new))
    await lab.stop(new)

    await lab.start(new, policy="changed_purchases:TipsFromNowOn")
    await lab.status(when=lambda s: [n["obstacle"] for n in s["nodes"]] == [None, None])
    await lab.stop(old)
    await lab.status(when=lambda status: (status["holder"], status["version"]) == (new, 2))
    await lab.heal()
    await lab.purchase()
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["charges"]) == ("pass", 3)
    sagas = [await lab.saga(saga_id, status="completed") for saga_id in ("p-1", "p-2")]
    assert ["tip" in saga["progress"] for saga in sagas] == [False, True]
