"""Checks what an application wants to send, and makes the envelope. It needs no broker."""

from typing import NamedTuple

from opentelemetry import trace
from pydantic import BaseModel

from ...shared.errors import SagalabError, parsed
from ...shared.ids import random_uuid
from ...shared.tracing.spans import TraceContext
from ...shared.values import check_id
from ...shared.wire.data import to_data
from ...shared.wire.envelope import CLIENT, Envelope, fingerprint, new_message_id
from ...shared.wire.labels import Labels, write_labels
from ...shared.wire.messages import START, Message, operation_id
from ...shared.wire.subjects import Names
from ..core.saga import Saga
from ..workflows.business_keys import Key, Received
from .delivery import PendingSend


class Addressed(NamedTuple):
    saga_type: str
    message: Envelope
    # The participant through which a start goes.
    through: str | None = None

    def pending(self, names: Names) -> PendingSend:
        queue = names.commands(self.through).subject if self.through else None
        return PendingSend(self.saga_type, self.message, queue)


def address_start(
    saga: type[Saga], event: Message, saga_id: str | None, labels: Labels | None = None
) -> Addressed:
    saga_id = _id_in(saga, event, saga_id)
    definition = saga.definition
    handler = definition.handlers.get(event.message_type)
    if handler is None or not handler.starts:
        starters = " or ".join(starter.message_type for starter in definition.starters)
        raise SagalabError(f"{definition.type} starts with {starters}, not {event.message_type}")
    saga_id = random_uuid() if saga_id is None else saga_id
    through = definition.started_through
    start = envelope_of(through.name if through else event.message_type, saga_id, event)
    if labels is not None:
        start.labels = parsed("", write_labels, labels)
    if not through:
        return Addressed(definition.type, start)
    # The starting event is this command's outcome, so resending the command recovers a lost event.
    start.operationid = operation_id(definition.type, saga_id, START)
    return Addressed(definition.type, start, through.participant)


def address_message(
    saga: type[Saga] | str, id: str | Key, message: Message, message_id: str | None
) -> Addressed:
    if isinstance(id, Key):
        check_key_takes(saga, message)
    elif not isinstance(saga, str):
        _id_in(saga, message, id)
    envelope = envelope_of(message.message_type, id.id if isinstance(id, Key) else id, message)
    if message_id is not None:
        envelope = _identified(envelope, message_id)
    return Addressed(type_of(saga), envelope)


def identity_of(saga: type[Saga] | str, id: str | Key, message: Message, message_id: str) -> str:
    """The name under which a workflow stores the message and, for a question, its answer."""
    _, envelope, *_ = address_message(saga, id, message, message_id)
    return Received.of(envelope).identity


def _identified(message: Envelope, message_id: str) -> Envelope:
    """The message under an id that is the same each time that the caller gives this one."""
    if not (isinstance(message_id, str) and message_id):
        raise SagalabError(f"a message id is some text, not {message_id!r}")
    # The broker knows ids by log, so the same id for another saga must give another id.
    wire_id = fingerprint({"to": message.subject, "message_id": message_id})
    return message.model_copy(update={"id": wire_id})


def _id_in(saga: type[Saga], message: Message, given: str | None) -> str | None:
    """The saga id in the message, if its handler takes the id from a field. Otherwise `given`."""
    if not (hasattr(saga, "definition") and isinstance(message, Message)):
        raise SagalabError(
            f"give a saga class and one of its messages, not {saga!r} and {message!r}"
        )
    handler = saga.definition.handlers.get(message.message_type)
    if not (handler and handler.by):
        return given
    named = str(getattr(message, handler.by))
    if given not in (None, named):
        raise SagalabError(f"the id {given!r} is not the message's {handler.by}, {named!r}")
    return named


def check_key_takes(saga: type[Saga] | str, message: Message) -> None:
    if isinstance(saga, str):
        raise SagalabError(f"to send to a business key, give the workflow's class, not {saga!r}")
    _id_in(saga, message, None)
    definition = saga.definition
    if not definition.is_workflow:
        raise SagalabError(f"{definition.type} is not a workflow, so it has no business keys")
    if message.message_type not in definition.receives:
        raise SagalabError(
            f"a business key takes only what {definition.type} `receives` "
            f"({', '.join(sorted(definition.receives)) or 'nothing'}), not {message.message_type}"
        )


def check_saga(saga: object, saga_id: str) -> None:
    if not hasattr(saga, "definition"):
        raise SagalabError(f"give a saga class, not {saga!r}")
    parsed("", check_id, saga_id)


def type_of(saga: type[Saga] | str) -> str:
    return saga if isinstance(saga, str) else saga.definition.type


def envelope_of(kind: str, saga_id: str, data: BaseModel) -> Envelope:
    parsed("", check_id, saga_id)
    caller, traceparent = trace.get_current_span().get_span_context(), None
    if caller.is_valid:
        ids = f"{caller.trace_id:032x}", f"{caller.span_id:016x}"
        traceparent = TraceContext(
            *ids, caller.trace_flags.sampled, caller.trace_flags.random_trace_id
        ).traceparent
    return Envelope(
        id=new_message_id(),
        source=CLIENT,
        type=kind,
        subject=saga_id,
        data=to_data(data),
        traceparent=traceparent,
        tracestate=caller.trace_state.to_header(),
    )
