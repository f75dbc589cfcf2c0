"""Starting sagas from an application, and what keeps one from starting twice."""

from datetime import timedelta

import pytest
from harness import until
from tables import rows

from sagalab.coordinator import Cancel
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.storage import queries
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested

ORDER = PurchaseRequested(amount_cents=1200)


@pytest.mark.simulated
async def test_a_finished_saga_does_not_run_again_even_after_it_is_pruned(lab):
    lab = await lab()
    client, store = lab.client, lab.dir / "purchase.saga.db"
    assert await client.run(Purchase, ORDER, id="p-1") == "completed"
    assert rows(store, "SELECT id FROM archive") == [("p-1",)]

    for pruned in (False, True):
        if pruned:
            checkpoints = client.checkpoints(Purchase)
            assert await checkpoints.prune(timedelta(days=1), reason="") == {
                "pruned": 0,
                "passed_over": {},
            }
            assert await checkpoints.prune(timedelta(0), reason="") == {
                "pruned": 1,
                "passed_over": {},
            }
            assert rows(store, "SELECT changes, message FROM history") == [(None, None)]
        repeat = await client.start(Purchase, ORDER, id="p-1", timeout_s=None)
        assert (repeat.verdict, repeat.status, repeat.accepted) == ("duplicate", "completed", True)
        with pytest.raises(SagalabError, match="already started with other data"):
            await client.run(Purchase, PurchaseRequested(amount_cents=1), id="p-1")
        assert await client.wait(Purchase, "p-1") == "completed"
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["charges"]) == ("pass", 1)


@pytest.mark.simulated
async def test_an_event_ahead_of_its_start_is_kept_shown_and_delivered(lab):
    lab = await lab()
    assert (await lab.client.send(Purchase, "p-1", Cancel(), timeout_s=None)).verdict == "orphan"
    (orphan,) = (await lab.cli("list", "--orphans", "--json")).json["orphans"]
    assert (orphan["saga"], orphan["event"]) == ("p-1", "cancel")

    await lab.purchase()
    history = (await lab.saga("p-1", status="cancelled"))["history"]
    assert [(row["event"], row["verdict"]) for row in history[:3]] == [
        ("cancel", "orphan"),
        ("purchase.requested", "applied"),
        ("cancel", "applied"),
    ]
    assert await lab.view.ask_saga("purchase", queries.orphans()) == []

    # A start that the broker never got is sent again, and so is a deadline.
    await lab.fault("drop", on="purchase.requested", times=1)
    assert await lab.client.run(Purchase, ORDER, id="p-2") == "completed"
    await lab.fault("drop", on="inquire_after", times=1)
    await lab.fault("drop", on="charge")
    await lab.client.start(Purchase, ORDER, id="p-3", timeout_s=None)
    await lab.client.cancel(Purchase, "p-3")
    assert await lab.client.wait(Purchase, "p-3") == "cancelled"
    dropped = [firing.message for firing in lab.view.firings() if firing.saga == "p-3"]
    assert "inquire_after" in dropped

    with pytest.raises(TimeoutError):
        await lab.client.wait(Purchase, "never-started", timeout_s=0.05)
    with pytest.raises(SagalabError, match="limit for a message is 256 KiB"):
        await lab.client.cancel(Purchase, "p-1", reason="x" * 300_000)
    with pytest.raises(SagalabError, match="is not an id"):
        await lab.client.start(Purchase, ORDER, id="a b")


@pytest.mark.simulated
async def test_changed_code_is_refused_unless_it_declares_an_upgrade(lab):
    lab = await lab()
    await lab.fault("hold", on="payment.succeeded")
    await lab.purchase()
    await lab.saga("p-1", waiting_for=["payment"])
    await lab.stop("coordinator-1")

    await lab.start("coordinator-1", policy="variants_of_purchase:GainedAField")
    refusal = "purchase p-1, stored by version 1, does not fit version 1: currency: Field required"
    await until(lambda: refusal in lab.log("coordinator-1"))
    await lab.stop("coordinator-1")

    await lab.start("coordinator-1", policy="variants_of_purchase:Upgraded")
    await lab.heal()
    saga = await lab.saga("p-1", status="completed")
    assert (saga["version"], saga["state"]["currency"]) == (2, "EUR")

    await lab.stop("coordinator-1")
    await lab.start("coordinator-1", policy="careful")
    await until(
        lambda: "written by version 2, and this code is version 1" in lab.log("coordinator-1")
    )
