"""The items that a participant's batch handles besides messages, and the spans that time them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...shared.faults.injector import Hit
from ...shared.ids import random_hex
from ...shared.tracing.spans import (
    Span,
    TraceContext,
    now_us,
    parse_traceparent,
    step_attributes,
)
from ...shared.tracing.tracer import Tracer
from ...shared.wire.data import from_data
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import Operation, action_of_undo_inquiry, asks_for_start, undo_id
from ..api.call import Refused
from .records import OperationRecord
from .results import recorded_result
from .unknown_command import UnknownCommand

HandlerResult = BaseModel | Refused | None


def action_id(message: Envelope) -> str:
    return message.undoes or inquired_undo(message) or message.operationid or ""


def inquired_undo(message: Envelope) -> str | None:
    """The action's id, if the message is an inquiry about a compensation."""
    return action_of_undo_inquiry(message.type, message.operationid, message.data)


def idempotency_key(identity: str, action: str, *, is_undo: bool) -> str:
    return f"{identity}:{undo_id(action) if is_undo else action}"


def handler_arguments(
    operation: Operation[Any, Any], record: OperationRecord, *, is_undo: bool
) -> list[object]:
    """The command and, for a compensation, its result, as they were recorded."""
    is_known = record.command is not None
    command = from_data(operation.command, record.command) if is_known else UnknownCommand()
    return [command, recorded_result(operation, record.outcome or {})] if is_undo else [command]


@dataclass(slots=True)
class PendingCall:
    """A handler call that is recorded as under way, and continues outside any transaction.

    It is a call to a provider, or a transactional handler that a `slow` fault delays.
    """

    record: OperationRecord
    asked: Envelope
    slowed: Sequence[Hit] = ()
    # The id of the attempt that is recorded as begun. None while the call waits for its turn.
    attempt: str | None = None
    # The record is older than this process, so it may be from a backup, and miss an attempt.
    may_be_restored: bool = False

    @classmethod
    def resumed(cls, record: OperationRecord, *, started_us: int) -> "PendingCall":
        """The call that a record has under way. `started_us` is when this process started."""
        asked = Envelope.model_validate_json(record.action_asked or record.undo_asked or "")
        return cls(record, asked, may_be_restored=record.received_us < started_us)

    @property
    def is_undo(self) -> bool:
        return self.asked.undoes is not None

    @property
    def key(self) -> tuple[str, bool]:
        return self.record.id, self.is_undo


class Finished(NamedTuple):
    """The outcome of a pending call, from the call itself or from a webhook."""

    action_id: str
    is_undo: bool
    # This is unused for a delayed transactional handler, which has yet to run.
    outcome: HandlerResult = None
    span: Span | None = None
    by_webhook: bool = False


class Undecided(NamedTuple):
    """An attempt at a call that left its outcome unknown."""

    action_id: str
    is_undo: bool
    span: Span | None
    # None if the provider has answered, but has not decided.
    error: str | None = None
    # The attempt's id, if it has certainly done nothing.
    idle_attempt: str | None = None


class Turn(NamedTuple):
    """An attempt at a call that begins as soon as this is committed."""

    action_id: str
    is_undo: bool
    attempt: str


CallResult = Finished | Undecided | Turn


class Stopwatch:
    """A span that has begun, as a child of a message's context."""

    def __init__(self, tracer: Tracer, cause: Envelope) -> None:
        self._tracer = tracer
        self._cause = cause
        self._start_us = now_us()
        self.context: TraceContext | None = None
        if tracer.enabled:
            self._parent = parent = parse_traceparent(cause.traceparent, cause.tracestate)
            trace_id = parent.trace_id if parent else random_hex(32)
            # Only a start begins a trace. Any other message without a context is not traced.
            is_first = asks_for_start(cause.operationid)
            if parent.sampled if parent else is_first and tracer.samples(trace_id, None):
                self.context = (parent or TraceContext(trace_id, ""))._replace(
                    span_id=random_hex(16)
                )

    def stop(self, name: str, attributes: dict[str, Any]) -> Span | None:
        if not self.context:
            return None
        attributes |= self.context.attributes() | step_attributes(self._cause)
        parent_id = self._parent.span_id if self._parent else None
        place = (self._cause.subject, self.context.trace_id, self.context.span_id, parent_id)
        return Span(*place, self._tracer.service, name, self._start_us, now_us(), attributes)
