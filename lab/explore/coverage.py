"""Finds the parts of a saga that a finished search never reached.

A search is exhaustive only over the examples that it was given. A branch that depends on other
data is never taken, and the report has to say so.
"""

import inspect
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from ...coordinator import Saga, StepSaga, Workflow
from ...coordinator.core.definition import Step
from .model import Model
from .network import Trigger, TriggerKind, owner_of
from .reductions import changes_protocol, with_nested
from .saga_model import Role, SagaModel

_ADVICE = "add an example that leads there"
_ENGINE = {*StepSaga.__mro__, *Workflow.__mro__}


def unexplored_inputs(models: Sequence[Model]) -> dict[str, str]:
    return {kind: why for _, member in _members(models) for kind, why in member.unexplored.items()}


def unreached_declarations(models: Sequence[Model]) -> dict[str, str]:
    """The operations and children never started, and the sagas' own deadlines that never fired."""
    seen: dict[type[Saga], set[tuple[TriggerKind, str]]] = {}
    for model, member in _members(models):
        own = (one for one in model.network.triggers.values() if _belongs_to(one, member))
        seen.setdefault(member.saga, set()).update((one.kind, one.type) for one in own)
    return {name: why for saga in seen for name, why in _unreached_in(saga, seen[saga])}


def _unreached_in(
    saga: type[Saga], seen: set[tuple[TriggerKind, str]]
) -> Iterator[tuple[str, str]]:
    definition = saga.definition
    removed = {step.operation.name for step in _removed_steps(saga)}
    removed -= {step.operation.name for step in definition.steps.values()}
    children = [child._as_child for child in definition.children.values()]
    for operation in (*definition.operations, *children):
        if (TriggerKind.ACTION, operation.name) not in seen and operation.name not in removed:
            yield operation.name, f"no ordering sends it; {_ADVICE}"
    own = dict(_own_methods(saga))
    for name, deadline in definition.deadlines.items():
        if deadline.method in own and (TriggerKind.DEADLINE, name) not in seen:
            yield name, f"no ordering arms this deadline; {_ADVICE}"


def unreached_lines(models: Sequence[Model]) -> list[str]:
    """The lines of the sagas' own methods that no transition runs, one entry for each method.

    The transitions run a second time for this, so that a debugger or a coverage tool keeps its
    trace function during the search itself.
    """
    codes = {member.saga: list(_own_code(member.saga)) for _, member in _members(models)}
    missing = {code: _lines_of(code) for own in codes.values() for code in own}

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if not (lines := missing.get(frame.f_code)):
            return None
        lines.discard(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        for model, member in _members(models):
            has_only_function = member.is_workflow and not changes_protocol(member.saga)
            for (saga_state, bit), transition in list(member.transitions.items()):
                if not any(missing[code] for code in codes[member.saga]):
                    break
                is_start = not member.states[saga_state].instance
                if is_start or transition.resumes or not has_only_function:
                    member.handle(saga_state, model.network.triggers[bit])
    finally:
        sys.settrace(previous)
    return [
        f"{code.co_qualname.rpartition('<locals>.')[2]} in {code.co_filename}, "
        f"line{'s' if len(lines) > 1 else ''} {', '.join(map(str, sorted(lines)))}"
        for code, lines in missing.items()
        if lines
    ]


def _members(models: Sequence[Model]) -> Iterator[tuple[Model, SagaModel]]:
    """The sagas that run the user's code."""
    for model in models:
        for member in list(model.family.members.values()):
            if member.role is Role.ROOT or member.role.is_child:
                yield model, member


def _belongs_to(trigger: Trigger, member: SagaModel) -> bool:
    owner = owner_of(trigger.operation_id) if trigger.operation_id else trigger.to
    return owner == member.address


def _own_code(saga: type[Saga]) -> Iterator[CodeType]:
    """A workflow's branches are often coroutines that are defined inside its function."""
    for _, code in _own_methods(saga):
        nested = with_nested(code) if saga.definition.is_workflow else [code]
        yield from (one for one in nested if not one.co_name.startswith("<"))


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
            is_own = ancestor not in _ENGINE and inspect.isfunction(function)
            if is_own and name not in seen and not name.startswith("__"):
                function = inspect.unwrap(function)
                if function.__module__ == ancestor.__module__:
                    yield name, function.__code__
            seen.add(name)


def _lines_of(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line and line != code.co_firstlineno}
