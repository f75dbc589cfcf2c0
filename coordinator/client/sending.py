"""Sending that takes more than one step: a message that may be a repeat, and one to a business key.

A workflow knows a repeated message by its identity. Other sagas do not, so the client asks first
whether the message has arrived. If it is still in the log, the broker drops the repeat by its id.
"""

import time

from ...shared.errors import SagalabError
from ...shared.jetstream.broker import Broker
from ...shared.wire.envelope import Envelope, fingerprint
from ..core.instance import Verdict
from ..workflows.business_keys import Received
from .delivery import QUEUED, WAITING, DeliveryTracker, PendingSend, Receipt
from .polling import Sendings, ask_for_sendings

_OTHER_DATA = "this message id was already used for another message"
_UNCLAIMED = "no saga has this key yet; the message waits for one to claim it"


def identified(message: Envelope, message_id: str) -> Envelope:
    """The message under an id that is the same each time that the caller gives this one."""
    if not (isinstance(message_id, str) and message_id):
        raise SagalabError(f"a message id is some text, not {message_id!r}")
    # The broker knows ids by log, so the same id for another saga must give another id.
    wire_id = fingerprint({"to": message.subject, "message_id": message_id})
    return message.model_copy(update={"id": wire_id})


async def send_once(
    broker: Broker, tracker: DeliveryTracker, send: PendingSend, timeout_s: float | None
) -> Receipt:
    """Send it unless it has arrived before. A message that was rejected gets another try."""
    message, earlier = send.message, await _arrivals(broker, send)
    if refusal := _refuse_other_data(message, earlier):
        return refusal
    is_kept = (QUEUED, Verdict.ORPHAN)
    if any(one.verdict not in (*is_kept, Verdict.REJECTED) for one in earlier.sendings):
        return Receipt(message.subject, Verdict.DUPLICATE.value, earlier.status)
    if earlier.sendings and (latest := earlier.sendings[-1]).verdict in is_kept:
        return Receipt(message.subject, latest.verdict, earlier.status, latest.note)
    return await _deliver_after(earlier, broker, tracker, send, timeout_s)


async def send_to_key(
    broker: Broker,
    tracker: DeliveryTracker,
    send: PendingSend,
    timeout_s: float | None,
    may_be_repeat: bool,
) -> Receipt:
    """The receipt is that of the saga which has the key, if one has."""
    message, began = send.message, time.monotonic()
    earlier = await _arrivals(broker, send) if may_be_repeat else Sendings()
    if refusal := _refuse_other_data(message, earlier):
        return refusal
    # A repeat goes where the message went before, though another saga may have the key by now.
    owner, is_new = earlier.forwarded_to, False
    if owner is None:
        delivery = (
            _deliver_after(earlier, broker, tracker, send, timeout_s)
            if may_be_repeat
            else tracker.deliver(send, timeout_s)
        )
        at_key = (await delivery)._replace(status=None)
        if not at_key.accepted:
            return at_key
        if not at_key.note:
            return at_key._replace(verdict=WAITING, note=_UNCLAIMED)
        owner, is_new = at_key.note, at_key.verdict == Verdict.APPLIED
    # The key forwards the message, but gets no verdict on it. A second sending does, and the saga
    # takes whichever of the two comes first.
    direct = PendingSend(send.saga_type, message.sent_again(subject=owner))
    left_s = timeout_s and max(timeout_s - (time.monotonic() - began), timeout_s / 10)
    receipt = await tracker.deliver(direct, left_s)
    if is_new and receipt.verdict == Verdict.DUPLICATE:
        return receipt._replace(verdict=Verdict.APPLIED.value)
    return receipt


async def _deliver_after(
    earlier: Sendings,
    broker: Broker,
    tracker: DeliveryTracker,
    send: PendingSend,
    timeout_s: float | None,
) -> Receipt:
    message = send.message
    if earlier.sendings:
        # The broker would drop the first id. Callers that try again together share this one.
        send.message = message.sent_again(id=f"{message.id}-{len(earlier.sendings)}")
    receipt = await tracker.deliver(send, timeout_s)
    if not receipt.accepted:
        return receipt
    # The verdict may be on another message, which took this id at the same moment.
    return _refuse_other_data(message, await _arrivals(broker, send)) or receipt


async def _arrivals(broker: Broker, send: PendingSend) -> Sendings:
    message = send.message
    first_id, identity = message.original or message.id, Received.of(message).identity
    return await ask_for_sendings(broker, send.saga_type, message.subject, [first_id], identity)


def _refuse_other_data(message: Envelope, arrived: Sendings) -> Receipt | None:
    content = fingerprint({"type": message.type, "data": message.data})
    if any(one.content != content and one.verdict != Verdict.REJECTED for one in arrived.sendings):
        return Receipt(message.subject, Verdict.REJECTED.value, None, _OTHER_DATA)
    return None
