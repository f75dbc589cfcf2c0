"""Sending that takes more than one step: a message that may be a repeat, and one to a business key.

A workflow knows a repeated message by its identity. Other sagas do not, so the client asks first
whether the message has arrived. If it is still in the log, the broker drops the repeat by its id.
"""

from ...shared.host import monotonic
from ...shared.jetstream.broker import Broker
from ...shared.wire.envelope import Envelope, fingerprint
from ...shared.wire.messages import OperationId
from ..core.instance import Verdict
from ..storage.queries.answers import Sendings
from ..workflows.business_keys import Received
from ..workflows.inbox import IN_INBOX
from .delivery import QUEUED, WAITING, DeliveryTracker, PendingSend, Receipt
from .polling import ask_for_sendings, sendings_of, wait_until_handled

_OTHER_DATA = "this message id was already used for another message"
_UNCLAIMED = "no saga has this key yet; the message waits for one to claim it"
_UNTRACED = "the key has had this message before; the coordinator has not said where it went"
_PRUNED = "the key has had this message before; where it went has been pruned"


async def send_once(
    broker: Broker, tracker: DeliveryTracker, send: PendingSend, timeout_s: float | None
) -> Receipt:
    """Send it unless it has arrived before. A message that was rejected gets another try."""
    return await _send_unless_arrived(
        await _arrivals(broker, send), broker, tracker, send, timeout_s
    )


async def send_exactly_once(broker: Broker, tracker: DeliveryTracker, send: PendingSend) -> Receipt:
    """As `send_once`, however long ago an earlier sending was.

    It cannot count on the broker's duplicate window. So it waits until the coordinator has handled
    all that is in the log, and raises if the coordinator does not say what has arrived.
    """
    message = send.message
    await wait_until_handled(broker, send.saga_type, message.subject)
    identity = Received.of(message).identity
    earlier = await sendings_of(broker, send.saga_type, message.subject, [message.id], identity)
    return await _send_unless_arrived(earlier, broker, tracker, send, None)


async def _send_unless_arrived(
    earlier: Sendings,
    broker: Broker,
    tracker: DeliveryTracker,
    send: PendingSend,
    timeout_s: float | None,
) -> Receipt:
    message = send.message
    if refusal := _refuse_other_data(message, earlier):
        return refusal
    is_kept = (QUEUED, Verdict.ORPHAN)
    if any(one.verdict not in (*is_kept, Verdict.REJECTED) for one in earlier.sendings):
        note = IN_INBOX if earlier.is_in_inbox else ""
        return Receipt(message.subject, Verdict.DUPLICATE.value, earlier.status, note)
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
    message, began = send.message, monotonic()
    earlier = await _arrivals(broker, send) if may_be_repeat else Sendings()
    if refusal := _refuse_other_data(message, earlier):
        return refusal

    def left_s() -> float | None:
        return timeout_s and max(timeout_s - (monotonic() - began), timeout_s / 10)

    async def ask_owner(claim: str) -> Receipt:
        """The key forwards the message, but gets no verdict on it. A second sending does, and the
        saga takes whichever of the two comes first.
        """
        direct = message.sent_again(subject=OperationId.parse(claim).saga_id, operationid=claim)
        return await tracker.deliver(PendingSend(send.saga_type, direct), left_s())

    # A repeat goes where the message went before, though another saga may have the key by now.
    if former := earlier.forwarded_to:
        answer = await ask_owner(former)
        if answer.verdict != Verdict.REJECTED:
            return answer
        if not (await ask_for_sendings(broker, send.saga_type, answer.id, [])).has_state:
            return answer  # It may once have taken the message, so no other saga may get it.
        afresh = PendingSend(send.saga_type, message.sent_again(operationid=former))
        at_key = await tracker.deliver(afresh, left_s())
        if at_key.verdict == Verdict.REJECTED:
            return answer
    elif may_be_repeat:
        at_key = await _deliver_after(earlier, broker, tracker, send, timeout_s)
    else:
        at_key = await tracker.deliver(send, timeout_s)
    at_key, claim = at_key._replace(status=None), _claim_in(at_key.note)
    if not at_key.accepted:
        return at_key
    if at_key.verdict == Verdict.DUPLICATE:
        arrived = await _arrivals(broker, send)
        if not arrived.has_state:  # The saga that has the key now may not be the one that got it.
            return at_key._replace(verdict=QUEUED, note=_UNTRACED)
        passed_to = arrived.forwarded_to
        if claim and not passed_to and not await _has_had(broker, send, claim):
            return at_key._replace(note=_PRUNED)
        claim = claim if passed_to in (None, former) else passed_to or ""
    if not claim:
        return at_key._replace(verdict=WAITING, note=_UNCLAIMED)
    receipt = await ask_owner(claim)
    if (at_key.verdict, receipt.verdict) == (Verdict.APPLIED, Verdict.DUPLICATE):
        return receipt._replace(verdict=Verdict.APPLIED.value)
    return receipt


async def _has_had(broker: Broker, send: PendingSend, claim: str) -> bool:
    owner, ids = OperationId.parse(claim).saga_id, [send.message.first_id]
    return bool((await ask_for_sendings(broker, send.saga_type, owner, ids)).sendings)


def _claim_in(note: str) -> str:
    """A key's note begins with its owner's claim, if it has one. Remarks in words may follow."""
    first = note.partition("; ")[0]
    return "" if " " in first else first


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
    message, saga_type = send.message, send.saga_type
    identity = Received.of(message).identity
    return await ask_for_sendings(broker, saga_type, message.subject, [message.first_id], identity)


def _refuse_other_data(message: Envelope, arrived: Sendings) -> Receipt | None:
    content = fingerprint({"type": message.type, "data": message.data})
    if any(one.content != content and one.verdict != Verdict.REJECTED for one in arrived.sendings):
        return Receipt(message.subject, Verdict.REJECTED.value, None, _OTHER_DATA)
    return None
