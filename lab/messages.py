"""Makes a saga's messages from the data in a command, a form or a scenario."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from ..coordinator import Key, Saga
from ..coordinator.client.addressing import check_key_takes
from ..coordinator.core.definition import Handler
from ..shared import Message
from ..shared.errors import SagalabError, explain, suggest
from ..shared.wire.aliases import with_field


def starting_event(
    saga: type[Saga], data: dict[str, Any], saga_id: str, message_type: str | None = None
) -> tuple[Message, str]:
    """The starting message that `data` fits, and the saga's id.

    The id comes from the message if it has one, and is otherwise `saga_id`. `message_type`
    chooses among several starting messages.
    """
    complaints = []
    chosen = [one for one in saga.definition.starters if one.message_type == message_type]
    for handler in chosen or saga.definition.starters:
        fields = with_field(handler.model, data, handler.by, saga_id) if handler.by else data
        try:
            event = handler.model.model_validate_json(to_json(fields), extra="forbid")
        except ValidationError as error:
            complaints.append(f"{handler.message_type}: {explain(error)}")
        else:
            assert isinstance(event, Message), "a reply cannot start a saga"
            return event, str(getattr(event, handler.by)) if handler.by else saga_id
    raise SagalabError(f"the data does not fit {'; nor '.join(complaints)}")


def sendable(saga: type[Saga]) -> dict[str, Handler]:
    """By type, the messages that can be sent to a running saga: neither replies nor its start."""
    return {
        message_type: handler
        for message_type, handler in saga.definition.handlers.items()
        if not handler.is_reply and (handler.repeats or not handler.starts)
    }


def message_for(
    saga: type[Saga], recipient: str | Key, message_type: str, data: dict[str, Any]
) -> Message:
    """The message of that type, if the saga takes it and `data` fits it."""
    definition, handlers = saga.definition, sendable(saga)
    if (handler := handlers.get(message_type)) is None:
        if message_type in (starter.message_type for starter in definition.starters):
            raise SagalabError(
                f"{message_type} starts a {definition.type}: use `sagalab start` or [[start]]"
            )
        hint = suggest(message_type, handlers)
        raise SagalabError(f"{definition.type} takes no message {message_type!r}; {hint}")
    by = handler.by if isinstance(recipient, str) else None
    try:
        fields = to_json(with_field(handler.model, data, by, recipient) if by else data)
        message = handler.model.model_validate_json(fields, extra="forbid")
    except ValidationError as error:
        raise SagalabError(f"the data does not fit {message_type}: {explain(error)}") from None
    assert isinstance(message, Message), "only a reply has another model"
    if isinstance(recipient, Key):
        check_key_takes(saga, message)
    elif by and (named := str(getattr(message, by))) != recipient:
        raise SagalabError(f"the id {recipient!r} is not the message's {by}, {named!r}")
    return message


def without_nulls(data: Any) -> Any:
    """Leave out the values that are None, because TOML has no null."""
    if isinstance(data, list):
        return [without_nulls(item) for item in data if item is not None]
    if not isinstance(data, dict):
        return data
    return {key: without_nulls(value) for key, value in data.items() if value is not None}
