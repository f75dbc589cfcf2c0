"""A repeat by business key, when the coordinator does not answer the client's questions."""

from types import SimpleNamespace

import pytest

from sagalab.coordinator import Key, Receipt
from sagalab.coordinator.client import sending
from sagalab.coordinator.client.delivery import PendingSend
from sagalab.coordinator.processing import offline
from sagalab.coordinator.storage.queries.answers import Sendings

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
