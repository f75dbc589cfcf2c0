"""A log that is not the one that was read stalls loudly, and `rebase` mends it."""

import asyncio
import shutil

import pytest
from harness import until
from meter import Opened, Ticked, Ticks
from tables import rows

from sagalab.coordinator import Cancel
from sagalab.shared import SagalabError
from sagalab.shared.jetstream.context import JetStream
from sagalab.shared.partitions import partition_of
from sagalab.shared.wire.envelope import Envelope

QUICK = {"poll_interval": "100ms"}


def stalled_on(words):
    return lambda status: status["stall"] and words in status["stall"]["error"]


@pytest.mark.broker
async def test_a_recreated_log_stalls_with_fewer_and_with_more_records(lab):
    lab = await lab(QUICK)
    checkpoints, log = lab.client.checkpoints("purchase"), lab.broker.names.log("purchase")
    await lab.purchase(2)
    await lab.settle()
    with pytest.raises(SagalabError, match="nothing to rebase"):
        await checkpoints.rebase(reason="")

    await lab.broker.js.delete_stream(log.stream)
    await lab.status(when=stalled_on("the log ends at 0, before the checkpoint 6"))
    assert {receipt.verdict for receipt in await lab.purchase(2, timeout_s=60)} == {"queued"}
    await lab.status(when=stalled_on("the log ends at 2"))
    await lab.purchase(8, timeout_s=60)
    status = await lab.status(when=stalled_on("record 6 is not the one that was handled"))
    assert status["stall"]["mend"].startswith("sagalab checkpoint rebase purchase")
    assert status["summary"]["started"] == 2

    assert (await checkpoints.rebase(reason="recreated"))["to"] == 0
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 12

    await lab.stop("coordinator-1")
    await lab.client.send("purchase", "p-1", Cancel(), timeout_s=1)
    await lab.broker.js.purge_stream(log.stream)
    await lab.start("coordinator-1")
    await lab.status(when=stalled_on("purged past the checkpoint"))
    assert (await lab.cli("checkpoint", "rebase", "purchase", "--yes")).code == 0
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    with pytest.raises(SagalabError, match="the log was rebased"):
        await checkpoints.reset(0, reason="")


async def test_after_an_older_copy_of_the_broker_is_restored_rebase_asks_again(lab, tmp_path):
    lab = await lab(QUICK, timing={"inquire_after": "1h"})
    await lab.purchase(3)
    await lab.settle()
    await lab.stop("broker")
    shutil.copytree(lab.dir / "broker", tmp_path / "older")
    await lab.start("broker")

    await lab.fault("drop", on="payment.succeeded", times=1)
    for receipt in await lab.purchase(3):
        await lab.saga(receipt.id, waiting_for=["payment"])
        await lab.client.cancel("purchase", receipt.id)
        await lab.saga(receipt.id, waiting_for=["payment"], status="cancelling")
    await lab.stop("broker")
    shutil.rmtree(lab.dir / "broker")
    shutil.copytree(tmp_path / "older", lab.dir / "broker")
    await lab.start("broker")

    await lab.status(when=lambda status: status["driving"] and stalled_on("has lost entry")(status))
    done = await lab.client.checkpoints("purchase").rebase(reason="restored")
    assert (done["to"], done["asked_again"]) == (9, 3)
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["refunds"]) == ("pass", 3)


async def ticks(lab, *numbers):
    """A lab whose saga has got these events. A number that comes again is a repeat."""
    lab = await lab(QUICK, app="meter:app", start=[{"type": "ticks", "count": 0}])
    await lab.client.start(Ticks, Opened(), id="m")
    await tick(lab, *numbers)
    await lab.status("ticks", lambda status: status["checkpoint"] == 1 + len(numbers))
    return lab


async def tick(lab, *numbers, saga="m"):
    for number in numbers:
        about = {"type": Ticked.message_type, "subject": saga, "data": {"number": number}}
        event = Envelope(id=f"tick-{number}", source="meter", **about)
        await lab.broker.js.publish(lab.broker.names.log("ticks").subject, event.encode())


def lose_last_records(lab, count):
    stream = lab.broker.names.log("ticks").stream
    lab.running.machine.server.lose_tail(stream, count)


async def listed(lab):
    await lab.status("ticks", lambda status: not (status["lag"] or status["stall"]))
    return (await lab.saga("m"))["state"]["numbers"]


