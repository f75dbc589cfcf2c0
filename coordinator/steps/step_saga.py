"""`StepSaga`: the step protocol over a plan that is declared with `@step` methods."""

from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ValidationError

from ...shared.errors import DefinitionError, suggest
from ...shared.wire.data import from_data
from ...shared.wire.messages import Operation
from ..core.context import Context
from ..core.definition import Definition, Step
from ..core.instance import Instance
from ..core.reading import read_message
from ..core.saga import StateMismatch
from .declarations import declared_plans
from .plan import Plan
from .progress import Outcome
from .protocol import StepProtocol

R = TypeVar("R", bound=BaseModel)


class StepSaga(StepProtocol):
    """A saga of `@step` methods. A subclass declares its starting message as `request: Type`."""

    # By the first version that has it, oldest first.
    _declared_plans: ClassVar[dict[int, Plan]]
    _latest_plan: ClassVar[Plan]
    # A key of `_declared_plans`, for a saga that started before the steps last changed.
    _earlier_plan: int | None = None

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
                cls._handle_replies(definition, step.operation)
        cls._declared_plans = {v: Plan(steps.values()) for v, steps in definition.plans.items()}
        cls._latest_plan = cls._declared_plans[max(definition.plans)]
        definition.point_of_no_return = cls._latest_plan.point_of_no_return

    def _resume(self, saga_id: str, instance: Instance) -> None:
        definition = self.definition
        if instance.plan_version < max(self._declared_plans):
            self._earlier_plan = max(v for v in self._declared_plans if v <= instance.plan_version)
        steps = self._saga_plan.steps
        for name, progress in self.steps.items():
            if name not in steps and not self.settled:
                # Going on would send the step again under its new name, as another operation.
                raise StateMismatch(
                    f"{definition.type} {saga_id} has sent the step {name!r}, which this code does "
                    f'not have for it. Declare it with @step(..., name="{name}")'
                )
            if (
                instance.version < definition.version
                and name in steps
                and progress.result is not None
            ):
                handler = definition.handlers[steps[name].operation.succeeded.message_type]
                # A result that no model takes is an error only where `result` is asked for it.
                with suppress(ValidationError):
                    progress.result = read_message(handler, progress.result).data

    def result(self, operation: Operation[Any, R], step: str | None = None) -> R:
        """What an earlier step answered. Name the `step` if several use the operation."""
        using = [name for name, one in self._saga_plan.steps.items() if one.operation is operation]
        names = [name for name in using if step in (None, name)]
        if not using:
            raise LookupError(f"no step in this saga's plan sends {operation.name}")
        if len(names) != 1:
            raise LookupError(f"name one `step` that sends {operation.name}; {suggest('', using)}")
        progress = self.steps.get(names[0])
        if progress is None or (progress.result is None and progress.outcome != Outcome.SUCCEEDED):
            raise LookupError(f"{names[0]} has no result yet; put it in this step's `after`")
        return from_data(operation.succeeded.model, progress.result or {})

    @property
    def _saga_plan(self) -> Plan:
        # Reading a private attribute is slow, so it is not read where there is only one plan.
        if len(self._declared_plans) > 1 and (first := self._earlier_plan):
            return self._declared_plans[first]
        return self._latest_plan

    def _go_forward(self, ctx: Context) -> None:
        for name, step in self._saga_plan.steps.items():
            if name not in self.steps and all(self._is_done(earlier) for earlier in step.after):
                self._begin_step(step, ctx)

    def _has_finished(self) -> bool:
        return all(self._is_done(name) for name in self._saga_plan.steps)

    def _command_for(self, step: Step) -> BaseModel:
        command: BaseModel = getattr(self, step.method)()
        return command

    def _undo_data_for(self, step: Step) -> BaseModel | None:
        return getattr(self, step.undo_method)() if step.undo_method else None
