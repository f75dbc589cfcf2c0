"""Finds the command that a test's reply answers, and builds the reply."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...shared.errors import SagalabError, suggest
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import (
    INQUIRE,
    OPERATION_REJECTED,
    Operation,
    OperationId,
    Reply,
    operation_id,
    undo_id,
)
from ..core.context import Command
from ..core.family import with_children
from ..processing import offline
from .happenings import Answer
from .offline_sagas import Address, OfflineSagas


class Sent(NamedTuple):
    """A command to a participant."""

    saga: Address
    # The keys that lead to that saga from the one under test, as in "ship/".
    path: str
    command: Command

    @property
    def action(self) -> str:
        return self.command.undoes or self.command.operation_id

    def is_of_step(self, step: str) -> bool:
        action = OperationId.parse(self.action)
        # A bare key stands for its latest round, and "bill@r1" for the first.
        names = (action.key, f"{action.key}@r{action.round}")
        spellings = (*names, *(f"{name}~{action.attempt}" for name in names))
        return any(step in (one, f"{self.path}{one}") for one in spellings)


# By the type of the saga that has the operation, and the operation's name.
_Fitting = dict[tuple[str, str], tuple[Operation[Any, Any], Reply[Any]]]


def sent_by(sagas: OfflineSagas, saga: Address, start: int = 0) -> list[Sent]:
    """What the saga and its descendants have sent to participants, from a place in the history."""
    family = sagas.family(saga)
    return [
        Sent(sender, family[sender], command)
        for sender, entry, _ in sagas.handled[start:]
        if sender in family
        for command in entry.decision.commands
        if not command.to_saga
    ]


class FixtureReplies:
    """Answers for one saga and its descendants."""

    def __init__(self, sagas: OfflineSagas, saga: Address) -> None:
        self._sagas = sagas
        self._saga = saga
        self._class = sagas.classes[saga.type]
        self._operations = [
            (member.definition.type, operation)
            for member in with_children([self._class])
            for operation in sagas.classes[member.definition.type].definition.operations
        ]
        self.types = {r.message_type for _, op in self._operations for r in op.replies}

    def build(self, answer: Answer) -> tuple[str, Envelope]:
        """The type of the saga that gets the reply, and the reply."""
        wanted = answer.kind if isinstance(answer.kind, str) else answer.kind.message_type
        if wanted == OPERATION_REJECTED:
            return self._rejection(answer)
        fitting: _Fitting = {
            (saga_type, operation.name): (operation, kind)
            for saga_type, operation in self._operations
            for kind in operation.replies
            if kind is answer.kind or kind.message_type == answer.kind
        }
        if not fitting:
            name = self._class.__name__
            raise SagalabError(f"{wanted} answers none of the `operations` of {name}")
        saga, name, action = self._asked(fitting, answer.step) or self._unasked(fitting, answer)
        operation, kind = fitting[saga.type, name]
        data = answer.data
        if data is None:
            saga_class = self._sagas.classes[saga.type]
            data = offline.example_replies(saga_class, operation, kind, saga.id)[0]
        answered = undo_id(action) if kind in operation.undo_replies else action
        return saga.type, self._sagas.envelope(wanted, saga.id, data, operationid=answered)

    def _asked(self, fitting: _Fitting, step: str | None) -> tuple[Address, str, str] | None:
        """The saga, operation and action that the reply is about, if such a command was sent."""
        found: list[tuple[Sent, str]] = []
        actions: list[tuple[Sent, str]] = []
        for sent in self._of_step(sent_by(self._sagas, self._saga), step):
            for (saga_type, name), (operation, kind) in fitting.items():
                command = operation.undo if kind in operation.undo_replies else name
                if saga_type == sent.saga.type and sent.command.type in (command, name):
                    (found if sent.command.type == command else actions).append((sent, name))
        if self._class.definition.is_workflow:
            # Many steps may share an operation, so a reply is first for one that still needs it.
            answered = self._answered()
            is_open = [pair for pair in found if pair[0].command.operation_id not in answered]
            # A compensation can be confirmed out of turn, before it is sent.
            found = is_open or found or actions
        if not found:
            return None
        if step:
            self._check_unambiguous([sent for sent, _ in found], step)
        sent, name = found[-1]
        return sent.saga, name, sent.action

    def _of_step(self, commands: list[Sent], step: str | None) -> list[Sent]:
        """The saga's own step comes before a descendant's that has the same key."""
        if not step:
            return commands
        its = [sent for sent in commands if sent.is_of_step(step)]
        return [sent for sent in its if sent.saga == self._saga] or its

    def _check_unambiguous(self, commands: Sequence[Sent], step: str) -> None:
        if len(paths := sorted({sent.path for sent in commands})) > 1:
            choices = " or ".join(repr(f"{path}{step}") for path in paths)
            raise SagalabError(f"several children have a step {step!r}; write {choices}")

    def _answered(self) -> set[str | None]:
        """The operation ids of the actions and compensations that have had their outcome."""
        final = {
            kind.message_type
            for _, operation in self._operations
            for kind in (operation.succeeded, operation.failed, operation.undone)
        }
        messages = (handled.entry.item.message for handled in self._sagas.handled)
        return {message.operationid for message in messages if message and message.type in final}

    def _unasked(self, fitting: _Fitting, answer: Answer) -> tuple[Address, str, str]:
        """For a reply that comes out of turn: the operation id that its command would have."""
        definition, step = self._class.definition, answer.step
        instance = self._sagas.instance(self._saga)
        operations = [name for saga_type, name in fitting if saga_type == self._saga.type]
        if definition.is_workflow and (instance or not (step and operations)):
            raise SagalabError(self._why_unanswerable(fitting, step))
        steps = definition.steps_under(instance.plan_version if instance else definition.version)
        planned = {n: s.operation.name for n, s in steps.items() if s.operation.name in operations}
        if step and steps and step not in planned:
            raise SagalabError(f"no step {step!r} takes this reply; {suggest(step, planned)}")
        step = step or next(iter(planned), operations[0])
        return self._saga, planned.get(step, operations[0]), operation_id(*self._saga, step)

    def _why_unanswerable(self, fitting: _Fitting, step: str | None) -> str:
        keys = {
            f"{sent.path}{OperationId.parse(sent.action).label}"
            for sent in sent_by(self._sagas, self._saga)
            if (sent.saga.type, sent.command.type) in fitting
        }
        why = f"{self._saga.id} has sent no {' or '.join(sorted({name for _, name in fitting}))}"
        if step:
            why += f" as {step!r}" + (f"; {suggest(step, keys)}" if keys else "")
        for saga in self._sagas.family(self._saga):
            if (instance := self._sagas.instance(saga)) and instance.failure:
                why += f". The function of {saga.id} is parked: {instance.failure.error}"
        return why

    def _rejection(self, answer: Answer) -> tuple[str, Envelope]:
        """`CHARGE.rejected` answers a message about that operation, and the bare name any."""
        owners = [op for _, op in self._operations if op.rejected is answer.kind]
        asked = [
            sent
            for sent in self._of_step(sent_by(self._sagas, self._saga), answer.step)
            if all(_subject_of(sent.command) in operation.commands for operation in owners)
        ]
        if not asked:
            raise SagalabError(f"{self._saga.id} has sent nothing that could be rejected")
        if answer.step:
            self._check_unambiguous(asked, answer.step)
        saga, _, command = asked[-1]
        data = answer.data or {"reason": "rejected"}
        return saga.type, self._sagas.envelope(
            OPERATION_REJECTED, saga.id, data, operationid=command.operation_id
        )


def _subject_of(command: Command) -> str:
    """The action or compensation that a command asks for, or asks about."""
    return str(command.data["command"]) if command.type == INQUIRE else command.type
