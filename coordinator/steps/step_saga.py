"""`StepSaga`: the step protocol over a plan that is declared with `@step` methods."""

from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from ...shared.errors import DefinitionError, suggest
from ...shared.wire.data import from_data, to_state
from ...shared.wire.messages import Operation
from ..core.context import Context
from ..core.definition import STEP_TIMEOUT_PREFIX, Definition, Step
from ..core.instance import Instance, Verdict
from ..core.money import cents_in
from ..core.reading import read_message
from ..core.saga import StateMismatch
from .declarations import declared_plans
from .plan import Plan
from .progress import Outcome, Progress
from .protocol import TIMEOUT, StepProtocol

R = TypeVar("R", bound=BaseModel)

_SAFE_IN_JSON = (str, int, bool, type(None))


class StepSaga(StepProtocol):
    """A saga of `@step` methods. A subclass declares its starting message as `request: Type`."""

    # By the first version that has it, oldest first.
    _declared_plans: ClassVar[dict[int, Plan]]
    _latest_plan: ClassVar[Plan]
    _has_own_timeouts: ClassVar[bool]
    # The request's class, if the saga adds nothing else to its state and no rule about it.
    _only_state: ClassVar[object]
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
        plans = definition.plans.values()
        cls._has_own_timeouts = any(step.timeout_s for steps in plans for step in steps.values())
        cls._only_state = cls._request_if_alone()
        definition.point_of_no_return = cls._latest_plan.point_of_no_return

    @classmethod
    def _request_if_alone(cls) -> object:
        request: Any = cls.model_fields["request"].annotation
        plain = StepSaga.model_fields | {"request": FieldInfo.from_annotation(request)}
        is_alone = (
            repr(cls.model_fields) == repr(plain)
            and cls.__pydantic_decorators__ == StepSaga.__pydantic_decorators__
            and cls.model_config == StepSaga.model_config
        )
        return request if is_alone else None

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

    def stored(self) -> str:
        results = [progress.result for progress in self.steps.values() if progress.result]
        is_plain = all(type(value) in _SAFE_IN_JSON for one in results for value in one.values())
        is_alone = is_plain and type(self.request) is self._only_state
        return to_state(self, self.request if is_alone else None)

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
        if self._has_own_timeouts:
            self._cancel_spent_timeouts(ctx)

    def _has_finished(self) -> bool:
        return all(self._is_done(name) for name in self._saga_plan.steps)

    def _begin_step(self, step: Step, ctx: Context) -> None:
        self._remind_soon(ctx)
        self.steps[step.name] = Progress()
        self._send(step, ctx)
        if step.timeout_s:
            ctx.schedule(f"{STEP_TIMEOUT_PREFIX}{step.name}", times=step.timeout_s)
        else:
            ctx.schedule(TIMEOUT)

    def _send(self, step: Step, ctx: Context) -> None:
        command, progress = getattr(self, step.method)(), self.steps[step.name]
        ctx.send(step.operation, command, step=progress.key(step.name))
        progress.amount_cents = cents_in(command)

    def _on_keyed_deadline(self, name: str, ctx: Context) -> Verdict:
        return self.on_timeout(ctx)

    def _cancel_spent_timeouts(self, ctx: Context) -> None:
        """The saga's timeout must not cut short a step that has a longer one of its own."""
        is_timeout_needed = False
        for name, progress in self.steps.items():
            is_awaited = progress.outcome is Outcome.UNKNOWN or progress.disputed
            if not self._saga_plan.steps[name].timeout_s:
                is_timeout_needed |= is_awaited
            elif not is_awaited:
                ctx.cancel(f"{STEP_TIMEOUT_PREFIX}{name}")
        if not is_timeout_needed:
            ctx.cancel(TIMEOUT)

    def _undo_data_for(self, step: Step) -> BaseModel | None:
        return getattr(self, step.undo_method)() if step.undo_method else None
