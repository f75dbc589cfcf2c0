"""A saga as an application sees it, and what its end means for a caller that awaits a result."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...shared.errors import SagalabError
from ...shared.values import Json
from ..core.definition import Handler
from ..core.reading import read_message
from ..core.saga import Saga
from ..steps.progress import Outcome, Undo
from ..steps.protocol import StepProtocol
from ..storage.queries.answers import CurrentSaga
from ..workflows.calls import CallKind
from ..workflows.results import read_result
from ..workflows.workflow import Workflow

T = TypeVar("T")


class SagaCancelled(SagalabError):
    """The saga has ended as cancelled, so it has no result."""

    def __init__(self, id: str, reason: str) -> None:
        super().__init__(id, reason)
        self.id = id
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.id} was cancelled: {self.reason}"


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
    # Its fields, as JSON.
    state: Json | None
    # What a workflow's `run` returned, once the saga has completed.
    result: T | None
    # Why it is cancelling or cancelled.
    reason: str | None
    # Only its status is left: its steps, state, result and reason are no longer known.
    pruned: bool


def view_of(saga: type[Saga], found: CurrentSaga) -> SagaView[Any]:
    state, result, reason = found["state"], None, found["cause"]
    if state and issubclass(saga, Workflow):
        reason = reason and (state.get("reason") or reason)
        if found["status"] == "completed":
            reading = read_result(saga.definition, found["id"], state["returned"])
            result = vars(reading.event)["value"]
    return SagaView(
        id=found["id"],
        status=found["status"],
        ended=found["archived"],
        waiting_for=found["waiting_for"],
        escalated=found["escalated"],
        parked=found["parked"]["error"] if found["parked"] else None,
        steps=_steps(saga, state) if state and issubclass(saga, StepProtocol) else {},
        state=state,
        result=result,
        reason=reason,
        pruned=found["pruned"],
    )


def result_of(ended: SagaView[T]) -> T | None:
    if ended.status == "cancelled":
        raise SagaCancelled(ended.id, ended.reason or "the reason has been pruned")
    if ended.pruned:
        raise SagalabError(
            f"{ended.id} ended as {ended.status} and has been pruned, so its result is not known"
        )
    if ended.status != "completed":
        raise SagalabError(
            f"{ended.id} ended as {ended.status}, which is neither completed nor cancelled; "
            "`wait` returns such a status"
        )
    return ended.result


def _steps(saga: type[Saga], state: Json) -> dict[str, StepView]:
    """A workflow stores no field that has its default value."""
    steps = {}
    for key, progress in state.get("steps", {}).items():
        outcome, result = Outcome(progress.get("outcome", Outcome.UNKNOWN)), progress.get("result")
        call = state.get("calls", {}).get(key, {})
        handler = _handler_of_result(saga, key, call)
        if result is not None and handler and handler.upgrades:
            with suppress(ValueError):  # It is JSON, so one that no model takes is given as it is.
                result = read_message(handler, result).data
        if result and call.get("kind") == CallKind.CHILD:
            result = result["value"]
        steps[key] = StepView(outcome, result, Undo(progress.get("undo", Undo.NOT_DUE)))
    return steps


def _handler_of_result(saga: type[Saga], key: str, call: Json) -> Handler | None:
    """None for a step that this code does not have."""
    definition = saga.definition
    if issubclass(saga, Workflow):
        operation = saga._operations.get(call.get("name", ""))
    else:
        plans = reversed(definition.plans.values())
        operation = next((plan[key].operation for plan in plans if key in plan), None)
    return definition.handler_for(operation.succeeded.message_type) if operation else None
