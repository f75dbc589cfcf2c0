"""The model of the saga. It numbers the saga's distinct states, and caches each transition."""

import json
import traceback
from collections.abc import Sequence
from typing import NamedTuple

from ...coordinator import Cancel, Command, Resolve, Retry, Saga
from ...coordinator.core.instance import Instance
from ...coordinator.core.records import Entry, LoadedSagas
from ...coordinator.processing import offline
from ...shared.errors import SagalabError, describe
from ...shared.wire.messages import INQUIRE, OPERATION_REJECTED, action_of_undo_inquiry
from .network import Kind, Network, Trigger

# At most this many messages arrive before the start and wait for it as orphans.
EARLY_MAX = 2


class SagaState(NamedTuple):
    instance: Instance | None
    orphans: tuple[bytes, ...]
    deadlines: int
    ended: bool


class Transition(NamedTuple):
    """The result of handling one trigger: the next state and what was sent, or an error."""

    saga_state: int
    sent: int = 0
    entries: Sequence[Entry] = ()
    error: str | None = None


class SagaModel:
    def __init__(self, saga: type[Saga], network: Network) -> None:
        self.saga = saga
        self.saga_id = offline.example_id(saga)
        self.states: list[SagaState] = []
        self.transitions: dict[tuple[int, int], Transition] = {}
        # What the model has to leave out, such as a message with no example, each with the reason.
        self.unexplored: dict[str, str] = {}
        self._network = network
        self._numbers: dict[object, int] = {}
        self._operations = {op.name: op for op in saga.definition.operations}
        self._number(None, ())
        self.inputs = self.operator_inputs = 0
        self._gather_inputs()
        self._note_unusable_declarations()

    def transition(self, saga_state: int, bit: int) -> Transition:
        if (transition := self.transitions.get((saga_state, bit))) is None:
            transition = self.transitions[saga_state, bit] = self.handle(
                saga_state, self._network.triggers[bit]
            )
        return transition

    def _gather_inputs(self) -> None:
        definition = self.saga.definition
        replies = {reply.message_type for op in definition.operations for reply in op.replies}
        for kind, handler in definition.handlers.items():
            if kind in replies or kind == OPERATION_REJECTED:
                continue
            if handler.is_reply:
                raise SagalabError(f"{kind} answers none of the `operations` of {definition.type}")
            try:
                messages = offline.example_messages(self.saga, handler, self.saga_id)
            except SagalabError as error:
                # A resolution is an operator's report, so the model does not invent one.
                if handler.model is not Resolve:
                    self.unexplored[kind] = str(error)
                continue
            for message in messages:
                data = json.dumps(offline.dump(message))
                if handler.model in (Cancel, Retry, Resolve):
                    self.operator_inputs |= self._network.bit(Trigger(Kind.OPERATOR, kind, data))
                else:
                    self.inputs |= self._network.bit(Trigger(Kind.INPUT, kind, data))
        if all(starter.message_type in self.unexplored for starter in definition.starters):
            raise SagalabError(self.unexplored[definition.starters[0].message_type])

    def _note_unusable_declarations(self) -> None:
        for example in offline.declared_examples(self.saga):
            if offline.handler_of_example(self.saga, example) is None:
                name = getattr(example, "message_type", type(example).__name__)
                self.unexplored[name] = f"no handler takes the example {example!r}"
        for operation in self.saga.definition.operations:
            modelled = self._operations[operation.name]
            if modelled.participant != operation.participant:
                self.unexplored[f"{operation.name} of {operation.participant}"] = (
                    f"{modelled.participant} has an operation of the same name; rename one of them"
                )

    def handle(self, saga_state: int, trigger: Trigger) -> Transition:
        """Run the saga's code. `transition` does the same through a cache."""
        instance, orphans, *_ = self.states[saga_state]
        known = LoadedSagas(
            {self.saga_id: instance} if instance else {}, {self.saga_id: [*orphans]}
        )
        message = offline.envelope(
            trigger.type,
            self.saga_id,
            json.loads(trigger.data),
            operationid=trigger.operation_id or None,
            arming=instance.armings[trigger.type]
            if instance and trigger.kind is Kind.DEADLINE
            else None,
        )
        try:
            entries = offline.handle(self.saga, known, message)
        except (Exception, SystemExit) as error:  # sys.exit(0) must not end the run as a pass.
            return Transition(saga_state, error=_with_place(error))
        waiting = tuple(known.orphans.get(self.saga_id, ()))
        if len(waiting) > EARLY_MAX or len(set(waiting)) < len(waiting):
            return Transition(saga_state)
        sent = 0
        for entry in entries:
            for command in entry.decision.commands:
                sent |= self._network.bit(self._trigger_of(command))
        return Transition(self._number(known.instances.get(self.saga_id), waiting), sent, entries)

    def _trigger_of(self, command: Command) -> Trigger:
        withdrawn = action_of_undo_inquiry(command.type, command.operation_id, command.data)
        if withdrawn:
            kind, name = Kind.UNDO_INQUIRY, self._undone_by(command.data["command"])
        elif command.type == INQUIRE:
            kind, name = Kind.INQUIRY, command.data["command"]
        elif command.undoes:
            kind, name = Kind.UNDO, self._undone_by(command.type)
        else:
            kind, name = Kind.ACTION, command.type
        if name not in self._operations:
            raise SagalabError(
                f"{self.saga.__name__} sends {name}, which is not among its `operations`"
            )
        data = "{}" if command.type == INQUIRE else json.dumps(command.data, sort_keys=True)
        action = withdrawn or command.undoes or command.operation_id
        return Trigger(kind, command.type, data, action, name)

    def _undone_by(self, undo: str) -> str:
        return next((name for name, op in self._operations.items() if op.undo == undo), undo)

    def _number(self, instance: Instance | None, orphans: tuple[bytes, ...]) -> int:
        """Number a state. Durations are ignored, since an armed deadline may fire at any time."""
        key: object = orphans
        if instance:
            armed, starts = sorted(instance.deadlines), sorted(instance.starts)
            key = (instance.state, instance.ended, instance.standing.status, (*armed,), (*starts,))
        if key not in self._numbers:
            self._numbers[key] = len(self.states)
            names = sorted(instance.deadlines) if instance else []
            deadlines = sum(self._network.bit(Trigger(Kind.DEADLINE, name)) for name in names)
            self.states.append(
                SagaState(instance, orphans, deadlines, bool(instance and instance.ended))
            )
        return self._numbers[key]


def _with_place(error: BaseException) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe(error)} (in {place.name}, {place.filename}, line {place.lineno})"
