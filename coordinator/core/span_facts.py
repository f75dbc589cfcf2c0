"""The part of a record's span that its row in the history does not say anyway."""

from typing import NamedTuple


class SpanFacts(NamedTuple):
    """It is stored as a JSON array, so the order of these fields is part of the file format."""

    # The W3C trace parent and trace state of the saga's first span.
    root: str
    state: str | None
    span_id: str
    start_us: int
    duration_us: int
    # The subject of the log that the record was read from.
    destination: str
    # On a late outcome: the span of the timeout or cancellation that came first.
    missed: str | None = None

    @property
    def trace_id(self) -> str:
        return self.root.split("-")[1]
