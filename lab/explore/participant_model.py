"""The model of the participants: the real admission rules, and every reaction that they allow."""

import json
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...coordinator import Saga
from ...coordinator.processing import offline
from ...coordinator.steps.saga_of_steps import SagaOfSteps
from ...coordinator.workflows.business_keys import CLAIM
from ...coordinator.workflows.children import NEVER_STARTED, ChildOperation
from ...services.protocol import admission
from ...services.protocol.admission import ActionState, Admission, UndoState
from ...shared.wire.messages import (
    INQUIRE,
    OPERATION_REJECTED,
    ActionUndone,
    NothingToUndo,
    Operation,
    Reply,
    undo_id,
)
from .family import FamilyModel
from .network import Network, Trigger, TriggerKind, owner_of, step_of
from .reductions import Reduction


class Reaction(StrEnum):
    """What a participant does with a message. The values are printed in counterexamples."""

    SUCCEEDS = "carries it out"
    REFUSES = "refuses it"
    BEGINS = "starts on it"
    FENCES = "has not seen the command, and fences it"
    FENCES_CALL = "has not got the provider to take the call, and fences it"
    ABANDONS = "asks the provider to stop, and it does"
    FENCES_UNDO = "has not run the compensation, and fences it"
    ANSWERS = "answers from its records"


class StoredOperation(NamedTuple):
    """What a participant has stored about one operation id."""

    operation: str
    action: ActionState = ActionState.UNSEEN
    undo: UndoState = UndoState.NONE
    data: str = ""
    # Which of the examples of its outcome the participant answered with, and will repeat.
    example: int = 0
    # For a child: its parent was past its point of no return when it started it.
    is_committed: bool = False

    @property
    def has_failed(self) -> bool:
        return self.action in (ActionState.FAILED, ActionState.FENCED)

    @property
    def stands(self) -> bool:
        return self.action is ActionState.SUCCEEDED and self.undo is not UndoState.DONE


class ParticipantState(NamedTuple):
    """The records of all participants, by operation id."""

    records: dict[str, StoredOperation]
    # The bits of the work that is under way, and may finish at any moment.
    work: int
    # The bits of the inquiries that could only repeat an answer. The search drops them.
    answered: int


class Choice(NamedTuple):
    """One possible reaction, with the state that it leads to and the reply that it sends."""

    participant_state: int
    sent: int
    reaction: Reaction


class ChildAnswers(NamedTuple):
    """The data, as JSON, with which a child can succeed and with which it can fail."""

    results: list[str]
    failures: list[str]


# Finds the answers of the child that an action starts, given the class of its parent.
ChildContract = Callable[[type[Saga], str, StoredOperation], ChildAnswers]


