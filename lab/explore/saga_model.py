"""The model of one saga. It numbers the saga's distinct states, and caches each transition."""

import json
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import permutations
from typing import Any, NamedTuple

from pydantic_core import from_json

from ...coordinator import Cancel, Command, Resolve, Retry, Saga, StepSaga, Workflow
from ...coordinator.core.instance import Instance
from ...coordinator.core.records import Entry, LoadedSagas, Record
from ...coordinator.processing import offline
from ...coordinator.steps.progress import Outcome
from ...coordinator.steps.protocol import REMIND_AFTER, StepProtocol
from ...coordinator.workflows.branches import Branches
from ...coordinator.workflows.business_keys import CLAIM, FORWARD
from ...coordinator.workflows.calls import OR, CallKind
from ...coordinator.workflows.children import ChildOperation
from ...shared.errors import SagalabError, describe
from ...shared.values import Json
from ...shared.wire.data import to_data
from ...shared.wire.envelope import Envelope, fingerprint
from ...shared.wire.messages import (
    INQUIRE,
    OPERATION_REJECTED,
    Operation,
    action_of_undo_inquiry,
    saga_address,
    saga_addressed,
    undo_id,
)
from .identity import MESSAGE_FIELDS, identity, step_saga_identity
from .network import Network, Trigger, TriggerKind, owner_of, step_of
from .places import with_place
from .reductions import NotReducible, Reduction

# At most this many messages arrive before the start and wait for it as orphans.
EARLY_MAX = 2


class Role(Enum):
    # The saga that the user has asked about.
    ROOT = auto()
    # A workflow that stands for any parent, while one child is checked on its own.
    STAND_IN = auto()
    # The same, for a parent that is past its point of no return.
    COMMITTED_STAND_IN = auto()
    CHILD = auto()
    CHILD_OF_STAND_IN = auto()
    KEY = auto()

    @property
    def is_stand_in(self) -> bool:
        return self in (Role.STAND_IN, Role.COMMITTED_STAND_IN)

    @property
    def is_child(self) -> bool:
        return self in (Role.CHILD, Role.CHILD_OF_STAND_IN)


class SagaState(NamedTuple):
    instance: Instance | None
    orphans: tuple[Record, ...]
    deadlines: int
    ended: bool
    # For a workflow that has started: its state as an object and as it is stored. Only for reading.
    workflow: Workflow | None
    fields: Json


class Transition(NamedTuple):
    """The result of handling one trigger: the next state and what was sent, or an error."""

    saga_state: int
    sent: int = 0
    entries: Sequence[Entry] = ()
    error: str | None = None
    # The rest is for workflows. The function has been given an answer.
    resumes: bool = False
    # The types of message of which one more in the inbox would have changed an answer.
    reads: frozenset[str] = frozenset()
    # It has put a message into the inbox, and done nothing else.
    only_queues: bool = False
    # The stored state and the armed deadlines are exactly as before.
    changes_nothing: bool = False


# Returns the model of the child or key that a saga sends this command to, or None if a participant
# takes its place.
Relatives = Callable[["SagaModel", Operation[Any, Any], Command], "SagaModel | None"]


