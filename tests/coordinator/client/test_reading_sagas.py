"""`get`, `result` and `send` with sagas that are not workflows."""

import asyncio

import pytest
from harness import until

from sagalab.coordinator import Cancel, Key, SagaCancelled
from sagalab.coordinator.client.delivery import PendingSend
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.lab.messages import starting_event
from sagalab.shared import OutcomeUnknown, SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested


@pytest.mark.simulated
async def test_no_answer_is_given_without_evidence(lab, monkeypatch):
    running = await lab(start=[{"type": "purchase", "count": 0}, {"type": "transfer", "count": 0}])
    client = running.client

    # A start that is still in the log is not "no such saga".
    await running.fault("raise", on=PurchaseRequested.message_type)
    assert (await client.start(Purchase, PurchaseRequested(), id="p")).verdict == "queued"
    with pytest.raises(OutcomeUnknown, match="cannot tell how p stands"):
        await client.get(Purchase, "p", timeout_s=0.5)
    await running.heal()
    assert await client.result(Purchase, "p") is None
    view = await client.get(Purchase, "p")
    assert (view.status, view.ended, view.reason) == ("completed", True, None)
    assert [step.outcome for step in view.steps.values()] == ["succeeded"] * 2

    # Nor is one that the bank has yet to publish.
    transfer, _ = starting_event(Transfer, {}, "t-1")
    await running.fault("hold", on=Transfer.started_through.succeeded.message_type)
    start = asyncio.create_task(client.start(Transfer, transfer, timeout_s=None))
    await until(lambda: any(firing.do == "hold" for firing in running.view.firings()))
    with pytest.raises(OutcomeUnknown):
        await client.get(Transfer, "t-1", timeout_s=0.5)

    # The receipt of its first sending is lost, and that of the resend says "duplicate".
    settle, heard = PendingSend.settle, []

    def losing_applied(send, verdict, *rest):
        heard.append(verdict)
        if verdict != "applied":
            settle(send, verdict, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(PendingSend, "settle", losing_applied)
        await running.heal()
        assert (await start).verdict == "applied"
    assert "duplicate" in heard
    assert await client.get(Transfer, "t-2") is None

    # These sagas know no message's identity, so the repeat must not reach the log.
    await running.fault("hold", on="payment.succeeded")
    await client.start(Purchase, PurchaseRequested(), id="q")
    cancel = ("send", "purchase", "q", "cancel", "--data", '{"reason": "no need"}')
    sent = await running.cli(*cancel, "--message-id", "m")
    assert (sent.code, sent.out.strip()) == (0, "q applied, now cancelling")
    again = await client.send(Purchase, "q", Cancel(reason="no need"), message_id="m")
    assert again.verdict == "duplicate"
    await running.heal()
    with pytest.raises(SagaCancelled, match="q was cancelled: no need"):
        await client.result(Purchase, "q")
    history = (await running.saga("q"))["history"]
    assert [row["event"] for row in history].count("cancel") == 1

    assert "no saga 'typo'" in (await running.cli("send", "purchase", "typo", "cancel")).error
    with pytest.raises(SagalabError, match="purchase is not a workflow"):
        await client.send(Purchase, Key(order=1), Cancel())
