"""How a `StepSaga` declares its steps, and the checks that make them a sound plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel

from ...shared.errors import DefinitionError, suggest
from ...shared.wire.messages import Operation
from ..core.definition import F, Step, declare, declared
from ..core.operator_messages import SKIPPED_RECORD
from .plan import Plan

C = TypeVar("C", bound=BaseModel)
S = TypeVar("S")


@dataclass(frozen=True)
class _UndoData:
    step: str
    method: str


def step(
    operation: Operation[C, Any],
    *,
    after: str | Sequence[str] = (),
    point_of_no_return: bool = False,
    harmless: bool = False,
) -> Callable[[Callable[[S], C]], Callable[[S], C]]:
    """Declare a step, named after the method, which returns its command.

    It is sent once the steps named in `after` have succeeded; steps that do not wait for each
    other run in parallel. A `harmless` step, such as a look-up, leaves nothing to undo.
    """
    if not isinstance(operation, Operation):
        raise DefinitionError(f"@step takes an Operation, not {operation!r}")
    earlier = (after,) if isinstance(after, str) else tuple(after)

    def decorate(method: Callable[[S], C]) -> Callable[[S], C]:
        declaration = Step(method.__name__, operation, earlier, point_of_no_return, harmless)
        return declare(method, declaration, parameters="self")

    return decorate


def compensation(step: str) -> Callable[[F], F]:
    """Declare the method that returns the data of a step's compensation; by default it has none."""

    def decorate(method: F) -> F:
        return declare(method, _UndoData(step, method.__name__), parameters="self")

    return decorate


def declared_steps(saga: type, saga_type: str) -> dict[str, Step]:
    steps = {item.name: item for item in declared(saga, Step)}
    undo_methods = {item.step: item.method for item in declared(saga, _UndoData)}
    try:
        _check_names(steps, undo_methods)
        later = Plan(steps.values()).later
        planned = {
            name: replace(item, later=frozenset(later(name)), undo_method=undo_methods.get(name))
            for name, item in steps.items()
        }
        _check_order(planned)
    except ValueError as error:
        raise DefinitionError(f"saga {saga_type}: {error}") from None
    return planned


def _check_names(steps: dict[str, Step], undo_methods: dict[str, str]) -> None:
    if not steps:
        raise ValueError("it has no @step")
    for name in steps:
        if name == SKIPPED_RECORD or not name.isascii():
            raise ValueError(f"a step cannot be named {name!r}")
    for name in [*undo_methods, *(name for item in steps.values() for name in item.after)]:
        if name not in steps:
            raise ValueError(f"there is no step {name!r}; {suggest(name, steps)}")


def _check_order(steps: dict[str, Step]) -> None:
    pivots = [item for item in steps.values() if item.point_of_no_return]
    if len(pivots) > 1:
        raise ValueError(f"{pivots[0].name} and {pivots[1].name} are both the point of no return")
    pivot = pivots[0] if pivots else None
    for item in steps.values():
        if item.name in item.later:
            raise ValueError(f"step {item.name} waits for itself")
        if pivot and (item is pivot or item.name in pivot.later):
            continue
        if pivot and pivot.name not in item.later:
            raise ValueError(
                f"step {item.name} must come before or after {pivot.name}, the point of no return"
            )
        if not item.operation.undo and not item.harmless:
            raise ValueError(
                f"step {item.name} cannot be undone: give {item.operation.name} an undo, "
                "or mark the step point_of_no_return or harmless"
            )
