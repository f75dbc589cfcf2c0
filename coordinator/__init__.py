"""Write sagas, and start them from an application. docs/writing-a-saga.md is the guide."""

from .context import Command, Context
from .definition import deadline, on, upgrade
from .instance import Standing, Verdict
from .operator import Cancel, Resolve, Retry
from .plan import compensation, step
from .progress import Outcome, Progress, Undo
from .saga import Saga
from .steps import StepSaga

__all__ = [
    "Cancel",
    "Command",
    "Context",
    "Outcome",
    "Progress",
    "Resolve",
    "Retry",
    "Saga",
    "Standing",
    "StepSaga",
    "Undo",
    "Verdict",
    "compensation",
    "deadline",
    "on",
    "step",
    "upgrade",
]
