"""`StepSaga`: the step protocol over a plan that is declared with `@step` methods."""

from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

from ...shared.errors import DefinitionError, suggest
from ...shared.wire.messages import Operation
from ..core.context import Context
from ..core.definition import Definition, Step
from .declarations import declared_steps
from .plan import Plan
from .progress import Outcome
from .protocol import StepProtocol

R = TypeVar("R", bound=BaseModel)


class StepSaga(StepProtocol):
    """A saga of `@step` methods. A subclass declares its starting message as `request: Type`."""

    _declared_plan: ClassVar[Plan]

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        definition.steps = declared_steps(cls, definition.type)
        for step in definition.steps.values():
            if hasattr(StepSaga, step.name) or step.name in StepSaga.model_fields:
                raise DefinitionError(f"saga {definition.type}: the name {step.name!r} is taken")
            cls._handle_replies(definition, step.operation)
        cls._declared_plan = Plan(definition.steps.values())
        definition.point_of_no_return = cls._declared_plan.point_of_no_return

    def result(self, operation: Operation[Any, R], step: str | None = None) -> R:
        """What an earlier step answered. Name the `step` if several use the operation."""
        using = [name for name, one in self._saga_plan.steps.items() if one.operation is operation]
        names = [name for name in using if step in (None, name)]
        if len(names) != 1:
            raise LookupError(f"name one `step` that sends {operation.name}; {suggest('', using)}")
        progress = self.steps.get(names[0])
        if progress is None or (progress.result is None and progress.outcome != Outcome.SUCCEEDED):
            raise LookupError(f"{names[0]} has no result yet; put it in this step's `after`")
        return operation.succeeded.model.model_validate(progress.result or {})

    @property
    def _saga_plan(self) -> Plan:
        return self._declared_plan

    def _go_forward(self, ctx: Context) -> None:
        for name, step in self._saga_plan.steps.items():
            if name not in self.steps and all(self._is_done(earlier) for earlier in step.after):
                self._begin_step(step, ctx)

    def _has_finished(self) -> bool:
        return all(self._is_done(name) for name in self._saga_plan.steps)

    def _command_for(self, step: Step) -> BaseModel:
        command: BaseModel = getattr(self, step.name)()
        return command

    def _undo_data_for(self, step: Step) -> BaseModel | None:
        return getattr(self, step.undo_method)() if step.undo_method else None
