"""A saga whose handler fails waits by itself, and goes on in order once it can."""

import asyncio
import shutil

import pytest
from harness import until
from tables import rows, states

from sagalab.coordinator.processing.parking import PARKED_MAX
from sagalab.coordinator.storage import queries
from sagalab.shared import SagalabError

QUICK = {"poll_interval": "100ms"}
# The title "" makes the second step divide by zero.
POISON = {"l-1": "breaks the start", "l-2": "", "l-3": "hangs"}


async def loans(lab, app="poisoned", settings=None, **tables):
    tables["timing"] = {"timeout": "1h", "dispatch_timeout": "2s", **tables.get("timing", {})}
    return await lab(
        settings or QUICK, app=f"poisoned_loans:{app}", start=[{"type": "loan"}], **tables
    )


def message(lab, kind, **fields):
    return lab.view.app.sagas["loan"].definition.handlers[kind].model(**fields)


async def lend(lab, saga_id, title="Emma", timeout_s=60):
    request = message(lab, "loan.requested", title=title)
    return await lab.client.start(
        lab.view.app.sagas["loan"], request, id=saga_id, timeout_s=timeout_s
    )


async def remark(lab, saga_id, text):
    return await lab.client.send("loan", saga_id, message(lab, "remark", text=text), timeout_s=60)


async def parked(lab, *ids):
    async def those():
        found = {
            s["id"]: s["parked"]
            for s in (await lab.view.sagas(queries.sagas(parked=True)))["sagas"]
        }
        return [found] if found.keys() == set(ids) else None

    return (await until(those))[0]


async def deploy(lab, node, app):
    await lab.stop(node)
    await lab.start(node, app=f"poisoned_loans:{app}")


async def test_poison_sagas_wait_alone_and_the_fix_settles_them_in_order(lab):
    lab = await loans(lab, timing={"timeout": "1h"})
    receipts = await asyncio.gather(*(lend(lab, *loan) for loan in POISON.items()))
    assert [receipt.verdict for receipt in receipts] == ["queued", "applied", "applied"]
    assert "l-1 is parked: LookupError: no such shelf" in receipts[0].note
    await parked(lab, *POISON)
    for text in "abc":
        await asyncio.gather(*(remark(lab, saga_id, text) for saga_id in POISON))
    await lab.broker.js.publish(lab.broker.names.log("loan").subject, b"\xff not a message")
    await asyncio.gather(*(lend(lab, f"l-{number}") for number in range(4, 41)))

    status = await lab.status(
        "loan", when=lambda s: s["summary"]["statuses"].get("completed") == 37
    )
    assert (status["stall"], status["parked"], status["lag"]) == (None, 4, 0)
    (garbage,) = {
        saga["id"] for saga in (await lab.view.sagas(queries.sagas(parked=True)))["sagas"]
    } - {*POISON}
    found = await parked(lab, *POISON, garbage)
    assert [found[saga_id]["records"] for saga_id in POISON] == [4, 4, 4]
    assert "did not return" in found["l-3"]["error"] or "are hung" in found["l-3"]["error"]
    shown, listed, checked, audited = await asyncio.gather(
        lab.cli("show", "l-2"),
        lab.cli("list", "--parked"),
        lab.cli("status", "--check"),
        lab.cli("audit", "--json"),
    )
    assert "PARKED" in shown.out and "ZeroDivisionError" in shown.out and "in notice" in shown.out
    assert "4 sagas" in listed.out and "no such shelf" in listed.out
    assert checked.code == 1 and "4 parked" in checked.out
    assert (audited.json["verdict"], audited.json["open"]) == ("undecided", 4)

    tried = await lab.cli("unpark", "l-2")
    assert tried.code == 1 and "still parked" in tried.out
    assert "l-4 is not parked" in (await lab.cli("unpark", "l-4")).error
    skipped = await lab.cli("unpark", garbage, "--skip", "--reason", "noise")
    assert skipped.code == 0, skipped

    await deploy(lab, "coordinator-1", "mended")
    assert (await lab.settle())["violations"] == []
    for saga_id in POISON:
        saga = await lab.saga(saga_id, status="completed", parked=None)
        assert saga["state"]["remarks"] == ["a", "b", "c"]
    assert rows(lab.dir / "shelf.db", "SELECT count(*) FROM moves") == [(40,)]


@pytest.mark.simulated
async def test_a_parked_sagas_deadlines_wait_and_a_step_sent_late_gets_its_whole_timeout(lab):
    lab = await loans(
        lab, timing={"timeout": "3s"}, fault=[{"do": "drop", "on": "lend", "saga": "clock"}]
    )
    await lend(lab, "l-1", "")
    await parked(lab, "l-1")
    await lend(lab, "clock")
    await lab.saga("clock", status="cancelled")  # By now the timeout of l-1 is overdue too.
    assert {deadline["fired"] for deadline in (await lab.saga("l-1"))["deadlines"]} == {0}

    await deploy(lab, "coordinator-1", "mended")
    saga = await lab.saga("l-1", status="completed")
    assert "timeout" not in [row["event"] for row in saga["history"]]


