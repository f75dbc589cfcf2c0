"""`StepSaga`: a saga whose steps are declared with `@step` methods."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ...shared.errors import DefinitionError, suggest
from ...shared.wire.data import from_data, to_data
from ...shared.wire.messages import Operation
from ..core.context import Context
from ..core.definition import STEP_TIMEOUT_PREFIX, Definition, Step
from ..core.engine import Engine
from ..core.fields import Fields
from ..core.instance import Verdict
from ..core.money import cents_in
from ..core.reading import read_message
from ..core.saga import StateMismatch
from ..core.state import Changes, SagaState
from .call_table import CallTable, stored_calls
from .calls import TIMEOUT, Call, Outcome, Progress
from .declarations import declared_plans
from .moves import Phase
from .saga_of_steps import SagaOfSteps

R = TypeVar("R", bound=BaseModel)


class StepSaga(SagaOfSteps):
    """A saga of `@step` methods. A subclass declares its starting message as `request: Type`."""

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        definition.plans = declared_plans(cls, definition)
        definition.steps = definition.steps_under(definition.version)
        for steps in reversed(definition.plans.values()):
            for step in steps.values():
                if hasattr(StepSaga, step.method) or step.method in StepSaga.model_fields:
                    raise DefinitionError(
                        f"saga {definition.type}: the name {step.method!r} is taken"
                    )
                cls._handle_replies(definition, step.operation, "protocol")

    @classmethod
    def _engine(cls, fields: Fields, state: SagaState, plan_version: int) -> Engine:
        return DeclaredSteps(cls, fields, state, plan_version).protocol

    def result(self, operation: Operation[Any, R], step: str | None = None) -> R:
        """What an earlier step answered. Name the `step` if several use the operation."""
        source = self._engine_in_use.source
        assert isinstance(source, DeclaredSteps)
        using = [name for name, one in source.plan.items() if one.operation is operation]
        names = [name for name in using if step in (None, name)]
        if not using:
            raise LookupError(f"no step in this saga's plan sends {operation.name}")
        if len(names) != 1:
            raise LookupError(f"name one `step` that sends {operation.name}; {suggest('', using)}")
        progress = self.steps.get(names[0])
        if progress is None or (progress.result is None and progress.outcome != Outcome.SUCCEEDED):
            raise LookupError(f"{names[0]} has no result yet; put it in this step's `after`")
        return from_data(operation.succeeded.model, progress.result or {})


class DeclaredSteps:
    """The source of a `StepSaga`'s steps: the plan of the version under which it started."""

    failure = None

    def __init__(
        self, saga: type[StepSaga], fields: Fields, state: SagaState, plan_version: int
    ) -> None:
        definition, stored = saga.definition, stored_calls(state.parts)
        self.plan = definition.steps_under(plan_version)
        for step in stored:
            if declared := self.plan.get(step.key):
                # The declaration counts. The operation may have got an undo since it was sent.
                step.call = replace(step.call, **_as_declared(declared))
        self._calls = CallTable(stored, ())
        self.protocol = saga.protocol(self, fields, self._calls, state.parts)
        self.protocol.pass_point_of_no_return()
        fields.read()
        for step in stored:
            if step.key not in self.plan and not self.protocol.course.is_settled:
                # Going on would send the step again under its new name, as another operation.
                raise StateMismatch(
                    f"{definition.type} {fields.saga_id} has sent the step {step.key!r}, which "
                    "this code does not have for it. "
                    f'Declare it with @step(..., name="{step.key}")'
                )
        if state.instance and state.instance.version < definition.version:
            self._upgrade_results(definition)

    def _upgrade_results(self, definition: Definition) -> None:
        for step in self._calls.steps.values():
            if step.key in self.plan and step.result is not None:
                handler = definition.handlers[self.operation_of(step).succeeded.message_type]
                # A result that no model takes is an error only where `result` is asked for it.
                with suppress(ValidationError):
                    self._calls.set_result(step, read_message(handler, step.result).data)

    def go_forward(self, ctx: Context) -> None:
        sent, unfinished = self._calls.steps, self._calls.unfinished
        for name, declared in self.plan.items():
            if name in sent or any(one not in sent or one in unfinished for one in declared.after):
                continue
            self.protocol.resending.remind_soon(ctx)
            self.protocol.begin(name, self._call(declared), declared.timeout_s, ctx)
            if self.protocol.course.phase is Phase.RETRYING:
                self.on_retrying()

    def _call(self, declared: Step) -> Call:
        operation, command = declared.operation, getattr(self.protocol.view(), declared.method)()
        if not isinstance(command, operation.command):
            raise TypeError(
                f"{operation.name} takes a {operation.command.__name__}, not {command!r}"
            )
        return Call(
            name=operation.name,
            data=to_data(command),
            amount_cents=cents_in(command),
            deadline=f"{STEP_TIMEOUT_PREFIX}{declared.name}" if declared.timeout_s else TIMEOUT,
            **_as_declared(declared),
        )

    def has_finished(self) -> bool:
        return self.plan.keys() <= self._calls.steps.keys()

    def on_outcome(self, step: Progress, ctx: Context) -> None:
        if step.outcome is Outcome.FAILED:
            self.protocol.give_up(ctx)

    def on_retrying(self) -> None:
        """From the first trouble until it completes, it retries every step that is not done."""
        for key in [*self._calls.unknown]:
            self._calls.change(self._calls.steps[key], overdue=True)

    def stop_children(self, ctx: Context) -> None:
        pass

    def on_timer(self, name: str, ctx: Context) -> Verdict:
        return ctx.reject("this version of the saga has no such deadline")

    def after_advance(self, ctx: Context, *, has_just_settled: bool) -> None:
        pass

    def operation_of(self, step: Progress) -> Operation[Any, Any]:
        return self.plan[step.key].operation

    def call_for_next_attempt(self, step: Progress) -> Call:
        """The method runs again, so that mended code can get a refused step through."""
        return replace(self._call(self.plan[step.key]), number=step.call.number)

    def undo_data(self, step: Progress) -> BaseModel | None:
        method = self.plan[step.key].undo_method
        return getattr(self.protocol.view(), method)() if method else None

    def needs_result(self, step: Progress) -> bool:
        return bool(self.plan[step.key].later) or self.undo_needs_result(step)

    def undo_needs_result(self, step: Progress) -> bool:
        return self.plan[step.key].undo_method is not None

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=lambda key: self._calls.steps[key].call.number)

    def is_troubled(self) -> bool:
        return False

    def waits(self) -> Collection[str]:
        return ()

    def unread(self) -> int:
        return 0

    def take_new_round(self) -> None:
        return None

    def write(self, changes: Changes) -> None:
        pass


def _as_declared(step: Step) -> dict[str, Any]:
    return {
        "to": step.operation.participant,
        "undo": step.operation.undo,
        "after": step.after,
        "point_of_no_return": step.point_of_no_return,
        "harmless": step.harmless,
        "is_declared": True,
    }
