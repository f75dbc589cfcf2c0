"""A journal that is full, damaged or lost, on real processes."""

import asyncio
import shutil
import signal

import pytest
from harness import until
from tables import rows

from sagalab.coordinator.cluster import streams
from sagalab.coordinator.node import run_coordinator
from sagalab.coordinator.sagas import Purchase
from sagalab.lab.status.status import holder_status
from sagalab.shared import SagalabError
from sagalab.shared.jetstream.broker import connect

QUICK = {"poll_interval": "100ms"}
SEPARATE = {"coordinators": 2, "stores": "separate"}


async def stall_of(lab, words):
    async def found():
        stall = (await holder_status(lab.broker, "purchase"))["stall"]
        return stall and words in stall["error"] and stall

    return await until(found)


def charges(lab):
    return len(rows(lab.dir / "gateway.db", "SELECT * FROM entries"))


async def test_a_follower_that_has_seen_what_a_power_cut_took_stalls(lab):
    lab = await lab(QUICK, processes=SEPARATE, timing={"lease": "1500ms"})
    holder = (await lab.status(when=lambda status: status["driving"]))["holder"]
    (follower,) = {"coordinator-1", "coordinator-2"} - {holder}
    await lab.purchase()
    await lab.settle()
    disk, on_disk = lab.dir / "broker/jetstream", lab.dir / "on-disk"
    lab.children["broker"].signal(signal.SIGSTOP)
    shutil.copytree(disk, on_disk)
    lab.children["broker"].signal(signal.SIGCONT)
    await lab.purchase()
    await until(
        lambda: len(rows(lab.dir / follower / "purchase.saga.db", "SELECT 1 FROM archive")) == 2
    )

    lab.children[holder].signal(signal.SIGSTOP)
    await lab.stop("broker")
    shutil.rmtree(disk)
    on_disk.rename(disk)
    await lab.start("broker")
    await stall_of(lab, "which this store has applied")
    check = await lab.cli("status", "--check")
    assert check.code == 1 and "checkpoint rebase" in check.out

    await lab.client.checkpoints("purchase").rebase(reason="power cut")
    lab.children[holder].signal(signal.SIGCONT)
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == charges(lab) == 3


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("number", "witness"), [(0, "the registry"), (1, "the store of purchase"), (1, "the lease")]
)
async def test_a_partition_that_has_lost_everything_is_not_taken_for_new(lab, number, witness):
    lab = await lab(QUICK, processes={"partitions": 2}, timing={"lease": "1s"})
    js, names = lab.broker.js, lab.broker.names
    await lab.purchase(6)
    await lab.settle()
    await until(
        lambda: (
            rows(lab.dir / "purchase.saga.db", "SELECT details ->> '$.begun' FROM control")
            == [("[1]",)]
        )
    )
    await lab.stop("coordinator-1")
    lost = [names.log("purchase", number).stream, names.journal("purchase", number).stream]
    lost += [] if witness == "the lease" else [f"KV_{names.lease('purchase', number)}"]
    lost += [] if witness == "the registry" else [f"KV_{names.registry}"]
    for stream in lost:
        await js.delete_stream(stream)
    for file in lab.dir.glob("purchase.1.saga.db*" if number else "purchase.*saga.db*"):
        file.unlink()

    await lab.start("coordinator-1")
    stall = await stall_of(lab, f"but {witness} shows")
    assert "put its store back" in stall["remedy"]
    await lab.client.checkpoints("purchase", number).rebase(reason="no backup")
    status = await lab.status(when=lambda s: s["driving"] and not s["stall"] and s["counts"] == [2])
    assert 0 < status["summary"]["started"] < 6, "the other partition has kept its sagas"


