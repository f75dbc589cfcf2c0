"""Write sagas, and start them from an application. docs/writing-a-saga.md is the guide."""

from .client.checkpoints import Checkpoints
from .client.client import Client
from .client.delivery import Receipt
from .client.outbox import Outbox
from .client.sync import SyncClient
from .client.views import QuestionUnanswered, SagaCancelled, SagaView, StepView
from .core.context import Command, Context
from .core.definition import deadline, on, upgrade
from .core.instance import Standing, Verdict
from .core.operator_messages import Cancel, Resolve, Retry, Terminate
from .core.saga import Saga
from .core.schedule import Schedule
from .node import run_coordinator
from .steps.calls import Outcome, Progress, Undo
from .steps.declarations import compensation, step
from .steps.step_saga import StepSaga
from .workflows.business_keys import Key
from .workflows.errors import Abort, StepRefused
from .workflows.flow import Flow
from .workflows.workflow import Workflow

__all__ = [
    "Abort",
    "Cancel",
    "Checkpoints",
    "Client",
    "Command",
    "Context",
    "Flow",
    "Key",
    "Outbox",
    "Outcome",
    "Progress",
    "QuestionUnanswered",
    "Receipt",
    "Resolve",
    "Retry",
    "Saga",
    "SagaCancelled",
    "SagaView",
    "Schedule",
    "Standing",
    "StepRefused",
    "StepSaga",
    "StepView",
    "SyncClient",
    "Terminate",
    "Undo",
    "Verdict",
    "Workflow",
    "compensation",
    "deadline",
    "on",
    "run_coordinator",
    "step",
    "upgrade",
]
