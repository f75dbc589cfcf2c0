"""Changed workflows: what is refused leaves the old program able to start."""

import asyncio
import shutil
from importlib import import_module

import pytest
from harness import until

from sagalab.coordinator.storage import queries
from sagalab.shared import SagalabError

WOULD_PARK = "is open, and this code would park it"


async def trials(lab, settings=None, **tables):
    lab = await lab(
        {"poll_interval": "100ms", **(settings or {})},
        app="trials:app",
        start=[{"type": "trial", "count": 0}],
        timing={"timeout": "1h", "resume_after": "1h", **tables.pop("timing", {})},
        **tables,
    )
    return lab, import_module("trials")


async def is_refused(lab, node, app, words, **settings):
    await lab.stop(node)
    seen = len(lab.log(node))
    await lab.start(node, app=f"trials:{app}", **settings)
    await until(lambda: words in lab.log(node)[seen:])
    await lab.stop(node)


async def wake(lab, code, saga_id):
    await lab.client.send(code.Trial, saga_id, code.Woken(), timeout_s=60)
    assert await lab.client.result(code.Trial, saga_id, timeout_s=60) == code.Bill(total=7)


async def test_a_step_that_would_park_sleepers_is_refused_and_the_old_code_starts(lab):
    lab, code = await trials(lab, {"partitions": {"trial": 2}})
    node = "coordinator-1"
    await asyncio.gather(
        *(lab.client.start(code.Trial, code.SignedUp(), id=f"t-{n}") for n in range(30))
    )
    await lab.client.start(code.Trial, code.SignedUp(is_faulty=True), id="parked")

    await is_refused(lab, node, "unguarded", WOULD_PARK)
    await is_refused(lab, node, "unversioned", WOULD_PARK)
    await is_refused(lab, node, "hanging", "its function does not return", dispatch_timeout=0.3)
    await lab.start(node, app="trials:app", dispatch_timeout=60)
    await wake(lab, code, "t-0")

    await lab.stop(node)
    await lab.start(node, app="trials:guarded")
    await wake(lab, code, "t-1")
    assert [saga["id"] for saga in (await lab.view.sagas(queries.sagas(parked=True)))["sagas"]] == [
        "parked"
    ]


@pytest.mark.simulated
async def test_a_follower_is_tried_on_the_holders_workflows_and_again_when_it_takes_over(lab):
    lab, code = await trials(lab, processes={"coordinators": 2, "stores": "separate"})
    old = (await lab.status("trial", when=lambda status: status["driving"]))["holder"]
    (new,) = {"coordinator-1", "coordinator-2"} - {old}
    await lab.stop(new)
    await lab.start(new, app="trials:unguarded")  # No workflow is open yet, so it may stand by.
    await lab.status("trial", when=lambda s: [n["obstacle"] for n in s["nodes"]] == [None, None])
    await lab.client.start(code.Trial, code.SignedUp(), id="t-1")
    await lab.stop(old)
    await until(lambda: WOULD_PARK in lab.log(new))
    await lab.stop(new)

    await lab.start(old)
    await lab.status("trial", when=lambda s: (s["holder"], s["driving"]) == (old, True))
    shutil.rmtree(lab.dir / new)
    await is_refused(lab, new, "unversioned", WOULD_PARK)
    await wake(lab, code, "t-1")


@pytest.mark.simulated
async def test_a_function_that_has_changed_by_itself_keeps_no_node_from_driving(lab, tmp_path):
    separate = {"coordinators": 2, "stores": "separate"}
    lab, code = await trials(lab, processes=separate, timing={"lease": "1500ms"})
    fickle = code.SignedUp(fickle_file=str(tmp_path / "changed"))
    await lab.client.start(code.Trial, fickle, id="fickle")
    status = await lab.status(
        "trial", when=lambda s: [n["checkpoint"] for n in s["nodes"]] == [1, 1]
    )
    first = status["holder"]
    (tmp_path / "changed").touch()

    await lab.stop(first)
    status = await lab.status("trial", when=lambda s: s["holder"] != first and s["driving"])
    await lab.stop(status["holder"])
    await lab.start(status["holder"])
    await lab.client.start(code.Trial, code.SignedUp(), id="t-1", timeout_s=60)
    await wake(lab, code, "t-1")


@pytest.mark.simulated
async def test_a_renamed_result_is_refused_until_an_upgrade_reaches_its_readers(lab):
    lab, code = await trials(lab)
    await lab.client.start(code.Trial, code.SignedUp(), id="t-1")
    await wake(lab, code, "t-1")
    with pytest.raises(SagalabError, match=r"'value\.total' is dropped while 'value\.cents'"):
        await lab.client.result(code.Renamed, "t-1", timeout_s=60)
    await is_refused(lab, "coordinator-1", "renamed", "result=True, was=TheOldType")

    await lab.start("coordinator-1", app="trials:upgraded")
    await lab.status("trial", when=lambda status: status["version"] == 2)
    assert await lab.client.result(code.Upgraded, "t-1", timeout_s=60) == code.BillInCents(
        cents=700
    )
    settings = lab.running.settings.model_copy(update={"app": "trials:upgraded"})
    lab.running.directory.write_settings(settings)  # As `sagalab up` does for the new code.
    shown = await lab.cli("show", "t-1", "--json")
    assert shown.json["workflow"]["result"] == {"cents": 700}
