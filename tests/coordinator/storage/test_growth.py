"""What stops stores and streams from growing without end, and what happens when one is full."""

import resource
import sys

import psutil
import pytest
from harness import until
from tables import rows

from sagalab.coordinator.storage import queries
from sagalab.shared import SagalabError

STORES = ("purchase.saga.db", "reservation.db", "payment.db")


async def test_sent_outbox_rows_and_old_spans_go(lab):
    lab = await lab()
    await lab.purchase(20)
    await lab.settle()

    def counts(table):
        return [rows(lab.dir / store, f"SELECT count(*) FROM {table}")[0][0] for store in STORES]

    await until(lambda: counts("outbox") == [0, 0, 0])
    assert all(counts("spans")[1:])
    assert await lab.view.ask_saga("purchase", queries.spans(id="p-1"))
    for name in ("coordinator-1", "reservation", "payment"):
        await lab.stop(name)
        await lab.start(name, span_retention=0.001)
    await until(lambda: counts("spans") == [0, 0, 0])

    async def has_none():
        return not await lab.view.ask_saga("purchase", queries.spans(id="p-20"))

    await until(has_none)
    assert "past their retention" in (await lab.cli("trace", "p-1")).error


async def test_a_full_log_refuses_new_work_and_a_trim_lets_the_accepted_finish(lab):
    lab = await lab({"stream_bytes_max": 20_000})
    accepted = 0
    with pytest.raises(SagalabError, match=r"is refused: sagalab\.log\.purchase\.0 is full"):
        while accepted < 100:
            accepted += len(await lab.purchase())

    await lab.status(when=lambda status: not status["lag"])
    assert (await lab.cli("checkpoint", "trim", "purchase", "--yes", "--json")).json["removed"] > 20
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == accepted
    await lab.purchase()
    assert (await lab.settle())["ledgers"]["charges"] == accepted + 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
@pytest.mark.parametrize("victim", ["coordinator-1", "payment"])
async def test_a_full_disk_is_reported_and_loses_nothing(lab, victim):
    lab = await lab({"poll_interval": "100ms"})
    await lab.purchase(5)
    await lab.settle()
    process = psutil.Process(lab.children[victim].pid)
    # Its log file is far smaller, and every write to a store is past this.
    process.rlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))

    (receipt,) = await lab.purchase(timeout_s=60)
    if victim == "payment":
        await until(lambda: "cannot write" in lab.log("payment"))
        assert "payment: cannot write" in (await lab.cli("status")).out
    else:
        assert not receipt.accepted
        assert "cannot write" in receipt.note

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 6


async def test_a_timeout_does_not_wait_behind_a_command_that_cannot_be_sent(lab):
    lab = await lab(timing={"timeout": "100ms", "escalate_after": "100ms"})
    queue = await lab.broker.js.stream_info(lab.broker.names.commands("payment").stream)
    await lab.broker.js.update_stream(queue.config.evolve(max_msg_size=1))
    await lab.purchase()
    await lab.saga("p-1", status="cancelling", escalated=True)
    await lab.broker.js.update_stream(queue.config)
    assert (await lab.settle())["verdict"] == "pass"
