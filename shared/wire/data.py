"""Users' models as the JSON that is sent and stored."""

from pydantic import BaseModel

from ..values import Json
from .envelope import fingerprint


def to_data(model: BaseModel) -> Json:
    """The `data` of a message."""
    return model.model_dump(mode="json", by_alias=True)


def to_state(model: BaseModel) -> str:
    """A value of the wrong type fails the handler that set it, and not a later one."""
    return model.__pydantic_serializer__.to_json(model, warnings="error", by_alias=True).decode()


def start_fingerprint(event: BaseModel) -> str:
    """Of the validated event, so that a default spelled out is no difference."""
    return fingerprint(event.model_dump(mode="json", exclude_defaults=True))
