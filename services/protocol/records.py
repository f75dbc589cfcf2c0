"""What a participant records of each operation, and the transaction in which it does."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from pydantic_core import from_json, to_json

from ...shared.outbox.table import Outgoing
from ...shared.tracing.spans import Span
from .admission import ActionState, UndoState

# The one outbox key of a service's domain events. No saga id can be the same.
EVENTS_KEY = "#events"

# Time in µs, saga id, message type, why.
Complaint = tuple[int, str, str, str]


@dataclass(slots=True)
class OperationRecord:
    """An action and its compensation share a row, so at most one compensation takes effect."""

    id: str
    name: str
    action: ActionState = ActionState.UNSEEN
    undo: UndoState = UndoState.NONE
    command: dict[str, Any] | None = None
    outcome: dict[str, Any] | None = None
    # The messages that are still to be answered, as JSON.
    action_asked: str | None = None
    undo_asked: str | None = None
    received_us: int = 0
    decided_us: int | None = None
    undone_us: int | None = None

    def under_way(self, *, is_undo: bool) -> str | None:
        """The message that asked for the action, or the compensation, while that is under way."""
        if is_undo:
            return self.undo_asked if self.undo is UndoState.UNDER_WAY else None
        return self.action_asked

    def as_row(self) -> tuple[Any, ...]:
        return (
            *(self.id, self.name, self.action.value, self.undo.value),
            *(to_json(self.command).decode(), to_json(self.outcome).decode()),
            *(self.action_asked, self.undo_asked),
            *(self.received_us, self.decided_us, self.undone_us),
        )

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> Self:
        states = ActionState(row[2]), UndoState(row[3])
        return cls(row[0], row[1], *states, from_json(row[4]), from_json(row[5]), *row[6:11])


class EventCopy(NamedTuple):
    """A domain event as it was addressed to one saga type, for the audit."""

    message_id: str
    subject: str
    type: str
    saga: str
    operation_id: str | None
    # Its place in its stream. None if it is unsent, or a `drop` fault took it.
    sequence: int | None

    @classmethod
    def of(cls, message: Outgoing) -> Self:
        event = from_json(message.body)
        about = event["type"], event["subject"], event.get("operationid")
        return cls(message.message_id, message.subject, *about, message.sequence)


@dataclass
class Changes:
    """What a batch writes, besides what its handlers did in the same transaction."""

    records: dict[str, OperationRecord] = field(default_factory=dict)
    # Of those, the ones whose work this process goes on with after the commit.
    begun: set[str] = field(default_factory=set)
    outgoing: list[Outgoing] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    # Messages that ran nothing, and replies that are set aside.
    complaints: list[Complaint] = field(default_factory=list)
    # Outbox rows that the broker has acknowledged.
    sent: list[Outgoing] = field(default_factory=list)
    # Of those, the domain events.
    sent_events: list[EventCopy] = field(default_factory=list)


class Transaction(Protocol):
    tx: Any
    # Errors that end the whole transaction, even if a handler's own statement met them.
    fatal: tuple[type[Exception], ...]

    def lock(self, operation_ids: Collection[str]) -> dict[str, OperationRecord]:
        """The records that exist. Until the commit, no other process decides on any of the ids."""

    def save(self, changes: Changes) -> list[Outgoing]:
        """Returns the messages that this process is to send after the commit."""

    def adopt(self) -> tuple[list[OperationRecord], list[Outgoing]]:
        """Take on the work under way and the unsent messages that no live process has."""

    def expire_spans(self, before_us: int) -> int: ...
    def expire_sent_events(self, before_us: int) -> int: ...
