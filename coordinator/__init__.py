"""Write sagas, and start them from an application. docs/writing-a-saga.md is the guide."""

from .checkpoints import Checkpoints
from .client import Client
from .context import Command, Context
from .courier import Receipt
from .definition import deadline, on, upgrade
from .instance import Standing, Verdict
from .node import run_coordinator
from .operator import Cancel, Resolve, Retry
from .plan import compensation, step
from .progress import Outcome, Progress, Undo
from .saga import Saga
from .steps import StepSaga

__all__ = [
    "Cancel",
    "Checkpoints",
    "Client",
    "Command",
    "Context",
    "Outcome",
    "Progress",
    "Receipt",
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
    "run_coordinator",
    "step",
    "upgrade",
]
