"""Spans, which are stored in the same transaction as the work that they describe."""

import json
import re
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json
from typing_extensions import TypedDict

from ..database import execute_rows
from ..host import this_host
from ..wire.envelope import Envelope
from ..wire.messages import START, step_of

MIGRATIONS = (
    """
    CREATE TABLE spans (
        saga TEXT NOT NULL,
        trace_id TEXT NOT NULL,
        span_id TEXT NOT NULL,
        parent_id TEXT,
        service TEXT NOT NULL,
        name TEXT NOT NULL,
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        attributes TEXT NOT NULL,
        links TEXT
    );
    CREATE INDEX spans_by_saga ON spans (saga);
    """,
)

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
EXPIRED_A_PASS = 5000
TRACE_STATE, TRACE_IS_RANDOM = "saga.trace.state", "saga.trace.random"


class TraceContext(NamedTuple):
    trace_id: str
    span_id: str
    sampled: bool = True
    # W3C's flag for a trace id that was drawn at random. Flags that W3C has not defined are
    # cleared.
    is_random: bool = False
    state: str | None = None

    @property
    def flags(self) -> int:
        return self.sampled | self.is_random << 1

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.flags:02x}"

    def attributes(self) -> dict[str, Any]:
        """The attributes in which a stored span keeps its trace state and flag for export."""
        state = {TRACE_STATE: self.state} if self.state else {}
        return {**state, TRACE_IS_RANDOM: True} if self.is_random else state


def parse_traceparent(header: str | None, state: str | None = None) -> TraceContext | None:
    """None if the header is missing or unreadable, since W3C says to ignore such a header."""
    match = _TRACEPARENT.fullmatch(header) if header else None
    if not match:
        return None
    flags = int(match[3], 16)
    return TraceContext(match[1], match[2], bool(flags & 1), bool(flags & 2), state)


def is_sampled(traceparent: str) -> bool:
    """For a trace parent that is known to be valid, as is `with_span_id`."""
    return bool(int(traceparent[-1], 16) & 1)


def with_span_id(traceparent: str, span_id: str) -> str:
    return f"{traceparent[:36]}{span_id}{traceparent[-3:]}"


def now_us() -> int:
    return this_host().time_ns() // 1000


class SpanJson(TypedDict):
    """As `trace --json` prints it; times are seconds since 1970."""

    trace_id: str
    span_id: str
    parent_id: str | None
    service: str
    name: str
    start: float
    end: float
    attributes: dict[str, Any]
    links: list[dict[str, str]]


class Span(NamedTuple):
    saga: str
    trace_id: str
    span_id: str
    parent_id: str | None
    service: str
    name: str
    start_us: int
    end_us: int
    attributes: dict[str, Any]
    # Each has `trace_id`, `span_id` and a `reason`.
    links: Sequence[dict[str, str]] = ()

    def as_json(self) -> SpanJson:
        return {
            "trace_id": self.trace_id,
            "span_id": self.span_id,
            "parent_id": self.parent_id,
            "service": self.service,
            "name": self.name,
            "start": self.start_us / 1e6,
            "end": self.end_us / 1e6,
            "attributes": self.attributes,
            "links": list(self.links),
        }


def messaging_attributes(message: Envelope, destination: str) -> dict[str, Any]:
    """OpenTelemetry's messaging conventions for the span that handles `message`."""
    attributes = {
        "messaging.system.name": "nats",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": destination,
        "messaging.message.id": message.id,
        "messaging.message.conversation_id": message.subject,
        "saga.message": message.type,
    }
    if message.operationid:
        attributes["saga.operation_id"] = message.operationid
    return attributes


def step_attributes(message: Envelope) -> dict[str, str]:
    """The key of the step that a message is about, since several steps can share an operation."""
    step = step_of(message.operationid or "")
    return {"saga.step": step} if step not in ("", START) else {}


def span_row(span: Span) -> tuple[Any, ...]:
    links = to_json(span.links).decode() if span.links else None
    return (*span[:8], to_json(span.attributes).decode(), links)


def span_of_row(row: Sequence[Any]) -> Span:
    return Span._make((*row[:8], json.loads(row[8]), json.loads(row[9] or "[]")))


def store_spans(db: sqlite3.Connection, spans: Sequence[Span]) -> None:
    execute_rows(db, "INSERT INTO spans VALUES {rows}", [span_row(span) for span in spans])


def load_spans(db: sqlite3.Connection, saga: str, containing: str = "") -> list[Span]:
    """Those whose attributes have this text."""
    query = "SELECT * FROM spans WHERE saga = ? AND instr(attributes, ?)"
    return [span_of_row(row) for row in db.execute(query, (saga, containing))]


def expire_spans(db: sqlite3.Connection, before_us: int) -> int:
    """Delete some expired spans. Rows are in time order, so this needs no index."""
    return db.execute(
        "DELETE FROM spans WHERE end_us < ? AND rowid < (SELECT min(rowid) FROM spans) + ?",
        (before_us, EXPIRED_A_PASS),
    ).rowcount