@pytest.mark.simulated
async def test_a_rebase_handles_nothing_again_behind_a_repeat_that_left_no_history(lab):
    lab = await ticks(lab, 1, 1, 2, 3, 4)
    lose_last_records(lab, 1)
    await lab.status("ticks", stalled_on("the log ends at 5"))
    await tick(lab, 4, 5)
    await lab.client.checkpoints(Ticks).rebase(reason="power cut")
    assert await listed(lab) == [1, 2, 3, 4, 5]


@pytest.mark.simulated
async def test_a_rebase_handles_nothing_again_behind_a_gap_that_an_earlier_rebase_has_passed(lab):
    lab = await ticks(lab, 1, 2, 3, 4)
    checkpoints, log = lab.client.checkpoints(Ticks), lab.broker.names.log("ticks")
    await lab.stop("coordinator-1")
    await tick(lab, 5, 6, 7)
    await lab.broker.js.delete_msg(log.stream, 6)
    await lab.start("coordinator-1")
    await lab.status("ticks", stalled_on("record 6 is missing"))
    await checkpoints.rebase(reason="deleted")
    assert await listed(lab) == [1, 2, 3, 4, 6, 7]

    lose_last_records(lab, 1)
    await lab.status("ticks", stalled_on("the log ends at 7"))
    assert (await checkpoints.rebase(reason="power cut"))["to"] == 7


@pytest.mark.simulated
@pytest.mark.parametrize("later", [(), (8, 9)])
async def test_a_replay_stalls_if_the_log_loses_what_it_has_yet_to_come_to(lab, later):
    lab = await ticks(lab, 1, 2, 3)
    checkpoints = lab.client.checkpoints(Ticks)
    await lab.fault("raise", on=Ticked.message_type)
    await checkpoints.reset(1, reason="test")
    await lab.status("ticks", lambda status: status["stall"])
    await lab.stop("coordinator-1")
    lose_last_records(lab, 1)
    await tick(lab, *later)
    await lab.heal()
    await lab.start("coordinator-1")

    await lab.status("ticks", stalled_on("has lost records"))
    await checkpoints.rebase(reason="power cut")
    assert await listed(lab) == [1, 2, *later]


@pytest.mark.simulated
async def test_no_reset_needs_the_records_that_an_unanswered_trim_may_still_take(lab, monkeypatch):
    async def unanswered(*arguments, **keywords):
        raise TimeoutError

    lab = await ticks(lab, 1, 2)
    checkpoints = lab.client.checkpoints(Ticks)
    monkeypatch.setattr(JetStream, "purge_stream", unanswered)
    with pytest.raises(SagalabError, match="may or may not have been done"):
        await checkpoints.trim(reason="test")
    with pytest.raises(SagalabError, match="the log was trimmed"):
        await checkpoints.reset(0, reason="test")


@pytest.mark.simulated
@pytest.mark.parametrize("is_taken_over", [False, True])
async def test_a_forwarded_event_that_is_lost_before_it_is_handled_is_sent_again(
    lab, is_taken_over
):
    unstarted = [{"type": "ticks", "count": 0}]
    lab = await lab(QUICK, app="meter:app", start=unstarted, processes={"partitions": 2})
    saga = next(id for n in range(20) if partition_of(id := f"m-{n}", 2))
    log, store = lab.broker.names.log("ticks", 1).stream, lab.dir / "ticks.saga.db"
    await lab.client.start(Ticks, Opened(), id=saga)
    await lab.fault("raise", on=Ticked.message_type)
    await tick(lab, 1, 2, saga=saga)
    await lab.status("ticks", lambda status: status["stall"] and not status["unsent"])

    await asyncio.sleep(5)
    for name in ["coordinator-1"] * is_taken_over + ["broker"]:
        await lab.stop(name)
    lab.running.machine.server.lose_tail(log, 2)
    for name in ["broker"] + ["coordinator-1"] * is_taken_over:
        await lab.start(name)
    await lab.heal()
    await tick(lab, 3, saga=saga)

    async def numbers():
        found = (await lab.saga(saga))["state"]["numbers"]
        return 3 in found and found

    assert await until(numbers) == [1, 2, 3]
    await until(lambda: not rows(store, "SELECT id FROM outbox"))
