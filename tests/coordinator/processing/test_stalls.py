"""A record that cannot be handled stops its saga type, visibly, and nothing else."""

import json
import sqlite3
from contextlib import closing

import pytest
from harness import until

from sagalab.coordinator.processing.handler_thread import ABANDONED_FOR_A_RECORD_MAX
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.coordinator.storage import queries
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.contracts.transfer import TransferRequested

THROWS = "variants_of_purchase:ThrowsOnSeven"
QUICK = {"poll_interval": "100ms"}


async def stall_at_seven(lab):
    """Twenty starts in the log in order, as its first twenty records."""
    await lab.stop("coordinator-1")
    for number in range(1, 21):
        message = {"id": f"m-{number}", "source": "test", "subject": f"p-{number}"}
        await publish(lab, {**message, "type": "purchase.requested"})
    await lab.start("coordinator-1")
    return (await lab.status(when=lambda status: status["stall"]))["stall"]


async def publish(lab, message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return await lab.broker.js.publish(lab.broker.names.log("purchase").subject, body)


@pytest.mark.simulated
async def test_a_throwing_handler_stalls_its_type_until_a_restart_with_the_fix(lab):
    lab = await lab(policy=THROWS, purchases={"count": 1}, start=[{"type": "transfer"}])
    stall = await stall_at_seven(lab)
    assert (stall["position"], stall["saga"]) == (7, "p-7")

    assert await lab.client.run(Transfer, TransferRequested(transfer_id="t-1")) == "completed"
    assert (await lab.status())["checkpoint"] == 6
    assert (await lab.view.sagas(queries.sagas(), "purchase"))["total"] == 6
    shown = (await lab.cli("status")).out
    assert "STALLED at record 7 (purchase.requested of p-7)" in shown
    assert "ZeroDivisionError: a bug that only p-7 meets" in shown
    assert "sagalab checkpoint skip purchase --at 7" in shown
    assert "p-1 queued, not applied" in (await lab.cli("cancel", "p-1")).out
    resolution = ("--step", "payment", "--outcome", "succeeded", "--evidence", "seen")
    assert "p-2 queued, not applied" in (await lab.cli("resolve", "p-2", *resolution)).out

    await lab.stop("coordinator-1")
    await lab.start("coordinator-1", policy="careful")
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.view.sagas(queries.sagas(status="settled"), "purchase"))["total"] == 20


@pytest.mark.simulated
async def test_skip_passes_the_stalled_record_and_no_other(lab):
    lab = await lab(QUICK, policy=THROWS)
    checkpoints = lab.client.checkpoints("purchase")
    with pytest.raises(SagalabError, match="not stalled"):
        await checkpoints.skip(1, reason="")
    await stall_at_seven(lab)
    with pytest.raises(SagalabError, match="stalled at 7, not at 8"):
        await checkpoints.skip(8, reason="")
    assert "--yes" in (await lab.cli("checkpoint", "skip", "purchase", "--at", 7)).error

    ran = await lab.cli("checkpoint", "skip", "purchase", "--at", 7, "--reason", "bad", "--yes")
    assert ran.code == 0, ran
    await lab.status(when=lambda status: status["summary"]["statuses"].get("completed") == 19)
    await lab.saga("p-7", escalated=True, status="unstarted", waiting_for=["operator"])
    (action,) = (await checkpoints.show())["actions"]
    assert (action["kind"], action["position"], action["reason"]) == ("skip", 7, "bad")
    assert (await checkpoints.preview_reset(0))["safe"], "a replay passes it too"

    await lab.client.resolve(Purchase, "p-7", "skipped", "confirmed", evidence="never ordered")
    await lab.saga("p-7", escalated=False, status="cancelled")

    for garbage in (
        b"\xff not json",
        {
            "id": "m",
            "source": "test",
            "type": "purchase.requested",
            "subject": "p-99",
            "data": {"amount_cents": -1},
        },
    ):
        position = (await publish(lab, garbage)).seq
        status = await lab.status(when=lambda status: status["stall"])
        assert (status["stall"]["position"], status["checkpoint"]) == (position, position - 1)
        assert "not a valid" in status["stall"]["error"]
        await checkpoints.skip(position, reason="garbage")
    assert await lab.client.run(Purchase, PurchaseRequested(), id="p-21") == "completed"
    assert lab.children["coordinator-1"].restarts == 0


async def test_a_hung_handler_is_retried_and_its_late_finish_commits_nothing(lab):
    lab = await lab(QUICK, timing={"dispatch_timeout": "1s"})
    await lab.fault("hang", on="payment.succeeded", saga="p-1", times=1)
    await lab.purchase()
    await lab.saga("p-1", status="completed")
    assert "did not return" in lab.log("coordinator-1")

    await lab.heal()
    await until(lambda: any(firing.ended for firing in lab.view.firings()))
    await lab.purchase()
    await lab.settle()
    events = [row["event"] for row in (await lab.saga("p-1"))["history"]]
    assert events.count("payment.succeeded") == 1

    armed = await lab.fault("hang", on="payment.succeeded")
    await lab.purchase()
    stalled = await lab.status(when=lambda s: s["stall"] and "are hung" in s["stall"]["error"])
    attempts = [firing for firing in lab.view.firings() if firing.number == armed.number]
    assert len(attempts) == ABANDONED_FOR_A_RECORD_MAX
    await lab.client.checkpoints("purchase").skip(stalled["stall"]["position"], reason="hung")
    await lab.saga("p-3", escalated=True)
    assert lab.log("coordinator-1").count("holds the lease") == 1


async def test_a_locked_store_is_a_visible_stall_that_ends_by_itself(lab):
    lab = await lab(QUICK)
    with closing(sqlite3.connect(lab.dir / "purchase.saga.db", timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        (receipt,) = await lab.purchase(timeout_s=60)
        assert receipt.verdict == "queued"
        assert "database is locked" in receipt.note
    await lab.saga("p-1", status="completed")
    assert (await lab.status())["stall"] is None
