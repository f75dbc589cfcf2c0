"""The coordinator's spans. That of a handled record is made from its history row when it is read.

The table `spans` has those with no such row: failed attempts, records that a reset has taken out of
the history, and what earlier releases stored.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from ...shared.tracing import spans as table
from ...shared.tracing.spans import (
    Span,
    messaging_attributes,
    parse_traceparent,
    step_attributes,
)
from ...shared.wire.envelope import Envelope
from ..core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX
from ..core.instance import Verdict
from ..core.span_facts import SpanFacts

_ANY = (0, 2**63 - 1)
_STATUS = "instance ->> '$.standing.status'"
_ROWS = f"""
    SELECT id, saga, position, verdict, note, message, span, {_STATUS}, (
        SELECT {_STATUS} FROM history AS earlier
        WHERE saga = history.saga AND id < history.id AND instance IS NOT NULL
        ORDER BY id DESC LIMIT 1)
    FROM history
    WHERE span IS NOT NULL AND message IS NOT NULL
        AND committed_us >= (SELECT spans_from_us FROM control)
"""
_FIRST_OF_ITS_TYPE = """
    SELECT message, span FROM history
    WHERE saga = ? AND event = ? AND id < ? AND verdict IN ('applied', 'late') ORDER BY id LIMIT 1
"""


def of_saga(
    db: sqlite3.Connection, saga: str, rows: Sequence[int] = (), during_us: Sequence[int] = ()
) -> list[Span]:
    """`rows` and `during_us` each have a first and a last value, or else set no limit."""
    since_us, until_us = during_us or _ANY
    stored = [one for one in table.load_spans(db, saga) if since_us <= one.end_us <= until_us]
    condition = "saga = ? AND id BETWEEN ? AND ? AND committed_us BETWEEN ? AND ?"
    return [*stored, *_of_rows(db, condition, saga, *(rows or _ANY), since_us, until_us)]


def of_latest_rows(db: sqlite3.Connection, count: int) -> list[Span]:
    return [*_of_rows(db, "id > (SELECT max(id) FROM history) - ?", count)]


def keep(db: sqlite3.Connection, condition: str) -> None:
    """Call it before deleting these rows. Their replay makes the same spans, but at other times."""
    for span in _of_rows(db, condition):
        table.store_spans(db, [span])


def expire(db: sqlite3.Connection, before_us: int) -> int:
    """Returns how many rows of `spans` it has deleted. The history's rows are not rewritten."""
    db.execute(
        "UPDATE control SET spans_from_us = ?1 WHERE spans_from_us < ?1"
        " AND (SELECT committed_us FROM history ORDER BY id LIMIT 1) < ?1",
        (before_us,),
    )
    return table.expire_spans(db, before_us)


def span_of(
    saga: str, position: int | None, message: Envelope, facts: SpanFacts, outcome: dict[str, Any]
) -> Span:
    """`outcome` has the attributes that say what came of the record."""
    root = parse_traceparent(facts.root, facts.state)
    assert root, "the coordinator wrote it"
    cause, links = parse_traceparent(message.traceparent), []
    parent_id: str | None
    if facts.span_id == root.span_id or (cause and cause.trace_id == root.trace_id):
        parent_id = cause.span_id if cause else None
    else:
        parent_id = root.span_id
        if cause:
            links.append(_link(cause.trace_id, cause.span_id, "cause"))
    if facts.missed:
        links.append(_link(root.trace_id, facts.missed, "missed"))

    attributes = messaging_attributes(message, facts.destination)
    attributes["messaging.message.conversation_id"] = saga
    attributes |= step_attributes(message)
    if key := _keyed_deadline(message):
        attributes["saga.step"] = key
    attributes["saga.type"] = facts.destination.split(".")[2]
    if position is not None:
        attributes["saga.position"] = position
    attributes |= root.attributes() | outcome
    place = (saga, root.trace_id, facts.span_id, parent_id, "coordinator")
    times = facts.start_us, facts.start_us + facts.duration_us
    return Span(*place, f"process {message.type}", *times, attributes, links)


def _of_rows(db: sqlite3.Connection, condition: str, *values: object) -> Iterator[Span]:
    rows = db.execute(f"{_ROWS} AND {condition} ORDER BY id", values)
    for row_id, saga, position, verdict, note, body, facts, status, status_before in rows:
        message = Envelope.model_validate_json(body)
        outcome = {
            "saga.verdict": verdict,
            "saga.status.before": status_before or "none",
            "saga.status.after": status,
        }
        if note:
            outcome["saga.note"] = note
        if message.arming is not None:
            outcome["saga.deadline.arming"] = message.arming
        span = span_of(saga, position, message, SpanFacts(*from_json(facts)), outcome)
        if verdict == Verdict.DUPLICATE and not _keyed_deadline(message):
            original = _original_of(db, saga, row_id, message)
            if original and original.trace_id == span.trace_id:
                link = _link(span.trace_id, original.span_id, "original")
                span = span._replace(links=[*span.links, link])
        yield span


def _original_of(
    db: sqlite3.Connection, saga: str, row_id: int, duplicate: Envelope
) -> SpanFacts | None:
    """Only the first message of its type is looked at, so that a long history is not searched."""
    first = db.execute(_FIRST_OF_ITS_TYPE, (saga, duplicate.type, row_id)).fetchone()
    if not (first and all(first)):
        return None
    is_same = Envelope.model_validate_json(first[0]).operationid == duplicate.operationid
    return SpanFacts(*from_json(first[1])) if is_same else None


def _keyed_deadline(message: Envelope) -> str | None:
    """The key of the step or the timer, if this message is the firing of its own deadline."""
    is_keyed = message.type.startswith((STEP_TIMEOUT_PREFIX, TIMER_PREFIX))
    return message.type.partition(".")[2] if is_keyed and message.arming is not None else None


def _link(trace_id: str, span_id: str, reason: str) -> dict[str, str]:
    return {"trace_id": trace_id, "span_id": span_id, "reason": reason}
