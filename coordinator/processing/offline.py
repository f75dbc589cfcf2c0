"""Runs the coordinator's own batch code without a broker, and builds example messages for it."""

from typing import Any

from pydantic import BaseModel, ValidationError

from ...shared.errors import SagalabError, explain
from ...shared.wire.data import to_data
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import Message, Operation, Reply
from ..core.definition import Handler
from ..core.records import Entry, LoadedSagas, Record
from ..core.saga import Saga
from .batch import Batch, decode

# Virtual time starts at 2030-01-01 00:00 UTC.
EPOCH_US = 1_893_456_000_000_000
SAGA_ID = "s-1"


def handle(
    saga: type[Saga], known: LoadedSagas, message: Envelope, time_us: int = EPOCH_US
) -> list[Entry]:
    """Handle one message. Return its history entry, then those of any orphans that it releases."""
    item = decode(saga.definition, Record(1, time_us, message.encode()))
    batch = Batch(saga, [item], known, skips=frozenset())
    batch.run()
    return batch.done[0]


def envelope(kind: str, saga_id: str, data: dict[str, Any], **attributes: Any) -> Envelope:
    return Envelope(id="1", source="offline", type=kind, subject=saga_id, data=data, **attributes)


def dump(model: BaseModel) -> dict[str, Any]:
    return to_data(model)


def example_id(saga: type[Saga]) -> str:
    """The saga id that the saga's examples name, or a default if they name none."""
    for example in (saga.example, *saga.example_events):
        handler = saga.definition.handlers.get(getattr(example, "message_type", ""))
        if handler and handler.by:
            return str(getattr(example, handler.by))
    return SAGA_ID


def example_message(saga: type[Saga], handler: Handler, saga_id: str) -> Message:
    """The declared example of a message, or else its defaults, addressed to `saga_id`."""
    declared = [e for e in (saga.example, *saga.example_events) if isinstance(e, handler.model)]
    fields = dict(declared[0]) if declared else {}
    if handler.by and str(fields.get(handler.by)) != saga_id:
        fields[handler.by] = saga_id
    try:
        message = handler.model.model_validate(fields, by_name=True)
    except ValidationError as error:
        where = "`example`" if handler.starts else "`example_events`"
        raise SagalabError(
            f"{saga.__name__} needs a {handler.model.__name__} in its {where}: {explain(error)}"
        ) from None
    assert isinstance(message, Message), "replies have their examples in their operations"
    return message


def example_reply(
    saga: type[Saga], operation: Operation[Any, Any], reply: Reply[Any], saga_id: str
) -> dict[str, Any]:
    data = operation.example_result_data() if reply is operation.succeeded else {}
    if reply is not operation.succeeded and "reason" in reply.model.model_fields:
        data["reason"] = "refused"
    if (handler := saga.definition.handlers.get(reply.message_type)) and handler.by:
        data[handler.by] = saga_id
    try:
        return dump(reply.model.model_validate(data))
    except ValidationError as error:
        raise SagalabError(
            f"the operation {operation.name} needs an `example_result`: {explain(error)}"
        ) from None
