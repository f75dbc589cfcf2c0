"""What a test can let happen to a saga, beside sending it a message."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from ...shared.values import parse_duration
from ...shared.wire.data import to_data
from ...shared.wire.messages import Message, Reply
from ..workflows.business_keys import Key


@dataclass(frozen=True)
class Wait:
    seconds: float


@dataclass(frozen=True)
class Answer:
    kind: Reply[Any] | str
    data: dict[str, Any] | None = None
    step: str | None = None


@dataclass(frozen=True)
class Again:
    message: Message | None


@dataclass(frozen=True)
class ToKey:
    key: Key
    message: Message


Happening = Message | Reply[Any] | Answer | Wait | Again | ToKey | str


def wait(duration: str | timedelta) -> Wait:
    """Let virtual time pass. Each deadline that comes due meanwhile fires, in order."""
    return Wait(parse_duration(duration))


def reply(
    kind: Reply[Any] | str, data: BaseModel | None = None, *, step: str | None = None
) -> Answer:
    """A reply with data of your own, or to one `step`.

    That is "leg", or "leg~1" for one attempt, or "ship/label" for a step of the child "ship".
    """
    return Answer(kind, None if data is None else to_data(data), step)


def again(message: Message | None = None) -> Again:
    """Repeat the latest message, or the latest one equal to `message`, as a client's resend does.

    Without this, each message that a test gives is a new one, even if it equals an earlier one.
    """
    return Again(message)


def to(key: Key, message: Message) -> ToKey:
    """Send a message to whichever workflow claims this business key, now or later."""
    return ToKey(key, message)
