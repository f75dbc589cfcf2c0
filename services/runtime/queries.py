"""Queries on a participant's store, which run directly or through its process."""

from collections.abc import Callable
from typing import Concatenate, NotRequired, ParamSpec, TypeVar

from typing_extensions import TypedDict

from ...shared.outbox.application import ApplicationTable, OutboxReport
from ...shared.questions import Catalogue, Question
from ...shared.settings import Settings
from ...shared.tracing.spans import SpanJson
from ..api.participant import Participant
from ..protocol.records import EventCopy
from ..storage import open_reader
from ..storage.base import Reader
from .books import books as _books

P = ParamSpec("P")
A = TypeVar("A")

QUERIES = Catalogue()
_PROBLEMS_SHOWN = 20


class Complaint(TypedDict):
    time: float
    saga: str | None
    message: str
    reason: str


class Activity(TypedDict):
    last_reply: float | None
    complaints: list[Complaint]
    outbox: NotRequired[OutboxReport | None]


class Published(TypedDict):
    unsent: list[EventCopy]
    sent: list[EventCopy]


def query(
    function: Callable[Concatenate[Participant, Settings, Reader, P], A],
) -> Callable[P, Question[A]]:
    return QUERIES.add(function)


books = query(_books)


@query
def spans(
    participant: Participant, settings: Settings, reader: Reader, *, id: str, containing: str = ""
) -> list[SpanJson]:
    return [span.as_json() for span in reader.spans(id, containing)]


@query
def outbox(
    participant: Participant, settings: Settings, reader: Reader, *, limit: int
) -> OutboxReport | None:
    """What the application beside it has written, and no saga has accepted."""
    return _outbox_report(participant, settings, reader, limit)


def _outbox_report(
    participant: Participant, settings: Settings, reader: Reader, limit: int
) -> OutboxReport | None:
    if not participant.outbox:
        return None
    return ApplicationTable(reader.tx, settings.namespace, participant.name).report(limit)


@query
def activity(participant: Participant, settings: Settings, reader: Reader) -> Activity:
    decided_us = reader.last_decided_us()
    return {
        "last_reply": decided_us and decided_us / 1e6,
        "complaints": [
            {"time": time_us / 1e6, "saga": saga, "message": message, "reason": reason}
            for time_us, saga, message, reason in reader.message_problems(_PROBLEMS_SHOWN)
        ],
        "outbox": _outbox_report(participant, settings, reader, _PROBLEMS_SHOWN),
    }


@query
def published(participant: Participant, settings: Settings, reader: Reader) -> Published:
    """For the audit: each copy of a domain event."""
    return {"unsent": reader.unsent_events(), "sent": reader.sent_events()}


def run(participant: Participant, settings: Settings, question: Question[A]) -> A:
    with open_reader(participant, settings) as reader:
        return answer(participant, settings, reader, question)


def answer(
    participant: Participant, settings: Settings, reader: Reader, question: Question[A]
) -> A:
    found: A = QUERIES[question.name](participant, settings, reader, **question.arguments)
    return found
