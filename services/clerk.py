"""Handles a batch of messages and finished jobs inside one transaction."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from ..shared.envelope import Envelope
from ..shared.errors import SagalabError, describe
from ..shared.messages import INQUIRE, OPERATION_REJECTED, Failure, Operation, Reply
from ..shared.process import Process
from ..shared.spans import TraceContext, messaging_attributes, now_us
from . import barrier
from .barrier import ActionState, Admission, UndoState
from .call import Call, Refused
from .participant import Participant
from .replies import Replies
from .store import Changes, OperationRecord, Transaction
from .work import (
    Failed,
    Finished,
    Job,
    Outcome,
    Stopwatch,
    action_id,
    handler_arguments,
    idempotency_key,
)

NEVER_RECEIVED = "never received"
_REJECTION = Reply(OPERATION_REJECTED, Failure)

Work = Envelope | Finished | Failed
AnyOperation = Operation[Any, Any]

log = logging.getLogger("sagalab.participant")


class Clerk:
    """Made for one transaction. Work that raises leaves no trace in it, and is in `errors`."""

    def __init__(
        self,
        participant: Participant,
        process: Process,
        replies: Replies,
        identity: str,
        resource: Any,
    ) -> None:
        self.changes = Changes()
        self.jobs: list[Job] = []
        self.errors: dict[int, Exception] = {}
        self.records: dict[str, OperationRecord] = {}
        self._participant = participant
        self._process = process
        self._replies = replies
        self._identity = identity
        self._resource = resource
        self._tx: Any = None
        self._savepoints = 0

    def handle(self, transaction: Transaction, batch: Sequence[Work]) -> None:
        self._tx = transaction.tx
        self.records = transaction.lock({_id_of(work) for work in batch})
        for index, work in enumerate(batch):
            if isinstance(work, Failed):
                self.changes.spans.append(work.span)
            elif isinstance(work, Finished):
                self._atomically(index, work, self._finish)
            else:
                self._atomically(index, work, self._receive)

    def _atomically(
        self, index: int, work: Any, step: Callable[[Any, OperationRecord], None]
    ) -> None:
        key, changes = _id_of(work), self.changes
        before = self.records.get(key)
        record = replace(before) if before else OperationRecord(key, "", received_us=now_us())
        outgoing, spans, jobs = len(changes.outgoing), len(changes.spans), len(self.jobs)
        try:
            step(work, record)
        except Exception as error:
            self._roll_back(1)
            del changes.outgoing[outgoing:], changes.spans[spans:], self.jobs[jobs:]
            self.errors[index] = error
            self._note_error(work, error)
        else:
            if record.action is not ActionState.UNSEEN and record != before:
                self.records[key] = changes.records[key] = record
        if self._savepoints:
            self._savepoints = 0
            self._tx.execute("RELEASE SAVEPOINT handler_1")

    def _receive(self, message: Envelope, record: OperationRecord) -> None:
        watch = Stopwatch(self._process.tracer, message)
        asked = _under(watch.context, message)
        name = str(message.data.get("command")) if message.type == INQUIRE else message.type
        operation = self._participant.operations.get(name)
        if operation is None:
            result = self._complain(asked, f"{self._participant.name} has no operation {name!r}")
        elif not message.operationid or (name == operation.undo) != bool(message.undoes):
            result = self._complain(asked, "it needs `operationid`, and a compensation `undoes`")
        elif record.name not in ("", operation.name):
            result = self._complain(asked, f"this operation id was used for {record.name}")
        else:
            record.name = operation.name
            result = self._admit(operation, record, asked).name.lower().replace("_", " ")
        if watch.context:
            names = self._process.broker.names
            queue = names.inquiries if message.type == INQUIRE else names.commands
            attributes = messaging_attributes(message, queue(self._participant.name).subject)
            attributes |= {"saga.admission": result, "saga.operation.state": record.action.value}
            if span := watch.stop(f"process {message.type}", attributes):
                self.changes.spans.append(span)

    def _admit(
        self, operation: AnyOperation, record: OperationRecord, asked: Envelope
    ) -> Admission:
        if asked.type == INQUIRE:
            admission = barrier.admit_inquiry(record.action)
        elif asked.undoes:
            admission = barrier.admit_undo(record.action, record.undo)
        else:
            admission = barrier.admit_action(record.action, same_data=record.command == asked.data)

        match admission:
            case Admission.RUN:
                self._begin(operation, record, asked)
            case Admission.REPEAT_OUTCOME:
                self._answer_outcome(operation, record, asked)
            case Admission.SAY_PENDING:
                self._answer(asked, operation.pending)
            case Admission.REPORT_MISMATCH:
                self._complain(asked, "this operation id was used with other data")
            case Admission.FENCE:
                self._fail(record, asked, ActionState.FENCED, NEVER_RECEIVED)
                self._answer_outcome(operation, record, asked, is_news=True)
            case Admission.FENCE_AND_CONFIRM:
                self._fail(record, asked, ActionState.FENCED, NEVER_RECEIVED)
                self._answer(asked, operation.undone)
            case Admission.CONFIRM:
                self._answer(asked, operation.undone)
            case Admission.WAIT_FOR_ACTION:
                record.undo, record.undo_asked = UndoState.WAITING, asked.encode().decode()
            case Admission.ALREADY_UNDOING:
                pass  # The attempt that is under way will answer.
        return admission

    def _begin(self, operation: AnyOperation, record: OperationRecord, asked: Envelope) -> None:
        injector = self._process.injector
        if not asked.undoes:
            record.command = asked.data
            try:
                operation.command.model_validate(asked.data)
            except ValidationError as error:
                return self._conclude(operation, record, asked, Refused(describe(error)))
        if injector.rules and injector.hits(("decline",), asked):
            return self._conclude(
                operation, record, asked, Refused("declined by an injected fault")
            )
        slowed = injector.hits(("slow",), asked) if injector.rules else []
        if not (slowed or self._participant.handlers[asked.type].is_external):
            return self._conclude(operation, record, asked, self._run(operation, record, asked))
        if asked.undoes:
            record.undo, record.undo_asked = UndoState.UNDER_WAY, asked.encode().decode()
        else:
            record.action, record.action_asked = ActionState.UNDER_WAY, asked.encode().decode()
        self.jobs.append(Job(record, asked, slowed))

    def _finish(self, finished: Finished, record: OperationRecord) -> None:
        if finished.span:
            self.changes.spans.append(finished.span)
        state = record.undo if finished.is_undo else record.action
        stored = record.undo_asked if finished.is_undo else record.action_asked
        if state not in (ActionState.UNDER_WAY, UndoState.UNDER_WAY) or stored is None:
            return  # A webhook, or another process, has recorded it first.
        operation, asked = (
            self._participant.operations[record.name],
            Envelope.model_validate_json(stored),
        )
        if finished.span:
            asked.traceparent = TraceContext(*finished.span[1:3]).traceparent
        is_external = self._participant.handlers[asked.type].is_external
        outcome = finished.outcome if is_external else self._run(operation, record, asked)
        self._conclude(operation, record, asked, outcome)
        if record.undo is UndoState.WAITING and record.undo_asked:
            waiting = Envelope.model_validate_json(record.undo_asked)
            record.undo, record.undo_asked = UndoState.NONE, None
            self._admit(operation, record, waiting)

    def _run(self, operation: AnyOperation, record: OperationRecord, asked: Envelope) -> Outcome:
        arguments = handler_arguments(operation, record, is_undo=bool(asked.undoes))
        call = self._call(record, asked)
        outcome: Outcome = self._participant.handlers[asked.type].function(*arguments, call)
        if isinstance(outcome, Refused):
            self._roll_back(self._savepoints)
        else:
            self._publish(asked, call)
        return outcome

    def _conclude(
        self, operation: AnyOperation, record: OperationRecord, asked: Envelope, outcome: Outcome
    ) -> None:
        if asked.undoes and isinstance(outcome, Refused):
            # Not recorded, so the same compensation can be sent again.
            record.undo, record.undo_asked = UndoState.NONE, None
            return self._answer(asked, operation.undo_failed, {"reason": outcome.reason})
        if asked.undoes:
            record.undo, record.undo_asked, record.undone_us = UndoState.DONE, None, now_us()
            return self._answer(asked, operation.undone)
        if isinstance(outcome, Refused):
            self._fail(record, asked, ActionState.FAILED, outcome.reason)
        else:
            result = operation.succeeded.model.model_validate({} if outcome is None else outcome)
            record.action, record.decided_us = ActionState.SUCCEEDED, now_us()
            record.outcome = result.model_dump(mode="json", by_alias=True)
        record.action_asked = None
        self._answer_outcome(operation, record, asked, is_news=True)

    def _fail(
        self, record: OperationRecord, asked: Envelope, state: ActionState, reason: str
    ) -> None:
        record.action, record.outcome, record.decided_us = state, {"reason": reason}, now_us()
        if self._participant.after_failure:
            call = self._call(record, asked)
            self._participant.after_failure(reason, call)
            self._publish(asked, call)

    def _call(self, record: OperationRecord, asked: Envelope) -> Call:
        """From here on users' code may write, so it needs a point to roll back to."""
        self._savepoints += 1
        self._tx.execute(f"SAVEPOINT handler_{self._savepoints}")
        key = idempotency_key(self._identity, record.id, is_undo=bool(asked.undoes))
        return Call(asked.subject, record.id, key, self._tx, self._resource, asked.data)

    def _roll_back(self, savepoint: int) -> None:
        if self._savepoints:
            self._tx.execute(f"ROLLBACK TO SAVEPOINT handler_{savepoint}")

    def _publish(self, cause: Envelope, call: Call) -> None:
        for event, subject in call.events:
            if type(event) not in self._participant.events:
                raise SagalabError(f"{type(event).__name__} is not in the participant's `events`")
            self.changes.outgoing += self._replies.publish(cause, event, subject)

    def _answer_outcome(
        self,
        operation: AnyOperation,
        record: OperationRecord,
        asked: Envelope,
        is_news: bool = False,
    ) -> None:
        reply = operation.succeeded if record.action is ActionState.SUCCEEDED else operation.failed
        self.changes.outgoing += self._replies.answer(
            asked, reply, record.outcome or {}, is_news=is_news
        )

    def _answer(
        self, asked: Envelope, reply: Reply[Any], data: dict[str, Any] | None = None
    ) -> None:
        self.changes.outgoing += self._replies.answer(asked, reply, data or {})

    def _complain(self, asked: Envelope, reason: str) -> str:
        """Nothing ran. That says nothing about the operation, so it is never an outcome."""
        log.warning("%s refused: %s", asked.type, reason, extra={"saga_id": asked.subject})
        self.changes.complaints.append((now_us(), asked.subject, asked.type, reason))
        self._answer(asked, _REJECTION, {"reason": reason})
        return "rejected"

    def _note_error(self, work: Envelope | Finished, error: Exception) -> None:
        about = {}
        if isinstance(work, Envelope):
            attributes = {"error.type": type(error).__name__, "saga.note": describe(error)}
            span = Stopwatch(self._process.tracer, work).stop(f"process {work.type}", attributes)
            self.changes.spans += [span] if span else []
            about = {"saga_id": work.subject, "trace_id": span.trace_id if span else ""}
        log.error("%s will be tried again", _id_of(work), exc_info=error, extra=about)


def _id_of(work: Work) -> str:
    if isinstance(work, Envelope):
        return action_id(work)
    return work.action_id if isinstance(work, Finished) else ""


def _under(context: TraceContext | None, message: Envelope) -> Envelope:
    """The message as the cause of what follows: that hangs from the span that handles it."""
    return message.model_copy(update={"traceparent": context.traceparent}) if context else message
