"""What the holder tells clients after a commit: receipts, and the sagas that have ended."""

from collections.abc import Sequence

from pydantic_core import to_json

from ..shared.messages import asks_for_start
from .records import Entry

_ITEMS_A_MESSAGE = 200
_NOTE_LENGTH_MAX = 500

# Saga id, the client's message id, verdict, status, whether it has just ended, note.
Item = tuple[str, str | None, str, str | None, bool, str]


def news_of(entries: Sequence[Entry]) -> list[bytes]:
    news: list[Item] = []
    for entry in entries:
        message, decision, before = entry.item.message, entry.decision, entry.before
        after = decision.instance
        ended = after is not None and after.ended and not (before and before.ended)
        receipt = None
        if message and asks_for_start(message.operationid):
            receipt = message.causationid  # A service answers the client's request with it.
        elif message and message.operationid is None and message.arming is None:
            receipt = message.id
        if ended or receipt:
            status, note = (
                after.standing.status if after else None,
                str(decision.note)[:_NOTE_LENGTH_MAX],
            )
            news.append((entry.item.saga, receipt, decision.verdict.value, status, ended, note))
    starts = range(0, len(news), _ITEMS_A_MESSAGE)
    return [to_json(news[start : start + _ITEMS_A_MESSAGE]) for start in starts]
