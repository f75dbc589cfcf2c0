"""A message on the wire: CloudEvents 1.0, structured JSON."""

import json
import re
from hashlib import blake2b
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from ..errors import SagalabError
from ..ids import random_hex
from ..values import ID_LENGTH_MAX, ID_PATTERN
from .messages import TYPE_PATTERN

MESSAGE_BYTES_MAX = 256 * 1024

OperationId = Annotated[str, Field(max_length=300, pattern=r"^[!-~]+$")]
MessageId = Annotated[str, Field(max_length=ID_LENGTH_MAX, pattern=r"^[!-~]+$")]

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def new_message_id() -> str:
    return random_hex(20)


def fingerprint(data: dict[str, Any]) -> str:
    """A short hash that is equal for equal data, whatever the order of its keys."""
    return blake2b(_canonical.encode(data).encode(), digest_size=12).hexdigest()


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
    operationid: OperationId | None = Field(
        default=None, description="The operation that is asked for or answered."
    )
    undoes: OperationId | None = Field(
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
    arming: int | None = Field(
        default=None, description="On a deadline: which arming of it has come due."
    )
    traceparent: str | None = Field(
        default=None, max_length=200, pattern=r"^[!-~]*$", description="W3C trace context."
    )
    tracestate: Annotated[str | None, BeforeValidator(_readable_state)] = Field(
        default=None, description="W3C trace state. One that cannot be read is ignored."
    )

    def sent_again(self, **changes: object) -> "Envelope":
        """A new id gets it past the broker's dedupe window, and `original` keeps its identity."""
        ids = {"id": new_message_id(), "original": self.original or self.id}
        return self.model_copy(update=ids | changes)

    def encode(self) -> bytes:
        body = self.__pydantic_serializer__.to_json(self, exclude_none=True)
        if len(body) > MESSAGE_BYTES_MAX:
            raise SagalabError(
                f"{self.type} for {self.subject} is {len(body):,} bytes; "
                f"the limit for a message is {MESSAGE_BYTES_MAX // 1024} KiB"
            )
        return body
