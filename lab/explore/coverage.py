"""Finds the parts of a saga that a finished search never reached.

A search is exhaustive only over the examples that it was given. A branch that depends on other
data is never taken, and the report has to say so.
"""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from ...coordinator import Saga, StepSaga
from ...coordinator.core.definition import Step
from .model import Model
from .network import Kind


def unreached_declarations(model: Model) -> dict[str, str]:
    """The operations that were never sent, and the saga's own deadlines that never fired."""
    saga = model.saga.saga
    seen = {(trigger.kind, trigger.type) for trigger in model.network.triggers.values()}
    removed = {step.operation.name for step in _removed_steps(saga)}
    removed -= {step.operation.name for step in saga.definition.steps.values()}
    advice = "add an example that leads there"
    unreached = {
        operation.name: f"no ordering sends it; {advice}"
        for operation in saga.definition.operations
        if (Kind.ACTION, operation.name) not in seen and operation.name not in removed
    }
    own = dict(_own_methods(saga))
    return unreached | {
        name: f"no ordering arms this deadline; {advice}"
        for name, deadline in saga.definition.deadlines.items()
        if deadline.method in own and (Kind.DEADLINE, name) not in seen
    }


def unreached_lines(model: Model) -> list[str]:
    """The lines of the saga's own methods that no transition runs, one entry for each method.

    The transitions run a second time for this, so that a debugger or a coverage tool keeps its
    trace function during the search itself.
    """
    missing = {code: _lines_of(code) for _, code in _own_methods(model.saga.saga)}

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if not (lines := missing.get(frame.f_code)):
            return None
        lines.discard(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        for saga_state, bit in list(model.saga.transitions):
            if not any(missing.values()):
                break
            model.saga.handle(saga_state, model.network.triggers[bit])
    finally:
        sys.settrace(previous)
    return [
        f"{code.co_qualname.rpartition('<locals>.')[2]} in {code.co_filename}, "
        f"line{'s' if len(lines) > 1 else ''} {', '.join(map(str, sorted(lines)))}"
        for code, lines in missing.items()
        if lines
    ]


def _removed_steps(saga: type[Saga]) -> list[Step]:
    """The model starts its saga under the current version, which no longer has these steps."""
    definition = saga.definition
    steps = (step for plan in definition.plans.values() for step in plan.values())
    return [step for step in steps if step.name not in definition.steps]


def _own_methods(saga: type[Saga]) -> Iterator[tuple[str, CodeType]]:
    """The methods that the user wrote, except for those that serve only sagas of older versions."""
    definition = saga.definition
    seen: set[str | None] = {upgrade.method for upgrade in definition.upgrades.values()}
    seen |= {up.method for handler in definition.handlers.values() for up in handler.upgrades}
    seen |= {name for step in _removed_steps(saga) for name in (step.method, step.undo_method)}
    for ancestor in saga.__mro__:
        for name, member in list(vars(ancestor).items()):
            function: Any = member.fget if isinstance(member, property) else member
            function = getattr(function, "__func__", function)
            is_own = ancestor not in StepSaga.__mro__ and inspect.isfunction(function)
            if is_own and name not in seen and not name.startswith("__"):
                function = inspect.unwrap(function)
                if function.__module__ == ancestor.__module__:
                    yield name, function.__code__
            seen.add(name)


def _lines_of(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line and line != code.co_firstlineno}
