"""Messages by business key, and repeats of which the coordinator cannot say where they went."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from apps.small_workflows import Go, workflow
from apps.workflows import Permit

from sagalab.coordinator import Key, Receipt
from sagalab.coordinator.client import sending
from sagalab.coordinator.client.delivery import PendingSend
from sagalab.coordinator.client.polling import ASK_S
from sagalab.coordinator.processing import offline
from sagalab.coordinator.storage.queries.answers import Sendings
from sagalab.lab.simulation import simulate
from sagalab.shared.host import monotonic

KEY = Key(account="acme").id


@pytest.mark.parametrize("claim", ["bill/feb/claim", ""])
async def test_a_repeat_that_cannot_be_traced_does_not_go_to_the_next_owner(claim, monkeypatch):
    recipients = []

    async def unanswered(*question):
        return Sendings()

    async def deliver(send, timeout_s):
        recipients.append(subject := send.message.subject)
        is_key = subject == KEY
        return Receipt(KEY, "duplicate", note=claim) if is_key else Receipt(subject, "applied")

    monkeypatch.setattr(sending, "ask_for_sendings", unanswered)
    send = PendingSend("bill", offline.envelope("ruling", KEY, {}))
    receipt = await sending.send_to_key(None, SimpleNamespace(deliver=deliver), send, 5, True)
    assert (recipients, receipt.verdict) == ([KEY], "queued")


@pytest.mark.parametrize(
    ("note", "claims", "verdict"),
    [
        ("bill/feb/claim; warning: a field is dropped", ["bill/feb/claim"], "applied"),
        ("warning: the unknown field 'a/b/c' is dropped", [], "waiting"),
    ],
)
async def test_a_warning_in_a_keys_note_is_no_part_of_the_claim(note, claims, verdict):
    asked = []

    async def deliver(send, timeout_s):
        if send.message.subject == KEY:
            return Receipt(KEY, "applied", note=note)
        asked.append(send.message.operationid)
        return Receipt(send.message.subject, "applied")

    send = PendingSend("bill", offline.envelope("ruling", KEY, {}))
    receipt = await sending.send_to_key(None, SimpleNamespace(deliver=deliver), send, 5, False)
    assert (asked, receipt.verdict) == (claims, verdict)


async def awaits_a_permit(flow):
    await flow.correlate("account", account="acme")
    await flow.receive("permit", Permit)


Bill = workflow(awaits_a_permit, "bill", operations=())


async def open_bill(lab, month):
    await lab.client.start(Bill, Go(), id=month)
    await lab.advance("1h")


def permit(lab):
    return lab.client.send(Bill, Key(account="acme"), Permit(), message_id="permit-1")


def test_the_owners_receipt_comes_without_a_poll():
    async def story(lab):
        await open_bill(lab, "feb")
        began = monotonic()
        assert (await permit(lab))[:2] == ("feb", "applied")
        assert monotonic() - began < ASK_S

    simulate([Bill], story)


def test_a_repeat_that_its_key_still_knows_does_not_go_to_the_next_owner_after_a_prune():
    async def story(lab):
        await open_bill(lab, "feb")
        await permit(lab)
        await lab.advance("1h")
        await open_bill(lab, "mar")
        await lab.client.checkpoints(Bill).prune(timedelta(0), reason="test")
        assert (await permit(lab)).verdict == "duplicate"
        assert (await lab.client.get(Bill, "mar")).waiting_for == ["permit"]

    simulate([Bill], story)
