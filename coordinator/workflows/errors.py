"""The ways in which a workflow's function can fail."""

from pydantic import BaseModel

from ...shared.errors import SagalabError


class Abort(Exception):
    """Raise it to cancel the workflow. Everything that has succeeded is undone, in reverse."""


class StepRefused(Exception):
    """A step, a child or a claim has definitely failed. If nothing catches it, the saga cancels."""

    def __init__(self, key: str, reason: str, failure: BaseModel | None = None) -> None:
        super().__init__(f"{key} was refused: {reason}" if reason else f"{key} was refused")
        self.key = key
        self.reason = reason
        # The reply, as the operation's `failure` model.
        self.failure = failure


class WorkflowError(SagalabError):
    """A mistake in a workflow's function. It parks the function, and never reaches its code."""


def severity(failure: Exception | None) -> int:
    """Of several failures in `flow.all`, a refusal must not hide an abort, nor either a bug."""
    if failure is None:
        return 0
    return 1 if isinstance(failure, StepRefused) else 2 if isinstance(failure, Abort) else 3
