"""The participants' half of the world: the real barrier, and every choice that it leaves open."""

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
from .network import Kind, Letter, Post


class Deed(StrEnum):
    SUCCEEDS = "carries it out"
    REFUSES = "refuses it"
    BEGINS = "starts on it"
    FENCES = "has not seen the command, and fences it"
    FENCES_UNDO = "has not run the compensation, and fences it"
    ANSWERS = "answers from its records"


class Record(NamedTuple):
    operation: str
    action: ActionState = ActionState.UNSEEN
    undo: UndoState = UndoState.NONE
    data: str = ""

    @property
    def stands(self) -> bool:
        return self.action is ActionState.SUCCEEDED and self.undo is not UndoState.DONE


class Books(NamedTuple):
    records: dict[str, Record]
    work: int
    # Inquiries that can only repeat an answer which has been sent.
    answered: int


class Choice(NamedTuple):
    books: int
    sent: int
    deed: Deed


def step_of(operation_id: str) -> str:
    return split_operation_id(operation_id)[2].partition("~")[0]


class Participants:
    def __init__(self, saga: type[Saga], saga_id: str, post: Post, refusals: int) -> None:
        self.books: list[Books] = []
        self.operations = {op.name: op for op in saga.definition.operations}
        self._saga = saga
        self._saga_id = saga_id
        self._post = post
        self._refusals = refusals
        self._numbers: dict[object, int] = {}
        self._choices: dict[tuple[int, int], list[Choice]] = {}
        self._replies: dict[tuple[str, str], Letter] = {}
        self._number({})

    def choices(self, books: int, bit: int) -> list[Choice]:
        if (choices := self._choices.get((books, bit))) is None:
            letter, records = self._post.letters[bit], self.books[books].records
            choices = self._choices[books, bit] = [
                Choice(self._number({**records, letter.operation_id: record}), sent, deed)
                for record, sent, deed in self._receive(letter, records)
            ]
        return choices

    def _receive(
        self, letter: Letter, records: dict[str, Record]
    ) -> Iterator[tuple[Record, int, Deed]]:
        operation = self.operations[letter.operation]
        record = records.get(letter.operation_id, Record(operation.name))
        fenced = record._replace(action=ActionState.FENCED)

        def answer(reply: Reply[Any]) -> int:
            return self._answer(operation, reply, letter.operation_id)

        match _admit(letter, record):
            case Admission.RUN if letter.kind is Kind.UNDO:
                yield record._replace(undo=UndoState.DONE), answer(operation.undone), Deed.SUCCEEDS
                yield record, answer(operation.undo_failed), Deed.REFUSES
            case Admission.RUN:
                begun = record._replace(data=record.data or letter.data)
                done = begun._replace(action=ActionState.SUCCEEDED)
                yield done, answer(operation.succeeded), Deed.SUCCEEDS
                if self._may_refuse(letter, records):
                    failed = begun._replace(action=ActionState.FAILED)
                    yield failed, answer(operation.failed), Deed.REFUSES
                if letter.kind is Kind.ACTION:
                    yield begun._replace(action=ActionState.UNDER_WAY), 0, Deed.BEGINS
            case Admission.REPEAT_OUTCOME:
                succeeded = record.action is ActionState.SUCCEEDED
                outcome = operation.succeeded if succeeded else operation.failed
                yield record, answer(outcome), Deed.ANSWERS
            case Admission.SAY_PENDING:
                yield record, answer(operation.pending), Deed.ANSWERS
            case Admission.REPORT_MISMATCH:
                data = json.dumps({"reason": "this operation id was used with other data"})
                complaint = Letter(Kind.REPLY, OPERATION_REJECTED, data, letter.operation_id)
                yield record, self._post.side_note(complaint), Deed.ANSWERS
            case Admission.FENCE:
                yield fenced, answer(operation.failed), Deed.FENCES
            case Admission.FENCE_AND_CONFIRM:
                yield fenced, answer(operation.undone), Deed.FENCES
            case Admission.CONFIRM:
                yield record, answer(operation.undone), Deed.ANSWERS
            case Admission.WAIT_FOR_ACTION | Admission.ALREADY_UNDOING:
                pass  # A compensation that waits is the same as one that arrives later.
            case Admission.FENCE_UNDO | Admission.FENCE_BOTH as admission:
                before = fenced if admission is Admission.FENCE_BOTH else record
                after = before._replace(undo=UndoState.FENCED)
                yield after, answer(operation.undo_fenced), Deed.FENCES_UNDO
            case Admission.REPEAT_UNDO_FENCE:
                yield record, answer(operation.undo_fenced), Deed.ANSWERS
            case Admission.FENCE_UNDO_IF_IT_FAILS:
                pass  # That is the same as an inquiry that arrives just after the attempt.

    def _may_refuse(self, letter: Letter, records: dict[str, Record]) -> bool:
        """A saga that tries again under new ids would otherwise have no end of states."""

        def family(operation_id: str, operation: str) -> str:
            step = step_of(operation_id)
            return step if step in self._saga.definition.steps else operation

        own = family(letter.operation_id, letter.operation)
        refused = [family(i, r.operation) for i, r in records.items() if r.action == "failed"]
        return refused.count(own) < self._refusals

    def _answer(self, operation: Operation[Any, Any], reply: Reply[Any], action: str) -> int:
        if (letter := self._replies.get((reply.message_type, action))) is None:
            data = json.dumps(offline.example_reply(self._saga, operation, reply, self._saga_id))
            answered = undo_id(action) if reply in operation.undo_replies else action
            letter = Letter(Kind.REPLY, reply.message_type, data, answered, operation.name)
            self._replies[reply.message_type, action] = letter
        is_side_note = reply is operation.pending or reply is operation.undo_failed
        return self._post.side_note(letter) if is_side_note else self._post.bit(letter)

    def _number(self, records: dict[str, Record]) -> int:
        key = frozenset(records.items())
        if key not in self._numbers:
            self._numbers[key] = len(self.books)
            work = answered = 0
            for action, (name, state, *_) in records.items():
                if state is ActionState.UNDER_WAY:
                    work |= self._post.bit(Letter(Kind.WORK, name, "{}", action, name))
                elif state in (ActionState.SUCCEEDED, ActionState.FAILED):
                    answered |= self._post.bit(Letter(Kind.INQUIRY, INQUIRE, "{}", action, name))
            self.books.append(Books(records, work, answered))
        return self._numbers[key]


def _admit(letter: Letter, record: Record) -> Admission:
    if record.operation != letter.operation:
        return Admission.REPORT_MISMATCH
    match letter.kind:
        case Kind.ACTION:
            return admission.admit_action(record.action, same_data=record.data == letter.data)
        case Kind.INQUIRY:
            return admission.admit_inquiry(record.action)
        case Kind.UNDO:
            return admission.admit_undo(record.action, record.undo)
        case Kind.UNDO_INQUIRY:
            return admission.admit_undo_inquiry(record.action, record.undo)
        case _:
            return Admission.RUN
