"""The model of the participants: the real admission rules, and every reaction that they allow."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from ...coordinator import Saga
from ...coordinator.processing import offline
from ...services.protocol import admission
from ...services.protocol.admission import ActionState, Admission, UndoState
from ...shared.wire.messages import (
    INQUIRE,
    OPERATION_REJECTED,
    Operation,
    Reply,
    split_operation_id,
    undo_id,
)
from .network import Kind, Network, Trigger


class Reaction(StrEnum):
    """What a participant does with a message. The values are printed in counterexamples."""

    SUCCEEDS = "carries it out"
    REFUSES = "refuses it"
    BEGINS = "starts on it"
    FENCES = "has not seen the command, and fences it"
    FENCES_UNDO = "has not run the compensation, and fences it"
    ANSWERS = "answers from its records"


class OperationRecord(NamedTuple):
    """What a participant has stored about one operation id."""

    operation: str
    action: ActionState = ActionState.UNSEEN
    undo: UndoState = UndoState.NONE
    data: str = ""
    # Which of the examples of its outcome the participant answered with, and will repeat.
    example: int = 0

    @property
    def stands(self) -> bool:
        return self.action is ActionState.SUCCEEDED and self.undo is not UndoState.DONE


class ParticipantState(NamedTuple):
    """The records of all participants, by operation id."""

    records: dict[str, OperationRecord]
    # The bits of the work that is under way, and may finish at any moment.
    work: int
    # The bits of the inquiries that could only repeat an answer. The search drops them.
    answered: int


class Choice(NamedTuple):
    """One possible reaction, with the state that it leads to and the reply that it sends."""

    participant_state: int
    sent: int
    reaction: Reaction


def step_of(operation_id: str) -> str:
    return split_operation_id(operation_id)[2].partition("~")[0]


class ParticipantModel:
    def __init__(self, saga: type[Saga], saga_id: str, network: Network, refusals: int) -> None:
        self.states: list[ParticipantState] = []
        self.operations = {op.name: op for op in saga.definition.operations}
        self._saga = saga
        self._saga_id = saga_id
        self._network = network
        self._refusals = refusals
        self._numbers: dict[object, int] = {}
        self._choices: dict[tuple[int, int], list[Choice]] = {}
        self._examples: dict[tuple[str, str], list[str]] = {}
        self._number({})

    def choices(self, participant_state: int, bit: int) -> list[Choice]:
        if (choices := self._choices.get((participant_state, bit))) is None:
            trigger, records = self._network.triggers[bit], self.states[participant_state].records
            choices = self._choices[participant_state, bit] = [
                Choice(self._number({**records, trigger.operation_id: record}), sent, reaction)
                for record, sent, reaction in self._receive(trigger, records)
            ]
        return choices

    def _receive(
        self, trigger: Trigger, records: dict[str, OperationRecord]
    ) -> Iterator[tuple[OperationRecord, int, Reaction]]:
        operation = self.operations[trigger.operation]
        record = records.get(trigger.operation_id, OperationRecord(operation.name))
        fenced = record._replace(action=ActionState.FENCED)

        def answer(reply: Reply[Any], example: int = 0) -> int:
            return self._answer(operation, reply, trigger.operation_id, example)

        match _admit(trigger, record):
            case Admission.RUN if trigger.kind is Kind.UNDO:
                yield (
                    record._replace(undo=UndoState.DONE),
                    answer(operation.undone),
                    Reaction.SUCCEEDS,
                )
                yield record, answer(operation.undo_failed), Reaction.REFUSES
            case Admission.RUN:
                begun = record._replace(data=record.data or trigger.data)
                for example in range(len(self.examples(operation, operation.succeeded))):
                    done = begun._replace(action=ActionState.SUCCEEDED, example=example)
                    yield done, answer(operation.succeeded, example), Reaction.SUCCEEDS
                if self._may_refuse(trigger, records):
                    for example in range(len(self.examples(operation, operation.failed))):
                        failed = begun._replace(action=ActionState.FAILED, example=example)
                        yield failed, answer(operation.failed, example), Reaction.REFUSES
                if trigger.kind is Kind.ACTION:
                    yield begun._replace(action=ActionState.UNDER_WAY), 0, Reaction.BEGINS
            case Admission.REPEAT_OUTCOME:
                succeeded = record.action is ActionState.SUCCEEDED
                outcome = operation.succeeded if succeeded else operation.failed
                yield record, answer(outcome, record.example), Reaction.ANSWERS
            case Admission.SAY_PENDING:
                yield record, answer(operation.pending), Reaction.ANSWERS
            case Admission.REPORT_MISMATCH:
                data = json.dumps({"reason": "this operation id was used with other data"})
                complaint = Trigger(Kind.REPLY, OPERATION_REJECTED, data, trigger.operation_id)
                yield record, self._network.optional_reply(complaint), Reaction.ANSWERS
            case Admission.FENCE:
                yield fenced, answer(operation.failed), Reaction.FENCES
            case Admission.FENCE_AND_CONFIRM:
                yield fenced, answer(operation.undone), Reaction.FENCES
            case Admission.CONFIRM:
                yield record, answer(operation.undone), Reaction.ANSWERS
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

    def _may_refuse(self, trigger: Trigger, records: dict[str, OperationRecord]) -> bool:
        """Refusals are bounded, or a saga that retries under new ids would have endless states."""

        def family(operation_id: str, operation: str) -> str:
            step = step_of(operation_id)
            return step if step in self._saga.definition.steps else operation

        own = family(trigger.operation_id, trigger.operation)
        refused = [family(i, r.operation) for i, r in records.items() if r.action == "failed"]
        return refused.count(own) < self._refusals

    def examples(self, operation: Operation[Any, Any], reply: Reply[Any]) -> list[str]:
        """The data, as JSON, with which a participant can give this reply."""
        key = (operation.name, reply.message_type)
        if key not in self._examples:
            found = offline.example_replies(self._saga, operation, reply, self._saga_id)
            self._examples[key] = [json.dumps(data) for data in found]
        return self._examples[key]

    def _answer(
        self, operation: Operation[Any, Any], reply: Reply[Any], action: str, example: int
    ) -> int:
        data = self.examples(operation, reply)[example]
        answered = undo_id(action) if reply in operation.undo_replies else action
        trigger = Trigger(Kind.REPLY, reply.message_type, data, answered, operation.name)
        is_optional = reply is operation.pending or reply is operation.undo_failed
        return self._network.optional_reply(trigger) if is_optional else self._network.bit(trigger)

    def _number(self, records: dict[str, OperationRecord]) -> int:
        key = frozenset(records.items())
        if key not in self._numbers:
            self._numbers[key] = len(self.states)
            work = answered = 0
            for action, (name, state, *_) in records.items():
                if state is ActionState.UNDER_WAY:
                    work |= self._network.bit(Trigger(Kind.WORK, name, "{}", action, name))
                elif state in (ActionState.SUCCEEDED, ActionState.FAILED):
                    answered |= self._network.bit(
                        Trigger(Kind.INQUIRY, INQUIRE, "{}", action, name)
                    )
            self.states.append(ParticipantState(records, work, answered))
        return self._numbers[key]


def _admit(trigger: Trigger, record: OperationRecord) -> Admission:
    if record.operation != trigger.operation:
        return Admission.REPORT_MISMATCH
    match trigger.kind:
        case Kind.ACTION:
            return admission.admit_action(record.action, same_data=record.data == trigger.data)
        case Kind.INQUIRY:
            return admission.admit_inquiry(record.action)
        case Kind.UNDO:
            return admission.admit_undo(record.action, record.undo)
        case Kind.UNDO_INQUIRY:
            return admission.admit_undo_inquiry(record.action, record.undo)
        case _:
            return Admission.RUN
