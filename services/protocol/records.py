"""What a participant records of each operation, and the transaction in which it does."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, Self

from pydantic_core import from_json, to_json

from ...shared.outbox.table import Outgoing
from ...shared.tracing.spans import Span, now_us
from ...shared.wire.messages import OperationId, undo_id
from .admission import NO_ATTEMPT, SEVERAL_ATTEMPTS, ActionState, UndoState

# All of a service's domain events share this outbox key, which no saga id can equal.
EVENTS_KEY = "#events"

# A message that could not be handled or answered: the time in µs, saga id, message type and reason.
# The table and the JSON key for these are named `complaints`.
MessageProblem = tuple[int, str, str, str]


@dataclass(slots=True)
class OperationRecord:
    """An action and its compensation share a row, so at most one compensation takes effect."""

    id: str
    name: str
    action: ActionState = ActionState.UNSEEN
    undo: UndoState = UndoState.NONE
    # None if the command never came here: the action is fenced, or known only from a look-up.
    command: dict[str, Any] | None = None
    outcome: dict[str, Any] | None = None
    # The messages that are still to be answered, as JSON.
    action_asked: str | None = None
    undo_asked: str | None = None
    received_us: int = 0
    decided_us: int | None = None
    # On a compensation that is still under way, this is when it was denied a further attempt.
    undone_us: int | None = None
    # The rest is about the call that is under way. admission.py explains `open_attempt`.
    open_attempt: str = SEVERAL_ATTEMPTS
    is_unwanted: bool = False
    last_error: str | None = None
    # Once its saga is pruned: the fingerprint of its command, or "" if that is not known.
    pruned: str | None = None

    def drop_data_if_pruned(self) -> None:
        """A call that is still under way, as a notification may be, keeps it until its end."""
        if self.pruned is not None and not (self.action_asked or self.undo_asked):
            self.command = self.outcome = self.last_error = None
            self.open_attempt = SEVERAL_ATTEMPTS

    @property
    def has_lost_data(self) -> bool:
        return self.pruned is not None and self.outcome is None and self.command is None

    @property
    def is_untouched(self) -> bool:
        """Whether it is certain that the call has done nothing at the provider."""
        return self.open_attempt == NO_ATTEMPT

    @property
    def is_last_undo(self) -> bool:
        """Whether the compensation that is under way is to be fenced if this attempt fails."""
        return self.undo is UndoState.UNDER_WAY and self.undone_us is not None

    def allow_no_further_undo(self) -> None:
        self.undone_us = self.undone_us or now_us()

    def under_way(self, *, is_undo: bool) -> str | None:
        """While the action (or its compensation) is under way, the message that requested it."""
        if is_undo:
            return self.undo_asked if self.undo is UndoState.UNDER_WAY else None
        return self.action_asked

    def copy(self) -> Self:
        """`dataclasses.replace` takes ten times as long."""
        return type(self)(*_record_fields(self))

    def as_row(self) -> tuple[Any, ...]:
        return (
            *(self.id, self.name, str(self.action), str(self.undo)),
            *(to_json(self.command).decode(), to_json(self.outcome).decode()),
            *(self.action_asked, self.undo_asked),
            *(self.received_us, self.decided_us, self.undone_us),
            *(self.open_attempt, self.is_unwanted, self.last_error, self.pruned),
        )

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> Self:
        states = ActionState(row[2]), UndoState(row[3])
        record = cls(row[0], row[1], *states, from_json(row[4]), from_json(row[5]), *row[6:])
        record.is_unwanted = bool(record.is_unwanted)  # SQLite stores a number.
        return record


RECORD_COLUMNS = [one.name for one in fields(OperationRecord)]
_record_fields = attrgetter(*RECORD_COLUMNS)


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


def kept_row(event: Outgoing) -> tuple[Any, ...]:
    return event.subject, event.message_id, event.traceparent, event.body, event.sequence, now_us()


def kept_event(row: Sequence[Any]) -> Outgoing:
    return Outgoing(EVENTS_KEY, row[0], row[1], row[2], row[3], sequence=row[4])


@dataclass
class Changes:
    """What a batch writes, besides what its handlers did in the same transaction."""

    records: dict[str, OperationRecord] = field(default_factory=dict)
    # The ids of the records whose calls start after the commit.
    begun: set[str] = field(default_factory=set)
    outgoing: list[Outgoing] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    # Messages that could not be handled, and replies that are set aside.
    message_problems: list[MessageProblem] = field(default_factory=list)
    # Outbox rows that the broker has acknowledged.
    sent: list[Outgoing] = field(default_factory=list)
    # The domain events among `sent`.
    sent_events: list[EventCopy] = field(default_factory=list)
    # Those of them that are kept whole, in case the broker loses them.
    kept_events: list[Outgoing] = field(default_factory=list)
    # The actions whose sagas or rounds are pruned. Their spans and their sagas' complaints go.
    forgotten: list[str] = field(default_factory=list)

    @property
    def forgotten_sagas(self) -> list[str]:
        return sorted({OperationId.parse(action).saga_id for action in self.forgotten})

    @property
    def forgotten_operations(self) -> list[str]:
        return [*self.forgotten, *map(undo_id, self.forgotten)]


class Transaction(Protocol):
    tx: Any

    def is_ended_by(self, error: Exception) -> bool:
        """Whether an error that a handler's own statement met ends the whole transaction."""

    def lock(self, operation_ids: Collection[str]) -> dict[str, OperationRecord]:
        """Return the records that exist, and keep other processes off all these ids until the
        commit.
        """

    def may_call(self, operation: str) -> bool:
        """Whether this process calls the provider for the operation with this name.

        One process at a time makes all calls that have a limit, so that the limit holds for all.
        """

    def save(self, changes: Changes) -> list[Outgoing]:
        """Returns the messages that this process is to send after the commit."""

    def adopt(self) -> tuple[list[OperationRecord], list[Outgoing]]:
        """Take over the calls under way and the unsent messages that no live process owns.

        The records include those of this process's own calls that are no longer wanted.
        """

    def kept_subjects(self) -> list[str]: ...

    def kept_events(self, subject: str, limit: int | None) -> list[Outgoing]:
        """The last ones, in the order of their first sending, each with its latest sequence."""

    def forget_events(self, subject: str, before_us: int) -> None:
        """Delete the kept events that come before the first one that was stored since then."""

    def expire(self, before_us: int) -> int:
        """Delete old complaints, and some old spans and sent events. Returns how many of those."""