class ParticipantModel:
    def __init__(
        self, family: FamilyModel, network: Network, refusals: int, child_contract: ChildContract
    ) -> None:
        self.states: list[ParticipantState] = []
        self._family = family
        self._network = network
        self._refusals = refusals
        self._child_contract = child_contract
        self._numbers: dict[object, int] = {}
        self._choices: dict[tuple[int, int], list[Choice]] = {}
        self._examples: dict[tuple[str, str, str], list[str]] = {}
        # The states in which an inquiry could only repeat an answer that is in flight already.
        self._answered: set[ActionState] = set()
        if Reduction.ANSWERED_INQUIRIES in family.reductions:
            self._answered = {ActionState.SUCCEEDED, ActionState.FAILED}
            if Reduction.FAILURE_DETAILS in family.reductions:
                self._answered.add(ActionState.FENCED)
        self._number({})

    def operation_of(self, trigger: Trigger) -> Operation[Any, Any]:
        return self._family.members[owner_of(trigger.operation_id)].operations[trigger.operation]

    def choices(self, participant_state: int, bit: int) -> list[Choice]:
        if (choices := self._choices.get((participant_state, bit))) is None:
            trigger, records = self._network.triggers[bit], self.states[participant_state].records
            choices = self._choices[participant_state, bit] = [
                Choice(self._number({**records, trigger.operation_id: record}), sent, reaction)
                for decision in _admissions(trigger, records)
                for record, sent, reaction in self._receive(trigger, records, decision)
            ]
        return choices

    def plain_failure(
        self, participant_state: int, reply: Trigger, *, is_retried: bool
    ) -> tuple[int, int]:
        """The state and the reply's bit, had the step failed in the first of its possible ways."""
        records, operation = self.states[participant_state].records, self.operation_of(reply)
        record = records[reply.action]._replace(example=0)
        if not is_retried:  # Only the refusals of a step that is tried again have to be counted.
            record = StoredOperation(record.operation, ActionState.FENCED, record.undo)
        bit = self._answer(operation, operation.failed, reply.action, record, 0)
        return self._number({**records, reply.action: record}), bit

    def _receive(
        self, trigger: Trigger, records: dict[str, StoredOperation], decision: Admission
    ) -> Iterator[tuple[StoredOperation, int, Reaction]]:
        operation, action = self.operation_of(trigger), trigger.operation_id
        record = records.get(action, StoredOperation(operation.name))
        fenced = StoredOperation(record.operation, ActionState.FENCED, record.undo)
        # A child or a key never says "pending", so its slow work looks like a late start. It does
        # not refuse a compensation either.
        is_saga = operation is CLAIM or isinstance(operation, ChildOperation)

        def answer(reply: Reply[Any], example: int = 0) -> int:
            return self._answer(operation, reply, action, record, example)

        def say(reply: Reply[Any], data: BaseModel, answered: str) -> int:
            about = answered, operation.name, owner_of(action)
            text = json.dumps(data.model_dump())
            return self._network.bit(Trigger(TriggerKind.REPLY, reply.message_type, text, *about))

        def confirm() -> int:
            if is_saga or record.action is ActionState.SUCCEEDED:
                return answer(operation.undone)
            return say(operation.undone, NothingToUndo(), undo_id(action))

        match decision:
            case Admission.RUN if trigger.kind is TriggerKind.UNDO:
                yield record._replace(undo=UndoState.DONE), confirm(), Reaction.SUCCEEDS
                if not is_saga:
                    yield record, answer(operation.undo_failed), Reaction.REFUSES
            case Admission.RUN:
                record = record._replace(
                    data=record.data or trigger.data, is_committed=trigger.is_committed
                )
                results = self._data_of(operation, operation.succeeded, action, record)
                for example in range(len(results)):
                    done = record._replace(action=ActionState.SUCCEEDED, example=example)
                    yield done, answer(operation.succeeded, example), Reaction.SUCCEEDS
                if self._may_refuse(trigger, records):
                    failures = self._data_of(operation, operation.failed, action, record)
                    # The first failure of a child is that of its fence, if it has any other.
                    for example in range(is_saga and len(failures) > 1, len(failures)):
                        failed = record._replace(action=ActionState.FAILED, example=example)
                        yield failed, answer(operation.failed, example), Reaction.REFUSES
                if trigger.kind is TriggerKind.ACTION and not is_saga:
                    yield record._replace(action=ActionState.UNDER_WAY), 0, Reaction.BEGINS
            case Admission.REPEAT_OUTCOME if record.undo is UndoState.DONE and not is_saga:
                undone = ActionUndone(reason="it has been undone")
                if not self._knows_what_it_undid(action):
                    yield record, say(operation.pending, undone, action), Reaction.ANSWERS
            case Admission.REPEAT_OUTCOME:
                succeeded = record.action is ActionState.SUCCEEDED
                outcome = operation.succeeded if succeeded else operation.failed
                yield record, answer(outcome, record.example), Reaction.ANSWERS
            case Admission.SAY_PENDING:
                yield record, answer(operation.pending), Reaction.ANSWERS
            case Admission.REPORT_MISMATCH:
                data = json.dumps({"reason": "this operation id was used with other data"})
                complaint = Trigger(
                    TriggerKind.REPLY, OPERATION_REJECTED, data, action, to=owner_of(action)
                )
                yield record, self._network.optional_reply(complaint), Reaction.ANSWERS
            case Admission.FENCE:
                yield fenced, answer(operation.failed), Reaction.FENCES
            case Admission.FENCE_CALL:
                yield fenced, answer(operation.failed), Reaction.FENCES_CALL
            case Admission.ABANDON:
                # Where the provider is quicker, the work that is under way ends as it always can.
                yield fenced, answer(operation.failed), Reaction.ABANDONS
            case Admission.FENCE_AND_CONFIRM:
                yield fenced, confirm(), Reaction.FENCES
            case Admission.CONFIRM:
                yield record, confirm(), Reaction.ANSWERS
            case Admission.WAIT_FOR_ACTION | Admission.ALREADY_UNDOING:
                pass  # A compensation that waits is equivalent to one that arrives later.
            case Admission.FENCE_UNDO | Admission.FENCE_BOTH as admission:
                before = fenced if admission is Admission.FENCE_BOTH else record
                after = before._replace(undo=UndoState.FENCED)
                yield after, answer(operation.undo_fenced), Reaction.FENCES_UNDO
            case Admission.REPEAT_UNDO_FENCE:
                yield record, answer(operation.undo_fenced), Reaction.ANSWERS
            case Admission.FENCE_UNDO_IF_IT_FAILS:
                pass  # This is equivalent to an inquiry that arrives just after the attempt.

    def _knows_what_it_undid(self, action: str) -> bool:
        """Whether the answer "undone" can be left out, as each one doubles the states after it.

        The step protocol takes it as a duplicate once it has sent the compensation.
        """
        saga = self._family.members[owner_of(action)].saga
        return bool(self._answered) and issubclass(saga, SagaOfSteps)

    def _may_refuse(self, trigger: Trigger, records: dict[str, StoredOperation]) -> bool:
        """Refusals are bounded, or a saga that retries under new ids would have endless states."""

        def counted_as(action: str, operation: str) -> tuple[str, str]:
            owner, step = owner_of(action), step_of(action)
            definition = self._family.members[owner].saga.definition
            return owner, step if definition.is_workflow or step in definition.steps else operation

        own = counted_as(trigger.operation_id, trigger.operation)
        refused = [counted_as(i, r.operation) for i, r in records.items() if r.action == "failed"]
        return refused.count(own) < self._refusals

    def _data_of(
        self,
        operation: Operation[Any, Any],
        reply: Reply[Any],
        action: str,
        record: StoredOperation,
    ) -> list[str]:
        """The data, as JSON, with which a participant can give this reply."""
        owner = self._family.members[owner_of(action)]
        if isinstance(operation, ChildOperation):
            if reply is operation.succeeded:
                return self._child_contract(owner.saga, action, record).results
            if reply is operation.failed:
                fence = json.dumps({"reason": NEVER_STARTED})
                if not record.data:
                    return [fence]
                return [fence, *self._child_contract(owner.saga, action, record).failures]
        key = (owner.address, operation.name, reply.message_type)
        if key not in self._examples:
            found = offline.example_replies(owner.saga, operation, reply, owner.saga_id)
            self._examples[key] = [json.dumps(data) for data in found]
        return self._examples[key]

    def _answer(
        self,
        operation: Operation[Any, Any],
        reply: Reply[Any],
        action: str,
        record: StoredOperation,
        example: int,
    ) -> int:
        data = self._data_of(operation, reply, action, record)[example]
        answered = undo_id(action) if reply in operation.undo_replies else action
        trigger = Trigger(
            TriggerKind.REPLY, reply.message_type, data, answered, operation.name, owner_of(action)
        )
        is_optional = reply is operation.pending or reply is operation.undo_failed
        return self._network.optional_reply(trigger) if is_optional else self._network.bit(trigger)

    def _number(self, records: dict[str, StoredOperation]) -> int:
        key = frozenset(records.items())
        if key not in self._numbers:
            self._numbers[key] = len(self.states)
            work = answered = 0
            for action, (name, state, *_) in records.items():
                if state is ActionState.UNDER_WAY:
                    work |= self._network.bit(Trigger(TriggerKind.WORK, name, "{}", action, name))
                elif state in self._answered:
                    answered |= self._network.bit(
                        Trigger(TriggerKind.INQUIRY, INQUIRE, "{}", action, name)
                    )
            self.states.append(ParticipantState(records, work, answered))
        return self._numbers[key]


