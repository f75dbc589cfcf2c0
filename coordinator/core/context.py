"""What a handler can ask for. The context only records it; the engine acts after its commit."""

import math
import uuid
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from ...shared.errors import suggest
from ...shared.wire.data import to_data
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import (
    INQUIRE,
    AbandonInquiry,
    Inquiry,
    Operation,
    UndoInquiry,
    action_id,
    asks_for_start,
    operation_id,
    saga_addressed,
    undo_id,
)
from .definition import Definition
from .instance import Verdict
from .state import LABELS, SagaState

C = TypeVar("C", bound=BaseModel)


class Command(NamedTuple):
    """An action, an inquiry or a compensation that a handler decided to send."""

    type: str
    participant: str
    operation_id: str
    data: dict[str, Any]
    undoes: str | None = None
    # On the start of a child: its parent's.
    labels: str | None = None
    # On the claim of a business key: the time that all its copies bear.
    sent_us: int = 0

    @property
    def to_saga(self) -> tuple[str, str] | None:
        """The type and id of the saga that it is for. None if it is for a participant."""
        return saga_addressed(self.participant)

    def envelope(self, sender: str, **attributes: Any) -> Envelope:
        """As its recipient gets it. `sender` is the id of the saga that has decided it."""
        return Envelope(
            type=self.type,
            subject=to_saga[1] if (to_saga := self.to_saga) else sender,
            data=self.data,
            operationid=self.operation_id,
            undoes=self.undoes,
            labels=self.labels,
            **attributes,
        )


class Context:
    def __init__(
        self,
        definition: Definition,
        saga_id: str,
        message: Envelope,
        time_us: int,
        before: SagaState,
        version: int,
    ) -> None:
        self.saga_id = saga_id
        self.message = message
        # The same, before any upgrade of its data.
        self._as_sent = message
        self._definition = definition
        self._before = before
        # For a saga or a round that this record begins.
        self._version = version
        self._were_armed = before.instance.deadlines if before.instance else {}
        self.time_us = time_us
        self.commands: list[Command] = []
        # By operation id: the command's model, for each action that `send` has asked for.
        self.actions: dict[str, BaseModel] = {}
        # What this record does to deadlines: the multiple that each waits, or None to disarm it.
        self.deadlines: dict[str, float | None] = {}
        # Those of them that wait until a moment.
        self.untils: set[str] = set()
        self.facts: dict[str, str] = {}
        self.note = ""
        self.ending: str | None = None
        self.reopened = False

    @property
    def now(self) -> datetime:
        """The time at which the broker stored this record. It is the same in every replay."""
        return datetime.fromtimestamp(self.time_us / 1e6, UTC)

    @property
    def step(self) -> str | None:
        """The step that this reply answers, as named when sending. None for any other message.

        The reply to a compensation has the step of its action.
        """
        answered, ours = self.message.operationid or "", self.operation_id("")
        if not answered.startswith(ours) or asks_for_start(answered):
            return None
        return action_id(answered).removeprefix(ours)

    @property
    def _labels(self) -> str | None:
        """The saga's, as they are stored."""
        return self._before.parts.get(LABELS) if self._before.has_started else self.message.labels

    def new_id(self, label: str) -> str:
        """A UUID that is the same for this saga and label in every replay."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, self.operation_id(label)))

    def operation_id(self, step: str) -> str:
        return operation_id(self._definition.type, self.saga_id, step)

    def send(self, operation: Operation[C, Any], command: C, *, step: str | None = None) -> None:
        """Ask for an operation. Sending it again under the same `step` repeats no effect."""
        if not isinstance(command, operation.command):
            raise TypeError(
                f"{operation.name} takes a {operation.command.__name__}, not {command!r}"
            )
        action = self.operation_id(step or operation.name)
        data = to_data(command)
        self.actions.setdefault(action, command)
        self.commands.append(Command(operation.name, operation.recipient(action), action, data))

    def inquire(
        self, operation: Operation[Any, Any], *, step: str | None = None, abandon: bool = False
    ) -> None:
        """Ask for an outcome. A participant that has not seen the command will refuse it.

        With `abandon`, one that is still at work on it stops if it can.
        """
        action = self.operation_id(step or operation.name)
        is_for_participant = operation.recipient(action) == operation.participant
        inquiry = AbandonInquiry if abandon and is_for_participant else Inquiry
        data = inquiry(command=operation.name).model_dump()
        self.commands.append(Command(INQUIRE, operation.recipient(action), action, data))

    def undo(
        self,
        operation: Operation[Any, Any],
        data: BaseModel | None = None,
        *,
        step: str | None = None,
    ) -> None:
        """Ask for an operation's compensation."""
        if not operation.undo:
            raise TypeError(f"{operation.name} declares no undo")
        action = self.operation_id(step or operation.name)
        fields = to_data(data) if data else {}
        self.commands.append(
            Command(operation.undo, operation.recipient(action), undo_id(action), fields, action)
        )

    def fence_undo(self, operation: Operation[Any, Any], *, step: str | None = None) -> None:
        """Withdraw a compensation for good, for instance because a person has made it by hand.

        The answer is `undo_fenced`, or `undone` if it has already run. A participant that does
        not know this inquiry answers `rejected`, and may still run the compensation.
        """
        if not operation.undo:
            raise TypeError(f"{operation.name} declares no undo")
        action = self.operation_id(step or operation.name)
        # Without `undoes`, so that no participant can take it for the compensation itself.
        data = UndoInquiry(command=operation.undo, action=action).model_dump()
        self.commands.append(Command(INQUIRE, operation.recipient(action), undo_id(action), data))

    def schedule(self, deadline: str, *, times: float = 1) -> None:
        """Arm a deadline for `times` its declared duration. An earlier arming no longer counts."""
        if not 0 <= times < math.inf:
            raise ValueError(f"deadline {deadline} cannot wait {times} times its duration")
        self.deadlines[self._declared(deadline)] = times

    def cancel(self, deadline: str) -> None:
        if self.is_scheduled(deadline):
            self.deadlines[deadline] = None

    def is_scheduled(self, deadline: str) -> bool:
        if deadline in self.deadlines:
            return self.deadlines[deadline] is not None
        if deadline in self._definition.deadlines:
            return deadline in self._were_armed
        return self._before.arming_of(self._declared(deadline)) is not None

    def keep_scheduled(self, deadline: str, is_wanted: object, *, times: float = 1) -> None:
        """Have it armed for as long as it is wanted, without starting it anew."""
        if self.is_scheduled(deadline) is not bool(is_wanted):
            self.deadlines[deadline] = times if is_wanted else None

    def establish(self, fact: str, value: str) -> None:
        """Record in the history that this event is the evidence for a fact."""
        self.facts[fact] = value

    def reject(self, reason: str) -> Verdict:
        """For `return ctx.reject(...)`: the history and the sender get the reason."""
        self.note = reason
        return Verdict.REJECTED

    def end(self, status: str = "completed") -> None:
        """Settle the saga and cancel its deadlines. It moves to the archive."""
        self.ending = status
        self.deadlines = dict.fromkeys(self._before.deadlines())

    def reopen(self) -> None:
        """Take a settled saga back out of the archive."""
        self.ending = None
        self.reopened = True

    def _declared(self, deadline: str) -> str:
        if deadline not in self._definition.deadlines and not self._definition.key_of(deadline):
            hint = suggest(deadline, self._definition.deadlines)
            raise LookupError(f"{self._definition.type} has no deadline {deadline!r}; {hint}")
        return deadline
