"""Events that services publish: through the log in append order, or by the live path."""

import asyncio

import pytest
from harness import until
from tables import rows

from sagalab.coordinator.sagas import Transfer
from sagalab.shared import SagalabError
from sagalab.shared.contracts.transfer import TransferRequested

PATIENT = {"timeout": "1m"}


async def transfer(lab, number, **fields):
    return await lab.client.run(Transfer, TransferRequested(transfer_id=f"t-{number}", **fields))


@pytest.mark.simulated
async def test_bank_events_reach_two_saga_types_in_append_order(lab):
    lab = await lab(app="parcels:banking", timing=PATIENT)
    targets = ["bob", "carol", "nobody"] * 20
    endings = await asyncio.gather(*(transfer(lab, n, target=t) for n, t in enumerate(targets)))
    assert endings == ["completed", "completed", "cancelled"] * 20
    assert await transfer(lab, 60, amount_cents=10**9) == "cancelled"
    findings = await lab.settle()
    assert findings["verdict"] == "pass"
    assert [findings["ledgers"][kind] for kind in ("debit", "credit", "payback")] == [60, 40, 20]

    handled = "('TransferRequested', 'DebitConfirmed', 'CreditConfirmed', 'TransferFailed')"
    query = f"SELECT operation_id, type FROM events WHERE type IN {handled} ORDER BY position"
    appended = [
        (operation.split("/")[1], kind) for operation, kind in rows(lab.dir / "bank.db", query)
    ]
    for saga_type in ("transfer", "statement"):
        query = f"SELECT saga, event FROM history WHERE event IN {handled} ORDER BY position"
        assert rows(lab.dir / f"{saga_type}.saga.db", query) == appended
    statement = await lab.view.find("t-2", "statement")
    assert statement["state"]["lines"] == [
        "requested",
        "alice debited",
        "there is no account nobody",
    ]
    assert "choose with --type" in (await lab.cli("show", "t-2")).error

    await lab.fault("drop", on="TransferRequested", times=2)  # One copy for each saga type.
    assert await transfer(lab, 61) == "completed"
    await lab.heal()

    with pytest.raises(SagalabError, match="'t-1' is not the message's transfer_id, 't-0'"):
        await lab.client.send(Transfer, "t-1", TransferRequested(transfer_id="t-0"))
    again = await lab.client.start(Transfer, TransferRequested(transfer_id="t-0"), timeout_s=None)
    other = TransferRequested(transfer_id="t-0", amount_cents=1)
    assert again.verdict == "duplicate"
    assert (await lab.client.start(Transfer, other, timeout_s=None)).verdict == "rejected"


@pytest.mark.simulated
async def test_with_ordered_inbound_off_the_same_class_runs_on_the_live_path(lab):
    lab = await lab({"unordered": ["transfer"]}, app="parcels:banking", timing=PATIENT)
    assert await transfer(lab, 1) == "completed"
    assert (await lab.settle())["verdict"] == "pass"
    for saga_type, positions in (("transfer", [None] * 3), ("statement", [1, 2, 3])):
        saga = await lab.view.find("t-1", saga_type)
        assert [row["position"] for row in saga["history"]] == positions
    with pytest.raises(
        SagalabError, match=r"cannot be reset: it takes .*DebitConfirmed.* live path"
    ):
        await lab.client.checkpoints("transfer").reset(0, reason="")


@pytest.mark.simulated
async def test_a_failed_publication_blocks_nothing_survives_a_restart_and_is_resubmitted(lab):
    lab = await lab(app="parcels:deliveries", start=[{"type": "delivery"}])
    await lab.fault("raise", on="ParcelScanned", saga="a")
    assert (await lab.cli("start", "delivery", "--id", "a")).code == 0
    await lab.status("delivery", when=lambda status: status["live_failed"] == 1)
    assert "delivered" in (await lab.cli("start", "delivery", "--id", "b", "--wait")).out

    lab.kill("coordinator-1")
    await until(lambda: lab.children["coordinator-1"].restarts)
    await lab.heal()
    await lab.status("delivery", when=lambda status: status["driving"])
    (failed,) = (await lab.cli("live", "list", "--json")).json["publications"]
    assert (failed["event"], failed["status"]) == ("ParcelScanned", "failed")
    assert "injected" in failed["error"]
    await lab.saga("a", status="open")

    # The live path goes on even while the log is stalled.
    await lab.fault("raise", on="ParcelOrdered")
    await lab.cli("start", "delivery", "--id", "c")
    await lab.status("delivery", when=lambda status: status["stall"])
    resubmitted = await lab.cli("live", "resubmit", "delivery", failed["id"], "--json")
    assert resubmitted.json == {"resubmitted": [failed["id"]]}
    await lab.saga("a", status="delivered")
    refusal = await lab.cli("checkpoint", "reset", "delivery", "--to", 0, "--yes")
    assert "it takes ParcelScanned from the live path" in refusal.error
