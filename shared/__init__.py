"""What sagas and participants have in common: messages, contracts and settings."""

from .errors import OutcomeUnknown, SagalabError
from .messages import Event, Failure, Message, Nothing, Operation, SourcedEvent
from .settings import Settings
from .values import Id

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
