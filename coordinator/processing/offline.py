"""Runs the coordinator's own batch code without a broker, and builds example messages for it."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from ...shared.errors import SagalabError, explain
from ...shared.wire.data import from_data, to_data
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


def declared_examples(saga: type[Saga]) -> list[Any]:
    """All of `example` and `example_events`. Each of them holds one message or a sequence."""
    examples: list[Any] = []
    for name in ("example", "example_events"):
        declared = getattr(saga, name)
        if isinstance(declared, BaseModel):
            examples.append(declared)
        elif isinstance(declared, Sequence) and not isinstance(declared, str):
            examples += declared
        elif declared is not None:
            raise SagalabError(
                f"`{name}` of {saga.__name__} must be a message or a list of them, not {declared!r}"
            )
    return examples


def handler_of_example(saga: type[Saga], example: object) -> Handler | None:
    """The handler of the example's own type, or else that of its nearest base class."""
    by_model = {handler.model: handler for handler in saga.definition.handlers.values()}
    classes = (model for model in type(example).__mro__ if issubclass(model, Message))
    return next((by_model[model] for model in classes if model in by_model), None)


def example_id(saga: type[Saga]) -> str:
    """The saga id that the saga's examples name, or a default if they name none."""
    for example in declared_examples(saga):
        handler = handler_of_example(saga, example)
        if handler and handler.by:
            return str(getattr(example, handler.by))
    return SAGA_ID


def example_messages(saga: type[Saga], handler: Handler, saga_id: str) -> list[Message]:
    """Every declared example of a message, or else its defaults, addressed to `saga_id`."""
    messages = []
    for data in _declared_data(saga, handler) or [{}]:
        if handler.id_key and str(data.get(handler.id_key)) != saga_id:
            data[handler.id_key] = saga_id
        try:
            message = from_data(handler.model, data)
        except ValidationError as error:
            where = "`example`" if handler.starts else "`example_events`"
            raise SagalabError(
                f"{saga.__name__} needs a {handler.model.__name__} in its {where}: {explain(error)}"
            ) from None
        assert isinstance(message, Message), "replies have their examples in their operations"
        messages.append(message)
    return messages


def example_replies(
    saga: type[Saga], operation: Operation[Any, Any], reply: Reply[Any], saga_id: str
) -> list[dict[str, Any]]:
    """The data of every example of a reply, without repeats.

    A reply that is a domain event may also have examples among the saga's `example_events`.
    """
    handler = saga.definition.handlers.get(reply.message_type)
    in_saga = [
        e for e in declared_examples(saga) if handler and handler_of_example(saga, e) is handler
    ]
    if reply is operation.succeeded:
        examples = [to_data(e) for e in (*operation.example_results, *in_saga)] or [{}]
    else:
        # A participant that fences a command gives only a reason, whatever the examples are.
        examples = [{"reason": "refused"} if "reason" in reply.model.model_fields else {}]
        if reply is operation.failed:
            examples += [to_data(e) for e in (*operation.example_failures, *in_saga)]
    replies: list[dict[str, Any]] = []
    for data in examples:
        if handler and handler.id_key:
            data[handler.id_key] = saga_id
        try:
            data = to_data(from_data(reply.model, data))
        except ValidationError as error:
            raise SagalabError(
                f"the operation {operation.name} needs an `example_result`: {explain(error)}"
            ) from None
        if data not in replies:
            replies.append(data)
    return replies


def _declared_data(saga: type[Saga], handler: Handler) -> list[dict[str, Any]]:
    return [to_data(e) for e in declared_examples(saga) if handler_of_example(saga, e) is handler]
