"""Handles a batch of messages and call results in one transaction. Each item is atomic."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError

from ...shared.errors import describe
from ...shared.jetstream.registry import Registry
from ...shared.process import Process
from ...shared.tracing.spans import (
    TRACE_IS_RANDOM,
    Span,
    TraceContext,
    messaging_attributes,
    now_us,
)
from ...shared.wire.envelope import Envelope, may_be_operation_id
from ...shared.wire.messages import FORGET, INQUIRE, Forget
from ..api.participant import Participant
from .admission import ActionState
from .handlers import Handlers
from .records import Changes, OperationRecord, Transaction
from .replies import Replies
from .results import shortened
from .transitions import Protocol, command_fingerprint
from .work import (
    CallResult,
    Finished,
    PendingCall,
    Stopwatch,
    Turn,
    Undecided,
    action_id,
    inquired_undo,
)

Work = Envelope | CallResult

log = logging.getLogger("sagalab.participant")


class WorkBatch:
    """The work of one transaction. An item that raises is rolled back and listed in `errors`."""

    def __init__(
        self,
        participant: Participant,
        process: Process,
        registry: Registry,
        transaction: Transaction,
        identity: str,
        resource: Any,
        started_us: int,
    ) -> None:
        self.changes = Changes()
        self.calls: list[PendingCall] = []
        self.errors: dict[int, Exception] = {}
        self.records: dict[str, OperationRecord] = {}
        self._made_elsewhere: set[str] = set()
        self._participant = participant
        self._process = process
        self._transaction = transaction
        self._replies = replies = Replies(
            participant.name, process.broker.names, registry, self.changes
        )
        self._handlers = handlers = Handlers(
            participant, replies, self.changes.outgoing, transaction.tx, identity, resource
        )
        self.after_commit = handlers.after_commit
        self._protocol = Protocol(
            participant, process.injector, handlers, replies, self.calls, started_us
        )

    def handle(self, batch: Sequence[Work], refusal: Exception | None = None) -> None:
        """With a `refusal`, the database would not commit this work, so it fails with that."""

        def fail(work: Work, record: OperationRecord) -> None:
            assert refusal
            raise refusal

        forgets = {
            index: self._actions_in(work)
            for index, work in enumerate(batch)
            if isinstance(work, Envelope) and work.type == FORGET
        }
        ids = {_id_of(work) for work in batch}.union(*forgets.values())
        self.records = self._transaction.lock(ids)
        for index, work in enumerate(batch):
            if index in forgets and not refusal:
                self._forget(forgets[index])
            elif refusal:
                self._atomically(index, work, fail)
            elif isinstance(work, Turn | Undecided):
                self._atomically(index, work, self._note_attempt)
            elif isinstance(work, Finished):
                self._atomically(index, work, self._finish)
            else:
                self._atomically(index, work, self._receive)
        self.changes.begun = {pending.record.id for pending in self.calls}
        limited = {record.name for record in self.records.values()} & {*self._participant.limits}
        self._made_elsewhere = {name for name in limited if not self._transaction.may_call(name)}

    def is_to_call(self, action_id: str, *, is_undo: bool) -> bool:
        """Whether the call is under way after this batch, and is one that this process may make."""
        record = self.records.get(action_id)
        is_under_way = record and record.under_way(is_undo=is_undo)
        return bool(record and is_under_way and record.name not in self._made_elsewhere)

    def _atomically(
        self, index: int, work: Any, step: Callable[[Any, OperationRecord], None]
    ) -> None:
        key, changes = _id_of(work), self.changes
        before = self.records.get(key)
        record = before.copy() if before else OperationRecord(key, "", received_us=now_us())
        outgoing, spans, calls = len(changes.outgoing), len(changes.spans), len(self.calls)
        try:
            step(work, record)
            self._handlers.keep()
        except Exception as error:
            if self._transaction.is_ended_by(error):
                raise
            self._handlers.discard()
            del changes.outgoing[outgoing:], changes.spans[spans:], self.calls[calls:]
            self._note_error(work, error)
            if not (isinstance(work, Envelope) and self._answer_failed_undo(work, error)):
                self.errors[index] = error
        else:
            if record.action is not ActionState.UNSEEN and record != before:
                record.drop_data_if_pruned()
                self.records[key] = changes.records[key] = record
                if record.pruned is not None:  # It has outlasted its saga, and made new spans.
                    changes.forgotten.append(key)

    def _actions_in(self, forget: Envelope) -> list[str]:
        try:
            actions = Forget.model_validate(forget.data).operations
        except ValidationError as error:
            self._replies.reject(forget, shortened(describe(error)))
            return []
        return [*filter(may_be_operation_id, actions)]

    def _forget(self, actions: Sequence[str]) -> None:
        self.changes.forgotten += actions
        for action in actions:
            # One that has yet to come, as a notification may, gets a record that is still unseen.
            before = self.records.get(action) or OperationRecord(action, "", received_us=now_us())
            if before.pruned is None:
                record, operation = before.copy(), self._participant.operations.get(before.name)
                record.pruned = command_fingerprint(operation, record.command)
                record.drop_data_if_pruned()
                self.records[action] = self.changes.records[action] = record

    def _receive(self, message: Envelope, record: OperationRecord) -> None:
        watch = Stopwatch(self._process.tracer, message)
        asked, admission = _with_trace_parent(watch.context, message), None
        name = str(message.data.get("command")) if message.type == INQUIRE else message.type
        operation = self._participant.operations.get(name)
        if operation is None:
            self._replies.reject(asked, f"{self._participant.name} has no operation {name!r:.100}")
        elif message.type == INQUIRE and (name == operation.undo) != bool(inquired_undo(message)):
            self._replies.reject(asked, "only an inquiry about a compensation names its `action`")
        elif not message.operationid or (message.type == operation.undo) != bool(message.undoes):
            self._replies.reject(asked, "it needs `operationid`, and only a compensation `undoes`")
        elif record.name not in ("", operation.name):
            self._replies.reject(asked, f"this operation id was used for {record.name}")
        else:
            record.name = operation.name
            admission = self._protocol.admit(operation, record, asked)
        if watch.context:
            result = admission.name.lower().replace("_", " ") if admission else "rejected"
            names = self._process.broker.names
            queue = names.inquiries if message.type == INQUIRE else names.commands
            attributes = messaging_attributes(message, queue(self._participant.name).subject)
            attributes |= {"saga.admission": result, "saga.operation.state": record.action.value}
            self._keep_span(watch.stop(f"process {message.type}", attributes))

    def _finish(self, finished: Finished, record: OperationRecord) -> None:
        span = finished.span
        # If it is no longer under way, a webhook or another process recorded the outcome first.
        if stored := record.under_way(is_undo=finished.is_undo):
            asked = Envelope.model_validate_json(stored)
            if finished.by_webhook:
                watch = Stopwatch(self._process.tracer, asked)
                span = watch.stop(f"webhook {asked.type}", {"saga.operation_id": asked.operationid})
            if span:
                is_random = span.attributes.get(TRACE_IS_RANDOM, False)
                asked.traceparent = TraceContext(
                    span.trace_id, span.span_id, True, is_random
                ).traceparent
            self._protocol.finish(record, asked, finished.outcome)
        self._keep_span(span)

    def _note_attempt(self, attempt: Turn | Undecided, record: OperationRecord) -> None:
        if isinstance(attempt, Undecided):
            self._keep_span(attempt.span)
        if not record.under_way(is_undo=attempt.is_undo):
            return
        if isinstance(attempt, Undecided):
            self._protocol.end_attempt(record, attempt)
        elif self._transaction.may_call(record.name):
            self._protocol.begin_attempt(record, attempt)

    def _answer_failed_undo(self, message: Envelope, error: Exception) -> bool:
        """Answer that a compensation has failed, and return whether the message was one.

        Its saga will send it again. If each copy were also retried here, they would fill the queue.
        """
        operation = self._participant.operations.get(message.type)
        if operation and message.undoes:
            reason = shortened(describe(error))
            self._replies.answer(message, operation.undo_failed, {"reason": reason})
        return bool(operation and message.undoes)

    def _keep_span(self, span: Span | None) -> None:
        if span:
            self.changes.spans.append(span)

    def _note_error(self, work: Work, error: Exception) -> None:
        about = {}
        if isinstance(work, Envelope):
            attributes = {"error.type": type(error).__name__, "saga.note": describe(error)}
            if work.operationid:  # The error may quote the command, so a prune must find the span.
                attributes["saga.operation_id"] = work.operationid
            span = Stopwatch(self._process.tracer, work).stop(f"process {work.type}", attributes)
            self._keep_span(span)
            self.changes.message_problems.append(
                (now_us(), work.subject, work.type, shortened(describe(error)))
            )
            about = {"saga_id": work.subject, "trace_id": span.trace_id if span else ""}
        log.error("%s will be tried again", _id_of(work), exc_info=error, extra=about)


def _id_of(work: Work) -> str:
    return action_id(work) if isinstance(work, Envelope) else work.action_id


def _with_trace_parent(context: TraceContext | None, message: Envelope) -> Envelope:
    """A copy of the message whose trace parent is the span that handles it, so that its replies
    become children of that span.
    """
    return message.model_copy(update={"traceparent": context.traceparent}) if context else message
