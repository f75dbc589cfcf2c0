"""A record on its way in, and the history entries that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...shared.outbox.table import Outgoing
from ...shared.wire.envelope import Envelope
from .decide import Decision
from .instance import Instance
from .span_facts import SpanFacts
from .state import SagaState

# The subject of retention's own messages. In a log, such a record is for no saga, and only moves
# the checkpoint, whose own record can never be trimmed.
RETENTION = "sagalab.retention"


class Checkpoint(NamedTuple):
    """A log that loses records reuses their positions, so the time is part of the identity."""

    position: int = 0
    # 0 where no record is there to compare with: at the very start, and after some rebases.
    time_us: int = 0


class Record(NamedTuple):
    # None for an event from the live path, which has a `publication` instead.
    position: int | None
    time_us: int
    body: bytes
    publication: int | None = None
    # Where it arrived, if it is handled later: as an orphan, or from a parked saga's queue.
    arrived: Checkpoint | None = None

    @property
    def identity(self) -> Checkpoint:
        """What a stall or a skip names. An event from the live path has the position 0."""
        return self.arrived or Checkpoint(self.position or 0, self.time_us)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.position is not None, "only the log has positions"
        return Checkpoint(self.position, self.time_us)


class Item(NamedTuple):
    """A decoded record. One that does not decode has its `error` instead of a `message`."""

    record: Record
    saga: str
    message: Envelope | None
    error: Exception | None = None


class HandlingFailure(NamedTuple):
    """Why a record was not handled. `kind` is "record" if it does not decode, else "handler"."""

    kind: str
    error: str
    traceback: str | None


class Waiting(NamedTuple):
    """A record for a parked saga's queue. The one that parks the saga has its `failure`."""

    saga: str
    item: Item
    failure: HandlingFailure | None = None


class Entry(NamedTuple):
    """One row of the history. A start makes one more for each orphan that it releases."""

    item: Item
    before: Instance | None
    decision: Decision
    outgoing: Sequence[Outgoing] = ()
    span: SpanFacts | None = None
    # The trace context for the commands and deadlines that it causes.
    traceparent: str | None = None


@dataclass
class LoadedSagas:
    """The sagas that a batch is about, and the orphans that wait for some of them."""

    states: dict[str, SagaState] = field(default_factory=dict)
    orphans: dict[str, list[Record]] = field(default_factory=dict)
    # For each saga that a reset has taken back: each version under which a round that it had
    # reached began, with the last such round, oldest first.
    versions: dict[str, Sequence[tuple[int, int]]] = field(default_factory=dict)

    def version_to_begin(self, saga: str, state: SagaState) -> int | None:
        """The version that its start, or else its next round, had before a reset."""
        if saga not in self.versions:
            return None
        following = state.instance.round + 1 if state.instance and state.has_started else 1
        return next((version for version, last in self.versions[saga] if last >= following), None)