def _admissions(trigger: Trigger, records: dict[str, StoredOperation]) -> list[Admission]:
    """The model does not follow a call's attempts, nor whether an inquiry abandons it.

    So every combination is possible whenever an inquiry meets a call that is under way.
    """
    if trigger.kind is TriggerKind.RELEASE:
        return []  # It has no answer, and changes nothing that the parent can see.
    record = records.get(trigger.operation_id, StoredOperation(trigger.operation))
    decisions = [_admit(trigger, record)]
    if trigger.kind is TriggerKind.INQUIRY and decisions == [Admission.SAY_PENDING]:
        decisions += [admission.admit_abandon(record.action, is_untouched=u) for u in (True, False)]
    return decisions


def _admit(trigger: Trigger, record: StoredOperation) -> Admission:
    if record.operation != trigger.operation:
        return Admission.REPORT_MISMATCH
    match trigger.kind:
        case TriggerKind.ACTION:
            return admission.admit_action(record.action, same_data=record.data == trigger.data)
        case TriggerKind.INQUIRY:
            return admission.admit_inquiry(record.action)
        case TriggerKind.UNDO:
            return admission.admit_undo(record.action, record.undo)
        case TriggerKind.UNDO_INQUIRY:
            return admission.admit_undo_inquiry(record.action, record.undo)
        case _:
            return Admission.RUN
