"""The model of one saga. It numbers the saga's distinct states, and caches each transition."""

import json
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import permutations
from typing import Any, NamedTuple

from ...coordinator import Cancel, Command, Resolve, Saga, StepSaga, Terminate, Workflow
from ...coordinator.core.decide import open_engine
from ...coordinator.core.instance import Instance
from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...coordinator.core.records import Entry, LoadedSagas, Record
from ...coordinator.core.state import FIELDS, TIMERS, SagaState
from ...coordinator.processing import offline
from ...coordinator.steps.calls import CALLS, OR, PROGRESS, CallKind, Outcome
from ...coordinator.steps.resending import REMIND_AFTER
from ...coordinator.steps.saga_of_steps import SagaOfSteps
from ...coordinator.workflows.branches import Branches
from ...coordinator.workflows.business_keys import CLAIM, FORWARD
from ...coordinator.workflows.children import ChildOperation
from ...coordinator.workflows.rounds import EARLIER_STEPS
from ...coordinator.workflows.running import RunningWorkflow
from ...coordinator.workflows.workflow import running
from ...shared.errors import SagalabError, describe
from ...shared.wire.data import to_data
from ...shared.wire.envelope import Envelope, fingerprint
from ...shared.wire.messages import (
    INQUIRE,
    OPERATION_REJECTED,
    Operation,
    action_of_undo_inquiry,
    saga_address,
    undo_id,
)
from .identity import MESSAGE_PARTS, identity, step_saga_identity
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


