"""A saga as an application sees it, and what its end means for a caller that awaits a result."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...shared.errors import SagalabError
from ...shared.values import Json
from ..core.definition import Handler
from ..core.reading import read_message
from ..core.saga import Saga
from ..steps.calls import CallKind, Outcome, Undo
from ..storage.queries.answers import CurrentSaga, ProgressReport
from ..workflows.results import read_result
from ..workflows.workflow import Workflow

T = TypeVar("T")


class SagaCancelled(SagalabError):
    """The saga has ended as cancelled, so it has no result."""

    def __init__(self, id: str, reason: str, kept: Sequence[str] = ()) -> None:
        super().__init__(id, reason, kept)
        self.id = id
        self.reason = reason
        # The steps that it had committed, and that were not undone.
        self.kept = list(kept)

    def __str__(self) -> str:
        kept = f"; it keeps {', '.join(self.kept)}" if self.kept else ""
        return f"{self.id} was cancelled: {self.reason}{kept}"


class QuestionUnanswered(SagalabError):
    """The question can no longer be answered."""

    def __init__(self, id: str, reason: str) -> None:
        super().__init__(id, reason)
        self.id = id
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.id} will not answer: {self.reason}"


@dataclass(frozen=True)
class StepView:
    outcome: Outcome
    # As JSON: the participant's result, or what a child returned.
    result: Any
    undo: Undo


@dataclass(frozen=True)
class SagaView(Generic[T]):
    """From `client.get`."""

    id: str
    status: str
    ended: bool
    waiting_for: list[str]
    escalated: bool
    # The error that it is parked on.
    parked: str | None
    # By key, the steps that it has sent. A plain `Saga` has none.
    steps: dict[str, StepView]
    # The fields of its class, as JSON.
    state: Json | None
    # What a workflow's `run` returned, once the saga has completed.
    result: T | None
    # Why it is cancelling or terminating, or has ended that way.
    reason: str | None
    # From 1. `steps` and `state` are this round's.
    round: int
    # The steps that commits have kept, or that a terminated saga has left standing.
    kept: list[str]
    # Only its status is left: its steps, state, result and reason are no longer known.
    pruned: bool
    labels: dict[str, str]


def view_of(saga: type[Saga], found: CurrentSaga) -> SagaView[Any]:
    result = None
    if found["status"] == "completed" and found["returned"]:
        result = vars(read_result(saga.definition, found["id"], found["returned"]).event)["value"]
    return SagaView(
        id=found["id"],
        status=found["status"],
        ended=found["archived"],
        waiting_for=found["waiting_for"],
        escalated=found["escalated"],
        parked=found["parked"]["error"] if found["parked"] else None,
        steps={key: _step(saga, key, step) for key, step in found["progress"].items()},
        state=found["state"],
        result=result,
        reason=found["cause"],
        round=found["round"],
        kept=found["kept"],
        pruned=found["pruned"],
        labels=found["labels"],
    )


def result_of(ended: SagaView[T]) -> T | None:
    if ended.status == "cancelled":
        raise SagaCancelled(ended.id, ended.reason or "the reason has been pruned", ended.kept)
    if ended.pruned:
        raise SagalabError(
            f"{ended.id} ended as {ended.status} and has been pruned, so its result is not known"
        )
    if ended.status == "terminated":
        stands = ", ".join(ended.kept) or "nothing"
        raise SagalabError(f"{ended.id} was terminated: {ended.reason}; {stands} stands")
    if ended.status != "completed":
        raise SagalabError(
            f"{ended.id} ended as {ended.status}, which is neither completed nor cancelled; "
            "`wait` returns such a status"
        )
    return ended.result


def _step(saga: type[Saga], key: str, step: ProgressReport) -> StepView:
    result, handler = step["result"], _handler_of_result(saga, key, step["command"])
    if result is not None and handler and handler.upgrades:
        with suppress(ValueError):  # It is JSON, so one that no model takes is given as it is.
            result = read_message(handler, result).data
    if result and step["kind"] == CallKind.CHILD:
        result = result["value"]
    return StepView(Outcome(step["outcome"]), result, Undo(step["undo"]))


def _handler_of_result(saga: type[Saga], key: str, command: str) -> Handler | None:
    """None for a step that this code does not have."""
    definition = saga.definition
    if issubclass(saga, Workflow):
        operation = saga._operations.get(command)
    else:
        plans = reversed(definition.plans.values())
        operation = next((plan[key].operation for plan in plans if key in plan), None)
    return definition.handler_for(operation.succeeded.message_type) if operation else None
