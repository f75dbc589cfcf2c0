"""A message on the wire: CloudEvents 1.0, structured JSON."""

import json
import re
from base64 import b64decode
from hashlib import blake2b
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import from_json

from ..errors import SagalabError
from ..ids import random_hex
from ..values import ID_LENGTH_MAX, ID_PATTERN, Json
from .messages import TYPE_PATTERN

MESSAGE_BYTES_MAX = 256 * 1024
# For data that the engine will send on, in an envelope whose size is not known yet.
DATA_BYTES_MAX = MESSAGE_BYTES_MAX - 4096
# The `source` of what an application sends with this library.
CLIENT = "client"
_OPERATION_ID_LENGTH_MAX = 300

_OperationId = Annotated[str, Field(max_length=_OPERATION_ID_LENGTH_MAX, pattern=r"^[!-~]+$")]
MessageId = Annotated[str, Field(max_length=ID_LENGTH_MAX, pattern=r"^[!-~]+$")]

_TRACE_PARENT_PATTERN = r"^[!-~]{0,200}$"
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def may_be_operation_id(text: str) -> bool:
    """For one that did not come in an envelope's attribute, before it goes to a database."""
    return len(text) <= _OPERATION_ID_LENGTH_MAX and text.isascii() and text.isprintable()


def new_message_id() -> str:
    return random_hex(20)


def fingerprint(data: dict[str, Any]) -> str:
    """A short hash that is equal for equal data, whatever the order of its keys."""
    return blake2b(_canonical.encode(data).encode(), digest_size=12).hexdigest()


def data_in(event: Json) -> Any:
    """The data of an event as its writer sent it, in any of the forms that such libraries use.

    Raises `ValueError` if it is encoded and cannot be decoded.
    """
    data, encoded = event.get("data"), event.get("data_base64")
    if encoded not in (None, ""):
        if data not in (None, ""):
            raise ValueError("it has both data and data_base64")
        try:
            data = from_json(b64decode(encoded, validate=True))
        except (TypeError, ValueError):
            raise ValueError("data_base64 is not JSON in base64") from None
    elif data and isinstance(data, str):  # The library was given JSON text, and took it for text.
        try:
            data = from_json(data)
        except ValueError:
            raise ValueError("data is text, and not a JSON object") from None
    # Go writes an empty map as null, and PHP writes it as [].
    return {} if data in (None, "", []) else data


def _readable_state(state: object) -> str | None:
    """W3C says to drop a trace state that cannot be passed on, and to keep the message."""
    return state if isinstance(state, str) and re.fullmatch(r"[ -~]{1,512}", state) else None


class Envelope(BaseModel):
    """One sending of a message. CloudEvents allows no underscore in an attribute's name."""

    specversion: Literal["1.0"] = "1.0"
    id: MessageId = Field(description="Names this sending; a deliberate resend has a new one.")
    source: str = Field(min_length=1, max_length=300, description="The sender.")
    type: str = Field(pattern=TYPE_PATTERN, description="The message type.")
    subject: str = Field(max_length=ID_LENGTH_MAX, pattern=ID_PATTERN, description="The saga id.")
    data: dict[str, Any] = Field(default_factory=dict, description="The message's own fields.")
    operationid: _OperationId | None = Field(
        default=None, description="The operation that is asked for or answered."
    )
    undoes: _OperationId | None = Field(
        default=None, description="On a compensation: the operation id of its action."
    )
    causationid: MessageId | None = Field(
        default=None, description="The id of the message that led to this one."
    )
    original: MessageId | None = Field(
        default=None, description="On a message that is sent again: the id of its first sending."
    )
    replyto: str | None = Field(
        default=None,
        max_length=200,
        pattern=r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)+$",
        description="The NATS subject for answers.",
    )
    sentus: int | None = Field(
        default=None,
        description="From one part of a coordinator to another: when, in microseconds since 1970.",
    )
    arming: int | None = Field(
        default=None, description="On a deadline: which arming of it has come due."
    )
    labels: str | None = Field(
        default=None, description="On a start: the saga's labels, as the text of a JSON object."
    )
    traceparent: str | None = Field(
        default=None,
        pattern=_TRACE_PARENT_PATTERN,
        description="W3C trace context. One that cannot be read is ignored.",
    )
    tracestate: Annotated[str | None, BeforeValidator(_readable_state)] = Field(
        default=None, description="W3C trace state. One that cannot be read is ignored."
    )

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> "Envelope":
        """Reads other writers' forms in a second attempt, so that our own stays fast."""
        body = json_data.encode() if isinstance(json_data, str) else json_data
        if b"data_base64" not in body:
            try:
                own: Envelope = cls.__pydantic_validator__.validate_json(body, **options)
                return own
            except ValidationError:
                pass
        read = _FromAnyWriter.__pydantic_validator__.validate_json(body, **options)
        return cls(**dict(read))

    @property
    def first_id(self) -> str:
        """The id with which it was first sent."""
        return self.original or self.id

    def sent_again(self, **changes: object) -> "Envelope":
        """A new id gets it past the broker's dedupe window, and `original` keeps its identity."""
        ids = {"id": new_message_id(), "original": self.first_id}
        return self.model_copy(update=ids | changes)

    def encode(self) -> bytes:
        body = self.__pydantic_serializer__.to_json(self, exclude_none=True)
        if len(body) > MESSAGE_BYTES_MAX:
            raise SagalabError(
                f"{self.type} for {self.subject} is {len(body):,} bytes; "
                f"the limit for a message is {MESSAGE_BYTES_MAX // 1024} KiB"
            )
        return body


class _FromAnyWriter(Envelope, title="Envelope"):
    @model_validator(mode="before")
    @classmethod
    def _in_our_form(cls, event: Any) -> Any:
        """CloudEvents takes null for an absent attribute, and Go writes an unset string as ""."""
        if not isinstance(event, dict):
            return event
        attributes = {name: value for name, value in event.items() if value not in (None, "")}
        attributes.pop("data_base64", None)
        parent = attributes.get("traceparent")
        if not (isinstance(parent, str) and re.fullmatch(_TRACE_PARENT_PATTERN, parent)):
            attributes.pop("traceparent", None)  # W3C says to drop it, and to keep the message.
        return attributes | {"data": data_in(event)}
