"""What the holder tells clients after a commit: receipts, and the sagas that have ended."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from ...shared.wire.envelope import CLIENT, Envelope
from ...shared.wire.messages import asks_for_start
from ..core.records import Entry

# With room to spare on a server whose max_payload is 64 KiB.
BODY_BYTES_MAX = 60_000
_NOTE_LENGTH_MAX = 500

# Saga id, the client's message id, verdict, status, whether it has just ended, note.
Item = tuple[str, str | None, str, str | None, bool, str]


def notifications_of(entries: Sequence[Entry]) -> list[bytes]:
    items: list[Item] = []
    for entry in entries:
        message, decision, before = entry.item.message, entry.decision, entry.before
        after = decision.instance
        ended = after is not None and after.ended and not (before and before.ended)
        receipt = None
        if message and asks_for_start(message.operationid):
            receipt = message.causationid  # A service answers the client's request with it.
        elif message and _is_from_outside(message):
            receipt = message.id
        if ended or receipt:
            status, note = (
                after.standing.status if after else None,
                str(decision.note)[:_NOTE_LENGTH_MAX],
            )
            items.append((entry.item.saga, receipt, decision.verdict.value, status, ended, note))
    return list(_bodies(items)) if items else []


def _is_from_outside(message: Envelope) -> bool:
    """What a client sends on to the owner of a business key has the operation id of the claim."""
    return message.source == CLIENT or (message.operationid is None and message.arming is None)


def _bodies(items: Sequence[Item]) -> Iterator[bytes]:
    body = to_json(items)
    if len(body) <= BODY_BYTES_MAX or len(items) == 1:
        yield body
    else:
        yield from _bodies(items[: len(items) // 2])
        yield from _bodies(items[len(items) // 2 :])