@pytest.mark.broker
async def test_a_full_journal_stalls_and_sends_nothing_until_there_is_room(lab):
    lab = await lab(QUICK)
    js = lab.broker.js
    await lab.purchase()
    await lab.settle()
    config = (await js.stream_info(lab.broker.names.journal("purchase").stream)).config
    await js.update_stream(config, max_msg_size=150)
    (receipt,) = await lab.purchase(timeout_s=1)
    stall = await stall_of(lab, f"cannot append to {config.name}")
    assert (receipt.verdict, charges(lab)) == ("queued", 1) and "limit" in stall["remedy"]

    await js.update_stream(config, max_msg_size=-1)
    await lab.saga("p-2", status="completed")
    await lab.status(when=lambda status: not status["stall"])


@pytest.mark.broker
async def test_a_journal_with_a_limit_makes_room_by_itself(lab):
    """The lease is long, so no routine look at the journal comes in time."""
    lab = await lab(QUICK, timing={"lease": "1h"})
    config = (await lab.broker.js.stream_info(lab.broker.names.journal("purchase").stream)).config
    await lab.broker.js.update_stream(config, max_bytes=12_000)
    for _ in range(8):
        await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    state = (await lab.broker.js.stream_info(config.name)).state
    assert state.first_seq > 1

    await lab.broker.js.update_stream(config, max_bytes=state.bytes)
    assert (await lab.client.checkpoints("purchase").trim(reason="it is full"))["removed"]


@pytest.mark.simulated
@pytest.mark.parametrize("damage", ["a stray message", "a gap", "its end"])
async def test_a_damaged_journal_stalls_until_an_operator_rebases(lab, damage):
    lab = await lab(QUICK, timing={"lease": "1s"})
    js, journal = lab.broker.js, lab.broker.names.journal("purchase")
    await lab.purchase()
    await lab.settle()
    await lab.stop("coordinator-1")
    if damage == "a stray message":
        await js.publish(journal.subject, b"not an entry")
    else:
        last = (await js.stream_info(journal.stream)).state.last_seq
        await js.delete_msg(journal.stream, 3 if damage == "a gap" else last)
        for file in lab.dir.glob("purchase.saga.db*"):
            file.unlink()
    await lab.start("coordinator-1")
    await stall_of(lab, "is damaged")
    assert (await lab.purchase(timeout_s=1))[0].verdict == "queued" and charges(lab) == 1
    with pytest.raises(SagalabError, match="is damaged"):
        await lab.client.checkpoints("purchase").trim(reason="it would drop what is needed")

    await lab.client.checkpoints("purchase").rebase(reason="test")
    assert (await lab.settle())["verdict"] == "pass"
    await lab.stop("coordinator-1")
    for file in lab.dir.glob("purchase.saga.db*"):
        file.unlink()
    await lab.start("coordinator-1")
    status = await lab.status(when=lambda status: status["driving"])
    assert (status["stall"], status["summary"]["statuses"]) == (None, {"completed": 2})


async def test_no_start_waits_for_a_snapshot(lab):
    lab = await lab(QUICK)
    js = lab.broker.js
    await lab.purchase()
    await lab.settle()
    # The upload goes unanswered, so the snapshot is sure to be under way.
    bucket = (await js.stream_info(f"OBJ_{lab.broker.names.snapshots('purchase')}")).config
    await js.update_stream(bucket, no_ack=True)
    trim = asyncio.create_task(lab.client.checkpoints("purchase").trim(reason="test"))

    async def is_uploading():
        return (await js.stream_info(bucket.name)).state.messages

    await until(is_uploading)
    await lab.purchase()
    assert not trim.done()
    with pytest.raises(SagalabError, match="cannot put a snapshot"):
        await trim
    assert (await lab.settle())["verdict"] == "pass"


async def test_with_create_schema_off_a_start_without_a_journal_says_what_to_do(nats):
    settings = await nats()
    async with connect(settings) as broker:
        await streams.set_up(broker, Purchase.definition)
        await broker.js.delete_stream(broker.names.journal("purchase").stream)
    with pytest.raises(SagalabError, match=r"journal_purchase does not exist.*once with it on"):
        await run_coordinator([Purchase], settings.model_copy(update={"create_schema": False}))
