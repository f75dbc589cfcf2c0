"""Carries out an admission decision: updates the operation's record, and replies."""

import logging
from typing import Any

from pydantic import ValidationError

from ...shared.errors import SagalabError, describe
from ...shared.faults.injector import Injector
from ...shared.ids import random_hex
from ...shared.tracing.spans import now_us
from ...shared.wire.data import from_data, same_data, start_fingerprint
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import (
    INQUIRE,
    ActionUndone,
    NothingToUndo,
    Operation,
    ResultWithheld,
    StillTrying,
)
from ..api.call import NotNow, Pending, Refused
from ..api.participant import Participant
from . import admission
from .admission import NO_ATTEMPT, ActionState, Admission, UndoState
from .handlers import Handlers
from .records import OperationRecord
from .replies import Replies
from .results import CheckedResult, result_to_record, sendable_reason, why_unsendable
from .work import HandlerResult, PendingCall, Turn, Undecided, inquired_undo

NEVER_RECEIVED = "never received"
NEVER_SENT = "cancelled before the provider took it"
PRUNED = "its saga has been pruned"
PRUNED_BEFORE_UNDO = f"{PRUNED}, and with it what the compensation needs; undo it by hand"
# Why a saga must not go forward on a success, by the state of its compensation.
_MAY_NOT_STAND = {
    UndoState.UNDER_WAY: "it is being undone",
    UndoState.FENCED: "an operator has taken its compensation over",
}

AnyOperation = Operation[Any, Any]

log = logging.getLogger("sagalab.participant")


