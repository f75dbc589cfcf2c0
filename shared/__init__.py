"""What sagas and participants have in common: messages, contracts and settings."""

from .errors import OutcomeRejected, OutcomeUnknown, SagalabError
from .host import is_simulated, wall_time
from .settings import Settings
from .values import Id
from .wire.messages import Event, Failure, Message, Nothing, Operation, Question, SourcedEvent

__all__ = [
    "Event",
    "Failure",
    "Id",
    "Message",
    "Nothing",
    "Operation",
    "OutcomeRejected",
    "OutcomeUnknown",
    "Question",
    "SagalabError",
    "Settings",
    "SourcedEvent",
    "is_simulated",
    "wall_time",
]
