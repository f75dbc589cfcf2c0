"""A record on its way in, and the history entries that it becomes."""

from collections.abc import Sequence
from typing import NamedTuple

from ...shared.outbox.table import Outgoing
from ...shared.tracing.spans import Span
from ...shared.wire.envelope import Envelope
from ..storage.schema import Checkpoint
from .decide import Decision
from .instance import Instance


class Record(NamedTuple):
    # None for an event from the live path, which has a `publication` instead.
    position: int | None
    time_us: int
    body: bytes
    publication: int | None = None

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.position is not None, "only the log has positions"
        return Checkpoint(self.position, self.time_us)

    def is_within(self, mark: Checkpoint) -> bool:
        """The time matters too: a mark says nothing about a record that reuses a position."""
        return self.checkpoint.position <= mark.position and self.time_us <= mark.time_us


class Item(NamedTuple):
    """A decoded record. One that does not decode has its `error` instead of a `message`."""

    record: Record
    saga: str
    message: Envelope | None
    error: Exception | None = None


class Entry(NamedTuple):
    """One row of the history. A start that brings its orphans in makes several."""

    item: Item
    before: Instance | None
    decision: Decision
    outgoing: Sequence[Outgoing] = ()
    span: Span | None = None
    # What its commands and deadlines carry.
    traceparent: str | None = None