class Protocol:
    def __init__(
        self,
        participant: Participant,
        injector: Injector,
        handlers: Handlers,
        replies: Replies,
        calls: list[PendingCall],
        started_us: int,
    ) -> None:
        """Calls that are to start after the commit are added to `calls`.

        `started_us` is when this process started.
        """
        self._started_us = started_us
        self._participant = participant
        self._injector = injector
        self._handlers = handlers
        self._replies = replies
        self._calls = calls

    def admit(self, operation: AnyOperation, record: OperationRecord, asked: Envelope) -> Admission:
        if inquired_undo(asked):
            decision = admission.admit_undo_inquiry(
                record.action, record.undo, is_untouched=record.is_untouched
            )
        elif asked.type == INQUIRE and asked.data.get("abandon") is True:
            decision = admission.admit_abandon(record.action, is_untouched=self._can_fence(record))
        elif asked.type == INQUIRE:
            decision = admission.admit_inquiry(record.action)
        elif asked.undoes:
            decision = admission.admit_undo(record.action, record.undo)
        elif record.pruned:
            is_repeat = record.pruned == command_fingerprint(operation, asked.data)
            decision = admission.admit_action(record.action, same_data=is_repeat)
        else:
            is_repeat = record.command is None or same_data(
                operation.command, record.command, asked.data
            )
            decision = admission.admit_action(record.action, same_data=is_repeat)
        is_fence = decision in (Admission.FENCE, Admission.FENCE_AND_CONFIRM)
        if is_fence and self._participant.handlers[operation.name].lookup:
            decision = Admission.LOOK_UP

        match decision:
            case Admission.RUN:
                self._begin(operation, record, asked)
            case Admission.REPEAT_OUTCOME:
                self._answer_outcome(operation, record, asked, is_new=False)
            case Admission.SAY_PENDING:
                self._say_pending(operation, record, asked)
            case Admission.ABANDON:
                record.is_unwanted = True
                self._say_pending(operation, record, asked)
            case Admission.FENCE_CALL:
                self._fence_call(record, asked)
            case Admission.LOOK_UP:
                self._look_up(operation, record, asked)
            case Admission.REPORT_MISMATCH:
                self._replies.reject(asked, "this operation id was used with other data")
            case Admission.FENCE:
                self._fail(record, asked, ActionState.FENCED, NEVER_RECEIVED)
                self._answer_outcome(operation, record, asked, is_new=True)
            case Admission.FENCE_AND_CONFIRM:
                self._fail(record, asked, ActionState.FENCED, NEVER_RECEIVED)
                self._confirm(operation, record, asked)
            case Admission.CONFIRM:
                self._confirm(operation, record, asked)
            case Admission.WAIT_FOR_ACTION:
                record.undo, record.undo_asked = UndoState.WAITING, _stored(asked)
                record.is_unwanted = True
                self._stop_if_untouched(record)
            case Admission.ALREADY_UNDOING:
                if record.last_error:  # Otherwise the attempt that is under way will soon answer.
                    self._say_pending(operation, record, asked)
            case Admission.FENCE_BOTH:
                self._fail(record, asked, ActionState.FENCED, NEVER_RECEIVED)
                self._fence_undo(operation, record, asked)
            case Admission.FENCE_UNDO | Admission.REPEAT_UNDO_FENCE:
                self._fence_undo(operation, record, asked)
            case Admission.FENCE_UNDO_IF_IT_FAILS:
                record.allow_no_further_undo()
        return decision

    def finish(self, record: OperationRecord, asked: Envelope, outcome: HandlerResult) -> None:
        """Record the outcome of a call, and then admit any compensation that was waiting for it."""
        if isinstance(outcome, Pending | NotNow):  # Only a webhook can pass these.
            kind = type(outcome).__name__
            raise SagalabError(f"{kind} is no outcome, so nothing is recorded for {record.id}")
        operation = self._participant.operations[record.name]
        is_look_up = record.command is None and not asked.undoes
        if is_look_up or self._participant.handlers[asked.type].is_external:
            self._conclude(operation, record, asked, outcome)
        else:
            self._conclude(operation, record, asked, self._handlers.run(record, asked))
        self._admit_waiting_undo(operation, record)

    def begin_attempt(self, record: OperationRecord, turn: Turn) -> None:
        if not (record.is_unwanted and record.is_untouched):  # That one will only look it up.
            record.open_attempt = admission.after_beginning(record.open_attempt, turn.attempt)

    def end_attempt(self, record: OperationRecord, attempt: Undecided) -> None:
        """Record its error too, since any process may be asked about the call."""
        record.last_error = attempt.error and attempt.error.replace("\0", "")
        if attempt.idle_attempt:
            record.open_attempt = admission.after_not_now(record.open_attempt, attempt.idle_attempt)
            self._stop_if_untouched(record)

    def _can_fence(self, record: OperationRecord) -> bool:
        """A record that is older than this process may be from a backup, and miss an attempt."""
        needs_look_up = self._participant.handlers[record.name].lookup is not None
        return record.is_untouched and not (needs_look_up and record.received_us < self._started_us)

    def _stop_if_untouched(self, record: OperationRecord) -> None:
        """Fence a call that is no longer wanted, if it has done nothing."""
        if record.action_asked and record.is_unwanted and self._can_fence(record):
            self._fence_call(record, Envelope.model_validate_json(record.action_asked))
        elif record.undo_asked and record.is_last_undo and record.is_untouched:
            asked = Envelope.model_validate_json(record.undo_asked)
            self._fence_undo(self._participant.operations[record.name], record, asked)

    def _fence_call(self, record: OperationRecord, asked: Envelope) -> None:
        operation = self._participant.operations[record.name]
        self._fail(record, asked, ActionState.FENCED, NEVER_SENT)
        record.action_asked = None
        self._answer_outcome(operation, record, asked, is_new=True)
        self._admit_waiting_undo(operation, record)

    def _say_pending(
        self, operation: AnyOperation, record: OperationRecord, asked: Envelope
    ) -> None:
        data = StillTrying(error=record.last_error).model_dump() if record.last_error else {}
        self._replies.answer(asked, operation.pending, data)

    def _admit_waiting_undo(self, operation: AnyOperation, record: OperationRecord) -> None:
        if record.undo is UndoState.WAITING and record.undo_asked:
            waiting = Envelope.model_validate_json(record.undo_asked)
            record.undo, record.undo_asked = UndoState.NONE, None
            self.admit(operation, record, waiting)

    def _begin(self, operation: AnyOperation, record: OperationRecord, asked: Envelope) -> None:
        injector = self._injector
        if asked.undoes and record.has_lost_data:
            return self._conclude(operation, record, asked, Refused(PRUNED_BEFORE_UNDO))
        if not asked.undoes:
            record.command = asked.data
            try:
                from_data(operation.command, asked.data)
            except ValidationError as error:
                return self._conclude(operation, record, asked, Refused(describe(error)))
        if injector.rules and injector.hits(("decline",), asked):
            declined = Refused("declined by an injected fault")
            return self._conclude(operation, record, asked, declined)
        slowed = injector.hits(("slow",), asked) if injector.rules else []
        if not (slowed or self._participant.handlers[asked.type].is_external):
            return self._conclude(operation, record, asked, self._handlers.run(record, asked))
        if asked.undoes:
            record.undo, record.undo_asked = UndoState.UNDER_WAY, _stored(asked)
        else:
            record.action, record.action_asked = ActionState.UNDER_WAY, _stored(asked)
        # A call that need not wait for its turn begins with this commit.
        attempt = None if operation.name in self._participant.limits else random_hex(12)
        record.open_attempt = attempt or NO_ATTEMPT
        record.is_unwanted, record.last_error = False, None
        self._calls.append(PendingCall(record, asked, slowed, attempt))

    def _look_up(self, operation: AnyOperation, record: OperationRecord, asked: Envelope) -> None:
        """Ask the provider about an action that this store may have forgotten.

        The action counts as under way meanwhile, so its command can no longer run.
        """
        action = asked.model_copy(
            update={"type": operation.name, "operationid": record.id, "undoes": None, "data": {}}
        )
        if asked.undoes:
            record.undo, record.undo_asked = UndoState.WAITING, _stored(asked)
            action.replyto = None
        record.action, record.action_asked = ActionState.UNDER_WAY, _stored(action)
        self._calls.append(PendingCall(record, action))

    def _conclude(
        self,
        operation: AnyOperation,
        record: OperationRecord,
        asked: Envelope,
        outcome: HandlerResult | CheckedResult,
    ) -> None:
        if asked.undoes and isinstance(outcome, Refused):
            if record.is_last_undo:
                return self._fence_undo(operation, record, asked)
            # Not recorded, so the same compensation can be sent again.
            record.undo, record.undo_asked = UndoState.NONE, None
            reason = sendable_reason(outcome)
            return self._replies.answer(asked, operation.undo_failed, {"reason": reason})
        if asked.undoes:
            record.undo, record.undo_asked, record.undone_us = UndoState.DONE, None, now_us()
            return self._confirm(operation, record, asked)
        has_command = record.command is not None
        if isinstance(outcome, Refused):
            was_stopped = record.is_unwanted and record.is_untouched
            state = ActionState.FAILED if has_command and not was_stopped else ActionState.FENCED
            self._fail(record, asked, state, sendable_reason(outcome))
        else:
            record.action, record.decided_us = ActionState.SUCCEEDED, now_us()
            record.outcome = result_to_record(operation, outcome)
        record.action_asked = None
        if has_command or asked.replyto:  # A look-up for a compensation answers only that.
            self._answer_outcome(operation, record, asked, is_new=True)

    def _confirm(self, operation: AnyOperation, record: OperationRecord, asked: Envelope) -> None:
        has_undone = record.action is ActionState.SUCCEEDED
        data = {} if has_undone else NothingToUndo().model_dump()
        self._replies.answer(asked, operation.undone, data)

    def _fence_undo(
        self, operation: AnyOperation, record: OperationRecord, asked: Envelope
    ) -> None:
        record.undo, record.undo_asked, record.undone_us = UndoState.FENCED, None, None
        self._replies.answer(asked, operation.undo_fenced, {})

    def _fail(
        self, record: OperationRecord, asked: Envelope, state: ActionState, reason: str
    ) -> None:
        record.action, record.outcome, record.decided_us = state, {"reason": reason}, now_us()
        self._handlers.after_failure(reason, record, asked)

    def _answer_outcome(
        self, operation: AnyOperation, record: OperationRecord, asked: Envelope, *, is_new: bool
    ) -> None:
        data = {"reason": PRUNED} if record.has_lost_data else record.outcome or {}
        if record.action is not ActionState.SUCCEEDED:
            self._replies.answer(asked, operation.failed, data, is_new=is_new)
        elif record.undo is UndoState.DONE:
            undone = ActionUndone(reason=f"{operation.name} succeeded, and has been undone")
            self._replies.answer(asked, operation.pending, undone.model_dump())
        elif not is_new and (doubt := _MAY_NOT_STAND.get(record.undo)):
            doubtful = ResultWithheld(reason=f"{operation.name} succeeded, but {doubt}")
            self._replies.answer(asked, operation.pending, doubtful.model_dump())
        elif obstacle := PRUNED if record.has_lost_data else why_unsendable(operation, data, asked):
            # A success with other data would be an invented result, and a failure would be untrue.
            reason = f"{operation.name} succeeded, but its result cannot be sent: {obstacle}"
            if is_new:
                log.error("%s", reason, extra={"saga_id": asked.subject})
            withheld = ResultWithheld(reason=reason).model_dump()
            self._replies.answer(asked, operation.pending, withheld)
        else:
            self._replies.answer(asked, operation.succeeded, data, is_new=is_new)


def command_fingerprint(operation: AnyOperation | None, data: dict[str, Any] | None) -> str:
    """Empty if there is no valid command. Whatever comes under its id then counts as a repeat."""
    try:
        return start_fingerprint(from_data(operation.command, data)) if operation and data else ""
    except Exception:  # The model's validators are the user's.
        return ""


def _stored(asked: Envelope) -> str:
    return asked.model_dump_json(exclude_none=True)
