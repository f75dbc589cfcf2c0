"""Large and parked workflows through restarts, resets and a follower."""

import pytest
from harness import until
from tables import rows, states

from sagalab.coordinator.storage import queries


@pytest.mark.simulated
async def test_a_parked_function_holds_through_a_reset_and_goes_on_under_a_mended_follower(lab):
    lab = await lab(
        {"poll_interval": "100ms"},
        app="broken_stocktaking:app",
        start=[{"type": "stocktaking", "count": 0}],
        timing={"timeout": "1h", "resume_after": "1h"},
        processes={"coordinators": 2, "stores": "separate"},
    )
    saga, checkpoints = lab.view.app.sagas["stocktaking"], lab.client.checkpoints("stocktaking")
    holder = (await lab.status("stocktaking"))["holder"]
    (follower,) = {"coordinator-1", "coordinator-2"} - {holder}
    await lab.stop(follower)

    async def start(saga_id, count):
        request = saga.model_fields["request"].annotation(count=count, in_parallel=count % 2 == 0)
        await lab.client.start(saga, request, id=saga_id)

    async def parked():
        return [one["id"] for one in (await lab.view.sagas(queries.sagas(parked=True)))["sagas"]]

    for saga_id, count in {"bug": 30, "doomed": 30, "long": 61}.items():
        await start(saga_id, count)
    await lab.saga("long", status="completed")
    assert sorted(await parked()) == ["bug", "doomed"]
    tried = (await checkpoints.unpark(["bug"]))["parked"]["bug"]
    assert (tried["kind"], tried["attempts"]) == ("function", 2)
    assert "thirty is too round" in tried["traceback"]

    before = [(await lab.saga(saga_id))["progress"] for saga_id in ("bug", "long")]
    await checkpoints.reset(90, reason="amid their steps")
    await lab.status("stocktaking", when=lambda status: not (status["replaying"] or status["lag"]))
    assert [(await lab.saga(saga_id))["progress"] for saga_id in ("bug", "long")] == before
    await lab.client.cancel(saga, "doomed")
    await lab.saga("doomed", status="cancelled")
    assert await parked() == ["bug"]

    await start("later", 30)
    await lab.saga("later", waiting_for=["function"])
    await lab.start(follower, app="broken_stocktaking:mended")
    store = lab.dir / follower / "stocktaking.saga.db"
    query = "SELECT saga FROM parked_functions"
    await until(lambda: store.exists() and ("later",) in rows(store, query))
    await lab.stop(holder)
    for saga_id in ("bug", "later"):
        await lab.saga(saga_id, status="completed")
    assert (await lab.settle())["verdict"] == "pass"

    # The old holder has both functions parked, and only the journal says how they went on.
    assert (await lab.client.cancel(saga, "later")).verdict == "rejected"
    await lab.start(holder, app="broken_stocktaking:mended")
    await until(lambda: states(lab.dir / holder / store.name)[0] == states(store)[0])
