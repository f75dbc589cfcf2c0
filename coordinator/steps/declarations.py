"""How a `StepSaga` declares its steps, and the checks that make them a sound plan."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel

from ...shared.errors import DefinitionError, suggest
from ...shared.values import parse_duration
from ...shared.wire.messages import Operation
from ..core.definition import Definition, F, Step, declare, declared
from ..core.operator_messages import SKIPPED_RECORD

C = TypeVar("C", bound=BaseModel)
S = TypeVar("S")

# A step's name ends its operation id, in which `/`, `~` and `@` have meanings.
_NAME = re.compile(r"[A-Za-z0-9._-]{1,64}")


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
    name: str | None = None,
    since: int = 1,
    removed_in: int | None = None,
    timeout: str | timedelta | None = None,
) -> Callable[[Callable[[S], C]], Callable[[S], C]]:
    """Declare a step. The method returns its command, and gives it its `name` by default.

    It is sent once the steps named in `after` have succeeded; steps that do not wait for each
    other run in parallel. A `harmless` step, such as a look-up, leaves nothing to undo.
    `timeout` is how long this step may take, in place of the deadline `timeout`.

    Only sagas that were started under version `since` or later, and before version `removed_in`,
    have the step. In the others, whatever waits for it waits for its own `after` instead.
    """
    if not isinstance(operation, Operation):
        raise DefinitionError(f"@step takes an Operation, not {operation!r}")
    if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise DefinitionError(f"a step cannot be named {name!r}: use 1 to 64 of A-Z a-z 0-9 . _ -")
    if type(since) is not int or since < 1:
        raise DefinitionError(f"a step's `since` must be a version from 1, not {since!r}")
    if removed_in is not None and (type(removed_in) is not int or removed_in <= since):
        raise DefinitionError(
            f"a step's `removed_in` must be a version above {since}, not {removed_in!r}"
        )
    timeout_s = timeout_seconds(timeout, "a step")
    earlier = (after,) if isinstance(after, str) else tuple(after)

    def decorate(method: Callable[[S], C]) -> Callable[[S], C]:
        declaration = Step(
            name or method.__name__,
            operation,
            earlier,
            point_of_no_return,
            harmless,
            method=method.__name__,
            since=since,
            removed_in=removed_in,
            timeout_s=timeout_s,
        )
        return declare(method, declaration, parameters="self")

    return decorate


def timeout_seconds(timeout: str | timedelta | None, owner: str) -> float | None:
    try:
        timeout_s = None if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise DefinitionError(f"{owner}'s timeout: {error}") from None
    if timeout_s == 0:
        raise DefinitionError(f"{owner}'s timeout must be above zero")
    return timeout_s


def compensation(step: str) -> Callable[[F], F]:
    """Declare the method that returns the data of a step's compensation; by default it has none."""

    def decorate(method: F) -> F:
        return declare(method, _UndoData(step, method.__name__), parameters="self")

    return decorate


def declared_plans(saga: type, definition: Definition) -> dict[int, dict[str, Step]]:
    """The steps of version 1, and of each later version in which they change."""
    undo_methods = {item.step: item.method for item in declared(saga, _UndoData)}
    steps: dict[str, Step] = {}
    where = ""
    try:
        for item in declared(saga, Step):
            if (taken := steps.get(item.name)) and taken.method != item.method:
                raise ValueError(f"{taken.method} and {item.method} are both the step {item.name}")
            if (version := item.removed_in or item.since) > definition.version:
                raise ValueError(
                    f"step {item.name} changes in version {version}, "
                    f"so the class needs version={version}"
                )
            steps[item.name] = replace(item, undo_method=undo_methods.get(item.name))
        _check_names(steps, undo_methods)
        versions = {1, *(v for item in steps.values() for v in (item.since, item.removed_in) if v)}
        plans = {}
        for version in sorted(versions):
            where = f", in version {version}" if len(versions) > 1 else ""
            plans[version] = _plan_under(version, steps)
    except ValueError as error:
        raise DefinitionError(f"saga {definition.type}{where}: {error}") from None
    return plans


def _plan_under(version: int, steps: dict[str, Step]) -> dict[str, Step]:
    present = {
        name: item
        for name, item in steps.items()
        if item.since <= version and (item.removed_in is None or version < item.removed_in)
    }
    if not present:
        raise ValueError("it has no @step")

    def after(item: Step) -> tuple[str, ...]:
        names = list(item.after)
        for name in names:  # The list grows by what each absent step would have waited for.
            if name not in present:
                names += [earlier for earlier in steps[name].after if earlier not in names]
        return tuple(name for name in names if name in present)

    before = {name: after(item) for name, item in present.items()}

    def later(name: str) -> frozenset[str]:
        found = [other for other in before if name in before[other]]
        for one in found:  # The list grows by the steps that wait for those.
            found += [other for other in before if one in before[other] and other not in found]
        return frozenset(found)

    planned = {n: replace(item, after=before[n], later=later(n)) for n, item in present.items()}
    _check_order(planned)
    return planned


def _check_names(steps: dict[str, Step], undo_methods: dict[str, str]) -> None:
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
