"""Queries on a participant's store, which run directly or through its process and return JSON."""

from collections.abc import Callable
from typing import Any

from ...shared.errors import SagalabError
from ...shared.settings import Settings
from ..api.participant import Participant
from ..storage import open_reader
from ..storage.base import Reader
from .books import books
from .books import narrowed as narrowed

_PROBLEMS_SHOWN = 20


def spans(
    participant: Participant, settings: Settings, reader: Reader, *, id: str
) -> list[dict[str, Any]]:
    return [span.as_json() for span in reader.spans(id)]


def activity(participant: Participant, settings: Settings, reader: Reader) -> dict[str, Any]:
    decided_us = reader.last_decided_us()
    return {
        "last_reply": decided_us and decided_us / 1e6,
        "complaints": [
            {"time": time_us / 1e6, "saga": saga, "message": message, "reason": reason}
            for time_us, saga, message, reason in reader.message_problems(_PROBLEMS_SHOWN)
        ],
    }


def published(participant: Participant, settings: Settings, reader: Reader) -> dict[str, Any]:
    """For the audit: each copy of a domain event, as an `EventCopy`."""
    return {"unsent": reader.unsent_events(), "sent": reader.sent_events()}


QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query for query in (books, spans, activity, published)
}


def run(participant: Participant, settings: Settings, query: str, arguments: dict[str, Any]) -> Any:
    if query not in QUERIES:
        raise SagalabError(f"{participant.name} does not know the question {query!r}")
    with open_reader(participant, settings) as reader:
        return QUERIES[query](participant, settings, reader, **arguments)