@pytest.mark.simulated
async def test_parking_holds_through_reset_trim_rebase_and_a_follower_with_the_fix(lab):
    separate = {"coordinators": 2, "stores": "separate"}
    lab = await loans(lab, processes=separate, timing={"lease": "5s"})
    checkpoints = lab.client.checkpoints("loan")
    holder = (await lab.status("loan"))["holder"]
    (follower,) = {"coordinator-1", "coordinator-2"} - {holder}
    await lab.stop(follower)

    await lend(lab, "l-1", "")
    await parked(lab, "l-1")
    await remark(lab, "l-1", "a")
    await lend(lab, "l-2")
    await lab.saga("l-2", status="completed")
    for position in (3, 2, 1, 0):
        await checkpoints.reset(position, reason="test")
        await lab.status("loan", when=lambda status: not (status["lag"] or status["replaying"]))
        assert (await parked(lab, "l-1"))["l-1"]["position"] == 2
    await checkpoints.trim(reason="test")
    await lab.broker.js.delete_stream(lab.broker.names.log("loan").stream)
    await lab.status("loan", when=lambda status: status["stall"])
    await checkpoints.rebase(reason="test")
    await checkpoints.reset(0, reason="must not drop what waits from the old log")
    await remark(lab, "l-1", "b")
    await lend(lab, "l-3", "breaks the start")

    # This node would handle both without a word, and their commands would never be sent.
    shutil.rmtree(lab.dir / follower)
    await lab.start(follower, app="poisoned_loans:mended")
    await lab.status(
        "loan", when=lambda s: [n["checkpoint"] for n in s["nodes"]] == [s["last"]] * 2
    )
    assert rows(lab.dir / follower / "loan.saga.db", "SELECT saga FROM parked ORDER BY 1") == [
        ("l-1",),
        ("l-3",),
    ]
    await deploy(lab, holder, "mended")
    assert (await lab.settle())["violations"] == []
    assert (await lab.saga("l-1", status="completed"))["state"]["remarks"] == ["a", "b"]
    await lab.saga("l-3", status="completed")
    stores = lab.running.directory.stores("loan")
    await until(lambda: states(stores[0])[0] == states(stores[1])[0])


@pytest.mark.usefixtures("unpatched_afterwards")
async def test_an_attempt_that_a_reset_has_overtaken_commits_nothing(lab):
    timing = {"timeout": "1h"}
    lab = await lab(QUICK, app="retried_amid_reset:app", start=[{"type": "loan"}], timing=timing)
    (store,) = lab.running.directory.stores("loan")
    await lend(lab, "l-1", "")
    await parked(lab, "l-1")
    await remark(lab, "l-1", "a")
    (lab.dir / "hold").touch()
    await until((lab.dir / "held").exists)

    await lab.client.checkpoints("loan").reset(0, reason="test")
    await lab.status("loan", when=lambda status: not (status["lag"] or status["replaying"]))
    (lab.dir / "replayed").touch()
    await until(lambda: rows(store, "SELECT attempts FROM parked") != [(1,)])

    assert rows(store, "SELECT event, verdict FROM history") == [("loan.requested", "applied")]
    await deploy(lab, "coordinator-1", "mended")
    assert (await lab.saga("l-1", status="completed"))["state"]["remarks"] == ["a"]


@pytest.mark.parametrize("app", ["poisoned", "stalling"])
@pytest.mark.simulated
async def test_an_early_event_that_fails_is_blamed_and_skipped_itself(lab, app):
    lab = await loans(lab, app, timing={"dispatch_timeout": "1m"})  # A slow start must not stall.
    checkpoints = lab.client.checkpoints("loan")
    for text in ("a", "rude", "b"):
        assert (await remark(lab, "l-1", text)).verdict == "orphan"
    await lend(lab, "l-1")
    if app == "stalling":
        blamed = (await lab.status("loan", when=lambda status: status["stall"]))["stall"]
        await checkpoints.skip(2, reason="rude")
    else:
        blamed = (await parked(lab, "l-1"))["l-1"]
        assert (await checkpoints.skip_parked("l-1", reason="rude"))["unparked"] == ["l-1"]
    assert (blamed["position"], blamed["event"]) == (2, "remark")
    saga = await lab.saga("l-1", status="completed")
    assert saga["state"]["remarks"] == ["a", "b"]
    assert (await checkpoints.preview_reset(0))["safe"]
    with pytest.raises(SagalabError, match="l-1 is not parked"):
        await checkpoints.skip_parked("l-1", reason="again")


@pytest.mark.slow
async def test_the_setting_parks_and_past_the_limit_the_type_stalls(lab):
    # Retries of the parked sagas would take turns with the log, and slow it on a busy machine.
    lab = await loans(lab, "stalling", {"park": ["loan"], "poll_interval": "5m", "lease": "15m"})
    starts = (
        lend(lab, f"l-{n}", "breaks the start", timeout_s=None) for n in range(PARKED_MAX + 1)
    )
    starting = asyncio.gather(*starts)
    status = await lab.status("loan", when=lambda status: status["stall"])
    starting.cancel()
    await asyncio.wait([starting])
    assert status["parked"] == PARKED_MAX
    assert "1,000 sagas are parked already" in status["stall"]["error"]
