"""What sagas and participants have in common: messages, contracts and settings."""

from .errors import OutcomeUnknown, SagalabError
from .settings import Settings
from .values import Id
from .wire.messages import Event, Failure, Message, Nothing, Operation, SourcedEvent

__all__ = [
    "Event",
    "Failure",
    "Id",
    "Message",
    "Nothing",
    "Operation",
    "OutcomeUnknown",
    "SagalabError",
    "Settings",
    "SourcedEvent",
]