class SagaModel:
    def __init__(
        self,
        saga: type[Saga],
        saga_id: str,
        role: Role,
        network: Network,
        reductions: frozenset[Reduction],
        relatives: Relatives,
    ) -> None:
        self.saga = saga
        self.saga_id = saga_id
        self.role = role
        self.address = saga_address(saga.definition.type, saga_id)
        self.is_workflow = saga.definition.is_workflow and role is not Role.KEY
        self.states: list[SagaState] = []
        self.transitions: dict[tuple[int, int], Transition] = {}
        # What the model has to leave out, such as a message with no example, each with the reason.
        self.unexplored: dict[str, str] = {}
        self.operations = {op.name: op for op in saga.definition.operations}
        if issubclass(saga, Workflow):
            self.operations |= saga._operations | {CLAIM.name: CLAIM}
        self._network = network
        self._reductions = reductions
        self._relatives = relatives
        self._spent: dict[tuple[int, object], Transition] = {}
        self._numbers: dict[object, int] = {}
        self._number(None, (), {})
        # The bits of what clients and operators can send it.
        self.inputs = 0
        self._gather_inputs()
        self._note_unusable_declarations()

    @property
    def title(self) -> str:
        """How a counterexample speaks of it."""
        if self.role.is_child:
            return f"the child {self.saga_id.rpartition(':')[2]}"
        others = {Role.ROOT: "the saga", Role.KEY: "the business key"}
        return others.get(self.role, "the parent")

    def transition(self, saga_state: int, bit: int) -> Transition:
        if (transition := self.transitions.get((saga_state, bit))) is None:
            trigger = self._network.triggers[bit]
            occasion = self._occasion(self.states[saga_state], trigger)
            if spent := self._spent.get((bit, occasion)):
                return spent._replace(saga_state=saga_state)
            transition = self.transitions[saga_state, bit] = self.handle(saga_state, trigger)
            if occasion and transition.changes_nothing:
                self._spent[bit, occasion] = transition
        return transition

    def _occasion(self, state: SagaState, trigger: Trigger) -> object:
        """All on which it depends whether the protocol ignores this message, if that is known.

        Most transitions are repeats of old messages. Whether a reply is news depends only on how
        its own step stands and on the workflow's phase, and for a cancel or a repeated start only
        on the phase. After a reply the protocol looks for what is due, but each event has left
        nothing due. So a message that changed nothing once is not handled again on such an
        occasion. This is not used for a workflow that overrides a part of the protocol.
        """
        workflow = state.workflow
        if not workflow or Reduction.SPENT_MESSAGES not in self._reductions:
            return None
        phase = (
            *(workflow.cancelling, workflow.settled, workflow.is_committed),
            *(workflow.has_told_parent, workflow.is_cancelled_by_parent),
        )
        if trigger.kind is TriggerKind.REPLY and trigger.type != FORWARD:
            key = step_of(trigger.operation_id)
            step = tuple(map(str, state.fields.get("steps", {}).get(key, {}).items()))
            call = workflow.calls.get(key)
            is_asked = key in workflow.notifying or key in workflow.releasing
            return phase, step, is_asked, call and (bool(call.order), str(call.answer))
        is_start = (
            trigger.kind is TriggerKind.INPUT and trigger.type not in self.saga.definition.receives
        )
        is_start = is_start and self.saga.definition.handlers[trigger.type].starts
        return phase if is_start or trigger.type == Cancel.message_type else None

    def _gather_inputs(self) -> None:
        definition = self.saga.definition
        replies = {reply.message_type for op in definition.operations for reply in op.replies}
        for kind, handler in definition.handlers.items():
            if kind in replies or kind == OPERATION_REJECTED:
                continue
            if handler.is_reply:
                raise SagalabError(f"{kind} answers none of the `operations` of {definition.type}")
            if not self._is_sent_to_it(kind, handler.starts):
                continue
            try:
                messages = offline.example_messages(self.saga, handler, self.saga_id)
            except SagalabError as error:
                # A resolution is an operator's report, so the model does not invent one.
                if handler.model is not Resolve:
                    self.unexplored[kind] = str(error)
                continue
            sender = (
                TriggerKind.OPERATOR
                if handler.model in (Cancel, Retry, Resolve)
                else TriggerKind.INPUT
            )
            listed = Counter(json.dumps(to_data(message)) for message in messages)
            for data, times in listed.items():
                for number in range(times if kind in definition.receives else 1):
                    trigger = Trigger(sender, kind, data, to=self.address, number=number)
                    self.inputs |= self._network.bit(trigger)
        if all(starter.message_type in self.unexplored for starter in definition.starters):
            raise SagalabError(self.unexplored[definition.starters[0].message_type])

    def _is_sent_to_it(self, kind: str, starts: bool) -> bool:
        if self.role is Role.KEY:
            return kind in self.saga.definition.receives
        if self.role.is_stand_in:
            return starts or (kind == Cancel.message_type and self.role is Role.STAND_IN)
        return not (starts and self.role.is_child)

    def _note_unusable_declarations(self) -> None:
        for example in offline.declared_examples(self.saga):
            if offline.handler_of_example(self.saga, example) is None:
                name = getattr(example, "message_type", type(example).__name__)
                self.unexplored[name] = f"no handler takes the example {example!r}"
        for operation in self.saga.definition.operations:
            modelled = self.operations[operation.name]
            if modelled.participant != operation.participant:
                self.unexplored[f"{operation.name} of {operation.participant}"] = (
                    f"{modelled.participant} has an operation of the same name; rename one of them"
                )

    def handle(self, saga_state: int, trigger: Trigger) -> Transition:
        """Run the saga's code. `transition` does the same through a cache."""
        before = self.states[saga_state]
        instance = before.instance
        known = LoadedSagas(
            {self.saga_id: instance} if instance else {}, {self.saga_id: [*before.orphans]}
        )
        message = self._envelope(trigger, instance)
        try:
            entries = offline.handle(self.saga, known, message)
        except (Exception, SystemExit) as error:  # sys.exit(0) must not end the run as a pass.
            trace = "".join(traceback.format_exception(error))
            return Transition(saga_state, error=with_place(describe(error), trace))
        waiting = tuple(known.orphans.get(self.saga_id, ()))
        if len(waiting) > EARLY_MAX or len(set(waiting)) < len(waiting):
            return Transition(saga_state)
        after = _stored_whole(known.instances.get(self.saga_id))
        fields = before.fields
        if self.is_workflow and after and after.state != (instance and instance.state):
            fields = from_json(after.state or "{}")
        sent = 0
        for entry in entries:
            for command in entry.decision.commands:
                sent |= self._bits_of(command, fields)
        if trigger.type == REMIND_AFTER and issubclass(self.saga, StepProtocol):
            # Beside its commands, a reminder only leads to an escalation, which no rule looks at.
            return Transition(saga_state, sent, entries)
        if self.role.is_child and fields and not before.fields:
            # A message that came earlier would be handled now, so none has to come earlier.
            sent |= self.inputs
        keeps_deadlines = after and instance and after.deadlines.keys() == instance.deadlines.keys()
        if fields and fields is before.fields and keeps_deadlines:
            assert after and instance
            if (after.ended, after.standing.status) == (instance.ended, instance.standing.status):
                return Transition(saga_state, sent, entries, changes_nothing=True)
        transition = Transition(self._number(after, waiting, fields), sent, entries)
        if fields is before.fields:
            return transition
        if Reduction.LATE_MESSAGES in self._reductions and _receives_several(fields):
            # Such a call sees the order of messages of different types, which the reduction loses.
            raise NotReducible([Reduction.LATE_MESSAGES])
        return transition._replace(
            sent=sent | self._inputs_by_key(self.states[transition.saga_state].workflow),
            resumes=fields.get("answered") != before.fields.get("answered"),
            reads=_types_read(before.fields, fields),
            only_queues=bool(keeps_deadlines and not sent) and _only_queues(before.fields, fields),
        )

    def _inputs_by_key(self, workflow: Workflow | None) -> int:
        """What a key would pass on, where the participant in its place does not, and it matters."""
        if not workflow or Reduction.KEY_CONTRACT not in self._reductions:
            return 0
        branches, bits = Branches(workflow.calls, workflow.joins), 0
        for claim, other in permutations(workflow._claims(), 2):
            progress = workflow.steps[claim]
            if progress.outcome is Outcome.SUCCEEDED and branches.are_concurrent(claim, other):
                action = f"{self.address}/{progress.key(claim)}"
                for trigger in self._network.members(self.inputs):
                    if trigger.type in workflow.definition.receives:
                        bits |= self._network.bit(trigger._replace(operation_id=action))
        return bits

    def _envelope(self, trigger: Trigger, instance: Instance | None) -> Envelope:
        action = trigger.operation_id
        is_about_undo = trigger.kind in (TriggerKind.UNDO, TriggerKind.UNDO_INQUIRY)
        is_deadline = instance and trigger.kind is TriggerKind.DEADLINE
        # The same example is another message for each business key.
        by_key = ""
        if trigger.kind is TriggerKind.INPUT and (action or self.role is Role.KEY):
            by_key = fingerprint({"key": action or self.saga_id})
        return offline.envelope(
            trigger.type,
            self.saga_id,
            json.loads(trigger.data),
            operationid=undo_id(action) if is_about_undo else action or None,
            undoes=action if trigger.kind is TriggerKind.UNDO else None,
            arming=instance.armings[trigger.type] if instance and is_deadline else None,
            original=f"copy-{trigger.number}{by_key}" if trigger.number or by_key else None,
        )

    def _bits_of(self, command: Command, fields: Json) -> int:
        data = json.dumps(command.data, sort_keys=True)
        is_for_saga = saga_addressed(command.participant)
        if is_for_saga and owner_of(command.operation_id) != self.address:
            if self.role is Role.CHILD_OF_STAND_IN and command.data.keys() == {"reason"}:
                data = json.dumps({"reason": "refused"})  # The stand-in does not read it.
            reply = Trigger(TriggerKind.REPLY, command.type, data, command.operation_id)
            return self._network.bit(reply._replace(to=command.participant))
        kind, name, action = self._classify(command)
        operation = self.operations[name]
        relative = self._relatives(self, operation, command) if is_for_saga else None
        if relative:
            bit = self._network.bit(
                Trigger(kind, command.type, data, action, name, relative.address)
            )
            # Messages to a key can arrive before the claim does.
            return bit | (relative.inputs if relative.role is Role.KEY else 0)
        trigger = Trigger(
            kind, command.type, "{}" if command.type == INQUIRE else data, action, name
        )
        if kind is TriggerKind.ACTION and isinstance(operation, ChildOperation):
            trigger = trigger._replace(is_committed="is_committed" in fields)
        return self._network.bit(trigger)

    def _classify(self, command: Command) -> tuple[TriggerKind, str, str]:
        """Its kind, the name of its operation, and the id of the action that it is about."""
        withdrawn = action_of_undo_inquiry(command.type, command.operation_id, command.data)
        if withdrawn:
            kind, name = (
                TriggerKind.UNDO_INQUIRY,
                self._operation_with("undo", command.data["command"]),
            )
        elif command.type == INQUIRE:
            kind, name = TriggerKind.INQUIRY, command.data["command"]
        elif command.undoes:
            kind, name = TriggerKind.UNDO, self._operation_with("undo", command.type)
        else:
            name = self._operation_with("release", command.type)
            kind = TriggerKind.ACTION if name == command.type else TriggerKind.RELEASE
        if name not in self.operations:
            raise SagalabError(
                f"{self.saga.__name__} sends {name}, which is not among its `operations`"
            )
        return kind, name, withdrawn or command.undoes or command.operation_id

    def _operation_with(self, attribute: str, command: str) -> str:
        operations = self.operations.items()
        return next((n for n, op in operations if getattr(op, attribute, "") == command), command)

    def _number(self, instance: Instance | None, orphans: tuple[Record, ...], fields: Json) -> int:
        """Number a state. Durations are ignored, since an armed deadline may fire at any time."""
        key: object = orphans
        if instance:
            state: object = (instance.state, *sorted(instance.deadlines))
            if fields:
                tells_reason = self.role is Role.CHILD
                state = identity(
                    fields, instance.deadlines, self._reductions, tells_reason=tells_reason
                )
            elif instance.state and issubclass(self.saga, StepSaga):
                state = (step_saga_identity(instance.state), *sorted(instance.deadlines))
            key = (state, instance.ended, instance.standing.status, (*sorted(instance.starts),))
        if key not in self._numbers:
            self._numbers[key] = len(self.states)
            names = sorted(instance.deadlines) if instance else []
            deadlines = sum(
                self._network.bit(Trigger(TriggerKind.DEADLINE, name, to=self.address))
                for name in names
            )
            ended = bool(instance and instance.ended)
            workflow = self.workflow_of(instance) if instance and fields else None
            self.states.append(SagaState(instance, orphans, deadlines, ended, workflow, fields))
        return self._numbers[key]

    def workflow_of(self, instance: Instance) -> Workflow:
        assert issubclass(self.saga, Workflow) and instance.state
        return self.saga.restore(self.saga_id, instance.state, instance.version)


def _stored_whole(instance: Instance | None) -> Instance | None:
    """A large workflow stores patches and stays in memory, but a state has many next states."""
    if instance is None or instance.in_memory is None:
        return instance
    instance.in_memory._discard_execution()
    return replace(instance, state=instance.in_memory._whole(), in_memory=None)


def _types_read(before: Json, after: Json) -> frozenset[str]:
    old = before.get("calls", {})
    new = (call for key, call in after.get("calls", {}).items() if key not in old)
    return frozenset(
        call["name"]
        for call in new
        if call.get("kind") == CallKind.LATEST
        or (call.get("kind") == CallKind.RECEIVE and "answer" not in call)
    )


def _receives_several(fields: Json) -> bool:
    return any(OR in call.get("name", "") for call in fields.get("calls", {}).values())


def _only_queues(before: Json, after: Json) -> bool:
    others = (before.keys() | after.keys()).difference(MESSAGE_FIELDS)
    return all(before.get(name) == after.get(name) for name in others)