class MemberState(NamedTuple):
    stored: SagaState
    orphans: tuple[Record, ...]
    deadlines: int
    ended: bool
    # For a workflow that has started. Only for reading.
    workflow: RunningWorkflow | None
    # By name: the number of each keyed deadline's latest arming in this round, and before it.
    armings: dict[str, int]
    earlier_armings: dict[str, int]

    @property
    def instance(self) -> Instance | None:
        return self.stored.instance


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
    begins_round: bool = False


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
        self.states: list[MemberState] = []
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
        self._number(MemberState(SagaState(), (), 0, False, None, {}, {}))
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

    def _occasion(self, state: MemberState, trigger: Trigger) -> object:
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
        course = workflow.protocol.course
        phase = course.phase, course.answer, course.order
        if trigger.kind is TriggerKind.REPLY and trigger.type != FORWARD:
            step = step_of(trigger.operation_id)
            if progress := workflow.calls.by_step.get(step):
                return phase, True, state.stored.parts.get(PROGRESS.prefix + progress.key)
            return phase, False, state.stored.earlier.get(EARLIER_STEPS.prefix + step)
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
                # These are an operator's own words, so the model does not invent one.
                if handler.model not in (Resolve, Terminate):
                    self.unexplored[kind] = str(error)
                continue
            sender = (
                TriggerKind.OPERATOR if handler.model in OPERATOR_MESSAGES else TriggerKind.INPUT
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
        known = LoadedSagas({self.saga_id: before.stored.copy()})
        if before.orphans:
            known.orphans[self.saga_id] = [*before.orphans]
        try:
            entries = offline.handle(self.saga, known, self._envelope(trigger, before.stored))
        except (Exception, SystemExit) as error:  # sys.exit(0) must not end the run as a pass.
            trace = "".join(traceback.format_exception(error))
            return Transition(saga_state, error=with_place(describe(error), trace))
        waiting = tuple(known.orphans.get(self.saga_id, ()))
        if len(waiting) > EARLY_MAX or len(set(waiting)) < len(waiting):
            return Transition(saga_state)
        after, workflow = known.states[self.saga_id], before.workflow
        changed = [name for entry in entries for name in entry.decision.changes]
        if self.is_workflow and after.engine:
            workflow = running(after.engine)
            workflow.function.discard()
            if workflow.rounds.is_number_read and Reduction.EQUAL_ROUNDS in self._reductions:
                raise NotReducible([Reduction.EQUAL_ROUNDS])
        after.engine = None
        sent = 0
        for entry in entries:
            for command in entry.decision.commands:
                sent |= self._bits_of(command, workflow)
        if trigger.type == REMIND_AFTER and issubclass(self.saga, SagaOfSteps):
            # Beside its commands, a reminder only leads to an escalation, which no rule looks at.
            return Transition(saga_state, sent, entries)
        if self.role.is_child and workflow and not before.workflow:
            # A message that came earlier would be handled now, so none has to come earlier.
            sent |= self.inputs
        is_as_before = _outline(before.instance) == _outline(after.instance)
        if workflow and is_as_before and not changed:
            return Transition(saga_state, sent, entries, changes_nothing=True)
        begins_round = _round(after.instance) > _round(before.instance)
        armings, earlier = before.armings, before.earlier_armings
        if begins_round:
            armings, earlier = {}, earlier | armings
        armed = {name: one.number for name, one in TIMERS.all_in(after.parts)}
        reached = MemberState(after, waiting, 0, False, workflow, armings | armed, earlier)
        transition = Transition(self._number(reached), sent, entries, begins_round=begins_round)
        if not (workflow and changed):
            return transition
        made = (
            name.removeprefix(CALLS.prefix) for name in changed if name.startswith(CALLS.prefix)
        )
        new = [workflow.calls.all[key] for key in made if key in workflow.calls.all]
        if Reduction.LATE_MESSAGES in self._reductions and any(OR in one.call.name for one in new):
            # Such a call sees the order of messages of different types, which the reduction loses.
            raise NotReducible([Reduction.LATE_MESSAGES])
        had_answers = len(before.workflow.function.told()) if before.workflow else 0
        only_has_messages = all(name.startswith(MESSAGE_PARTS) for name in changed)
        return transition._replace(
            sent=sent | self._inputs_by_key(self.states[transition.saga_state].workflow),
            resumes=begins_round or len(workflow.function.told()) != had_answers,
            reads=frozenset(
                one.call.name
                for one in new
                if one.call.kind is CallKind.LATEST
                or (one.call.kind is CallKind.RECEIVE and one.result is None)
            ),
            only_queues=is_as_before and only_has_messages and not sent,
        )

    def _inputs_by_key(self, workflow: RunningWorkflow | None) -> int:
        """What a key would pass on, where the participant in its place does not, and it matters."""
        if not workflow or Reduction.KEY_CONTRACT not in self._reductions:
            return 0
        branches, bits = Branches(workflow.calls), 0
        for claim, other in permutations(workflow.relatives.claims.values(), 2):
            if claim.outcome is Outcome.SUCCEEDED and branches.are_concurrent(claim.key, other.key):
                action = f"{self.address}/{claim.label}"
                for trigger in self._network.members(self.inputs):
                    if trigger.type in workflow.definition.receives:
                        bits |= self._network.bit(trigger._replace(operation_id=action))
        return bits

    def _envelope(self, trigger: Trigger, state: SagaState) -> Envelope:
        action = trigger.operation_id
        is_about_undo = trigger.kind in (TriggerKind.UNDO, TriggerKind.UNDO_INQUIRY)
        is_deadline = trigger.kind is TriggerKind.DEADLINE
        arming = state.arming_of(trigger.type) if is_deadline else None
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
            arming=(trigger.number or arming.number) if arming else None,
            original=f"copy-{trigger.number}{by_key}" if trigger.number or by_key else None,
        )

    def _bits_of(self, command: Command, workflow: RunningWorkflow | None) -> int:
        data = json.dumps(command.data, sort_keys=True)
        is_for_saga = command.to_saga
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
        if workflow and kind is TriggerKind.ACTION and isinstance(operation, ChildOperation):
            trigger = trigger._replace(is_committed=workflow.protocol.course.cannot_cancel)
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
            name = self._operation_with("release", self._operation_with("terminate", command.type))
            kind = TriggerKind.ACTION if name == command.type else TriggerKind.RELEASE
        if name not in self.operations:
            raise SagalabError(
                f"{self.saga.__name__} sends {name}, which is not among its `operations`"
            )
        return kind, name, withdrawn or command.undoes or command.operation_id

    def _operation_with(self, attribute: str, command: str) -> str:
        operations = self.operations.items()
        return next((n for n, op in operations if getattr(op, attribute, "") == command), command)

    def _number(self, reached: MemberState) -> int:
        """Number a state. Durations are ignored, since an armed deadline may fire at any time."""
        stored, workflow = reached.stored, reached.workflow
        key: object = reached.orphans
        if instance := stored.instance:
            state: object
            if workflow:
                tells_reason = self.role is Role.CHILD
                now = identity(stored, workflow, self._reductions, tells_reason=tells_reason)
                state = now, instance.round, frozenset(stored.earlier.items())
            elif issubclass(self.saga, StepSaga):
                state = step_saga_identity(stored), frozenset(instance.deadlines)
            else:
                state = stored.parts.get(FIELDS), frozenset(stored.deadlines())
            key = (state, instance.ended, instance.standing.status, (*sorted(instance.starts),))
        if key not in self._numbers:
            self._numbers[key] = len(self.states)
            # An earlier round's firing can only be taken for that of a deadline with its name.
            deadlines = sum(
                self._network.bit(Trigger(TriggerKind.DEADLINE, name, to=self.address, number=n))
                for name in sorted(stored.deadlines())
                for n in sorted({0, reached.earlier_armings.get(name, 0)})
            )
            ended = bool(instance and instance.ended)
            self.states.append(reached._replace(deadlines=deadlines, ended=ended))
        return self._numbers[key]

    def workflow_after(self, saga_state: int, transition: Transition) -> RunningWorkflow:
        """As this very transition leaves it. Its numbered state may have been reached otherwise."""
        stored = self.states[saga_state].stored.copy()
        for entry in transition.entries:
            stored.apply(entry.decision.instance, entry.decision.changes)
        return running(open_engine(self.saga, self.saga_id, stored))


def _round(instance: Instance | None) -> int:
    return instance.round if instance else 1


def _outline(instance: Instance | None) -> object:
    """What the search can tell apart in an instance."""
    if instance is None:
        return None
    error = instance.failure and instance.failure.error
    return instance.deadlines.keys(), instance.ended, instance.standing.status, error
