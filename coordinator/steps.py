"""The unknown-outcome protocol: operation, inquiry, compensation, escalation.

Outcomes, the intent to cancel and compensations are kept apart. Each `on_` method records what
its event establishes, and `advance` does whatever follows. docs/unknown-outcomes.md has the table.
"""

from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ..shared.errors import DefinitionError, describe, suggest
from ..shared.messages import Message, Operation
from .context import Context
from .definition import Definition, Handler, Step, check_association, deadline, on
from .instance import Standing, Verdict
from .operator import Cancel, Resolve, Retry
from .plan import plan_steps
from .progress import Outcome, Progress, Undo
from .saga import Saga

R = TypeVar("R", bound=BaseModel)

TIMEOUT, INQUIRE_AFTER, ESCALATE_AFTER = "timeout", "inquire_after", "escalate_after"
BACKOFF_TIMES_MAX = 4


class StepSaga(Saga):
    """A saga of `@step` methods. A subclass declares its starting message as `request: Type`."""

    # The field of the request that holds the saga's id; without it the envelope's subject does.
    id_field: ClassVar[str | None] = None

    request: Any
    steps: dict[str, Progress] = Field(default_factory=dict)
    cancelling: bool = False
    # Past the point of no return: a step has timed out or failed, and is being retried.
    retrying: bool = False
    escalated: bool = False
    backoff_times: int = 1
    settled: str | None = None

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        request = cls.model_fields["request"].annotation
        if not (isinstance(request, type) and issubclass(request, Message)):
            raise DefinitionError(
                f"saga {definition.type}: declare its starting Message as `request: TheMessage`"
            )
        check_association(request, cls.id_field, f"saga {definition.type}")
        definition.add(Handler(request.message_type, request, "on_start", cls.id_field, True))
        definition.steps = plan_steps(cls, definition.type)
        for step in definition.steps.values():
            if hasattr(StepSaga, step.name) or step.name in StepSaga.model_fields:
                raise DefinitionError(f"saga {definition.type}: the name {step.name!r} is taken")
            if step.point_of_no_return:
                definition.point_of_no_return = step.name
            if step.operation not in definition.operations:
                definition.operations.append(step.operation)
            for reply in step.operation.replies:
                kind = reply.message_type
                if kind in definition.handlers and definition.handlers[kind].model != reply.model:
                    raise DefinitionError(
                        f"saga {definition.type}: {kind} has two meanings; "
                        f"give {step.operation.name} its own `outcomes` prefix"
                    )
                definition.add(
                    Handler(kind, reply.model, "on_reply", after_end=True, is_reply=True)
                )

    @classmethod
    def create(cls, event: Any) -> Self:
        return cls(request=event)

    def result(self, operation: Operation[Any, R], step: str | None = None) -> R:
        """What an earlier step answered. Name the `step` if several use the operation."""
        (name,) = [step] if step else self._steps_using(operation)
        return operation.succeeded.model.model_validate(self.steps[name].result or {})

    # What each event establishes.

    def on_start(self, event: Message, ctx: Context) -> None:
        self.advance(ctx)

    @deadline(TIMEOUT, after="2s")
    def on_timeout(self, ctx: Context) -> Verdict:
        """Establishes the intent to cancel, and nothing about any outcome."""
        self.give_up(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    @on(Cancel, after_end=True)
    def on_cancel(self, event: Cancel, ctx: Context) -> Verdict:
        if self.cancelling:
            return Verdict.DUPLICATE
        if self.settled:
            return ctx.reject("it has completed; undoing that is another workflow")
        if self.past_return:
            return ctx.reject("it is past its point of no return")
        ctx.note = event.reason
        self.give_up(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def on_reply(self, event: BaseModel, ctx: Context) -> Verdict:
        step = self._step_answered(ctx)
        if step is None:
            return ctx.reject("it answers nothing that this saga is asking")
        operation, kind = step.operation, ctx.message.type
        ctx.note = str(ctx.message.data.get("reason", ""))
        if kind == operation.succeeded.message_type:
            verdict = self.on_outcome(step.name, Outcome.SUCCEEDED, ctx.message.data, ctx)
        elif kind == operation.failed.message_type:
            verdict = self.on_outcome(step.name, Outcome.FAILED, None, ctx)
        elif kind == operation.undone.message_type:
            verdict = self.on_undone(step.name, ctx)
        elif kind == operation.pending.message_type:
            waiting = self.steps[step.name].outcome is Outcome.UNKNOWN
            return Verdict.APPLIED if waiting else ctx.reject("the outcome is known already")
        else:  # The compensation failed. It stays due, and a later attempt can succeed.
            due = self.steps[step.name].undo is Undo.DUE
            return Verdict.APPLIED if due else ctx.reject("no compensation is due")
        self.advance(ctx)
        return verdict

    def on_outcome(
        self, step: str, outcome: Outcome, result: dict[str, Any] | None, ctx: Context
    ) -> Verdict:
        progress = self.steps[step]
        progress.attested = False
        progress.result = progress.result or result
        if progress.outcome is Outcome.UNKNOWN:
            verdict = Verdict.LATE if self.cancelling else Verdict.APPLIED
            self.learn(step, outcome, ctx)
            return verdict
        if progress.outcome is outcome or progress.ruled:
            return Verdict.DUPLICATE
        progress.disputed = True
        ctx.establish(f"{step} dispute", "open")
        return Verdict.CONFLICT

    def on_undone(self, step: str, ctx: Context) -> Verdict:
        match self.steps[step].undo:
            case Undo.DUE:
                self.steps[step].undo = Undo.CONFIRMED
                ctx.establish(self._undo_name(step), Undo.CONFIRMED)
                return Verdict.APPLIED
            case Undo.CONFIRMED:
                return Verdict.DUPLICATE
            case Undo.NOT_DUE:
                return ctx.reject("no compensation is due")

    @deadline(INQUIRE_AFTER, after="1s")
    def on_inquire_after(self, ctx: Context) -> None:
        self._follow_up(ctx, min(2 * self.backoff_times, BACKOFF_TIMES_MAX))

    @deadline(ESCALATE_AFTER, after="30s")
    def on_escalate_after(self, ctx: Context) -> None:
        self.escalated = True
        ctx.establish("escalation", "raised")

    @on(Retry, after_end=True)
    def on_retry(self, event: Retry, ctx: Context) -> Verdict:
        if not self._to_follow_up():
            return ctx.reject("no inquiry or compensation is open")
        self._follow_up(ctx, 1)
        return Verdict.APPLIED

    @on(Resolve, after_end=True)
    def on_resolve(self, event: Resolve, ctx: Context) -> Verdict:
        names = {self._undo_name(step): step for step in self.steps} | {s: s for s in self.steps}
        if event.step not in names:
            return ctx.reject(f"it has sent no {event.step!r}; {suggest(event.step, names)}")
        step = names[event.step]
        ctx.note = f"{event.evidence} ({event.by})" if event.by else event.evidence
        if event.outcome == "confirmed":
            if self._is_stranded(step):
                self.steps[step].undo = Undo.DUE  # The operator has undone it by hand.
            verdict = self.on_undone(step, ctx)
        elif step != event.step:
            verdict = ctx.reject(f"{event.step} is a compensation, so it can only be confirmed")
        else:
            verdict = self._rule(step, event, ctx)
        self.advance(ctx)
        return verdict

    def _rule(self, step: str, event: Resolve, ctx: Context) -> Verdict:
        progress, planned = self.steps[step], self.definition.steps[step]
        outcome, ruling = Outcome(event.outcome), f"{event.outcome}: {event.evidence}"
        # The same words again must not settle a dispute that has come up since.
        if ruling == progress.ruling or (not progress.disputed and progress.outcome is outcome):
            return Verdict.DUPLICATE
        if not (progress.disputed or progress.attested or progress.outcome is Outcome.UNKNOWN):
            return ctx.reject(f"{step} is known to have {progress.outcome}, and nobody disputes it")
        result = event.result or progress.result
        if outcome is Outcome.SUCCEEDED and (planned.later or planned.undo_method):
            try:
                planned.operation.succeeded.model.model_validate(result or {})
            except ValidationError as error:
                return ctx.reject(f"the saga may need the result of {step}: {describe(error)}")
        if progress.disputed:
            ctx.establish(f"{step} dispute", "resolved")
        progress.ruled, progress.attested = progress.disputed, not progress.disputed
        progress.disputed, progress.result, progress.ruling = False, result, ruling
        if outcome is Outcome.FAILED and progress.undo is Undo.DUE:
            progress.undo = Undo.NOT_DUE
        changed = progress.outcome is not outcome
        self.learn(step, outcome, ctx)
        if changed and self.settled:
            self.settled = None
            ctx.reopen()
        return Verdict.APPLIED

    def learn(self, step: str, outcome: Outcome, ctx: Context) -> None:
        self.steps[step].outcome = outcome
        ctx.establish(step, outcome)
        if outcome is Outcome.FAILED:
            self.give_up(ctx)
        elif step == self.definition.point_of_no_return and self.cancelling and self._is_intact():
            self.cancelling = self.escalated = False
            ctx.establish("intent", "overtaken by the point of no return")

    def give_up(self, ctx: Context) -> None:
        """Stop expecting the happy path: intend to cancel or, if it is too late, to retry."""
        ctx.cancel(TIMEOUT)
        if self.past_return:
            self.retrying = True
        elif not self.cancelling:
            self.cancelling = True
            ctx.establish("intent", "to cancel")

    # What follows from all that is established.

    @property
    def past_return(self) -> bool:
        progress = self.steps.get(self.definition.point_of_no_return or "")
        return bool(progress and progress.outcome is Outcome.SUCCEEDED and not self.cancelling)

    def advance(self, ctx: Context) -> None:
        if not self.settled:
            if self.cancelling:
                self._compensate(ctx)
            else:
                self._send_ready_steps(ctx)
            if status := self.settlement():
                self.settled, self.escalated, self.retrying = status, False, False
                ctx.end(status)
        troubled = not self.settled and (self.cancelling or self.retrying)
        if not troubled:
            ctx.cancel(ESCALATE_AFTER)
        elif not self.escalated and not ctx.is_scheduled(ESCALATE_AFTER):
            ctx.schedule(ESCALATE_AFTER)
        if not self._to_follow_up():
            self.backoff_times = 1
            ctx.cancel(INQUIRE_AFTER)
        elif not ctx.is_scheduled(INQUIRE_AFTER):
            ctx.schedule(INQUIRE_AFTER)

    def settlement(self) -> str | None:
        """The status that the evidence allows, if any. Nothing due is not nothing unresolved."""
        if self.cancelling:
            return "cancelled" if all(self.is_clear(step) for step in self.steps) else None
        return "completed" if all(self._is_done(step) for step in self.definition.steps) else None

    def is_clear(self, step: str) -> bool:
        """Whether it is certain that the step has left nothing behind, and will not."""
        progress = self.steps.get(step)
        if progress is None:
            return True
        if progress.disputed or progress.outcome is Outcome.UNKNOWN:
            return False
        return not progress.stands or self.definition.steps[step].harmless

    def needs_undo(self, step: str) -> bool:
        """Given the intent: a success is undone, once the steps that built on it are clear."""
        planned = self.definition.steps[step]
        return (
            self.steps[step].outcome is Outcome.SUCCEEDED
            and planned.operation.undo is not None
            and not planned.harmless
            and all(self.is_clear(later) for later in planned.later)
        )

    def _is_intact(self) -> bool:
        return all(p.stands and p.undo is Undo.NOT_DUE for p in self.steps.values())

    def _is_stranded(self, step: str) -> bool:
        """A ruling has left a success that cannot be undone in a saga that must cancel."""
        planned, progress = self.definition.steps[step], self.steps[step]
        irreversible = not (planned.operation.undo or planned.harmless)
        succeeded = progress.outcome is Outcome.SUCCEEDED
        return self.cancelling and irreversible and succeeded and progress.stands

    def _is_done(self, step: str) -> bool:
        progress = self.steps.get(step)
        return bool(progress and progress.outcome is Outcome.SUCCEEDED and not progress.disputed)

    def _send_ready_steps(self, ctx: Context) -> None:
        for name, step in self.definition.steps.items():
            if name not in self.steps and all(self._is_done(earlier) for earlier in step.after):
                self.steps[name] = Progress()
                self._send(step, ctx)
                ctx.schedule(TIMEOUT)

    def _send(self, step: Step, ctx: Context) -> None:
        command, progress = getattr(self, step.name)(), self.steps[step.name]
        progress.amount_cents = vars(command).get("amount_cents", 0) if command else 0
        ctx.send(step.operation, command, step=progress.key(step.name))

    def _compensate(self, ctx: Context) -> None:
        for name, progress in self.steps.items():
            if progress.undo is Undo.NOT_DUE and self.needs_undo(name):
                progress.undo = Undo.DUE
                self._send_undo(self.definition.steps[name], ctx)

    def _send_undo(self, step: Step, ctx: Context) -> None:
        data = getattr(self, step.undo_method)() if step.undo_method else None
        ctx.undo(step.operation, data, step=self.steps[step.name].key(step.name))

    def _to_follow_up(self) -> list[str]:
        return [
            name
            for name, progress in self.steps.items()
            if progress.attested
            or progress.undo is Undo.DUE
            or (self.cancelling and progress.outcome is Outcome.UNKNOWN)
            or (self.retrying and self._is_retried(progress))
        ]

    def _is_retried(self, progress: Progress) -> bool:
        return self.past_return and not (progress.outcome is Outcome.SUCCEEDED or progress.disputed)

    def _follow_up(self, ctx: Context, backoff_times: int) -> None:
        for name in self._to_follow_up():
            step, progress = self.definition.steps[name], self.steps[name]
            if progress.undo is Undo.DUE:
                self._send_undo(step, ctx)
            if progress.attested or (self.cancelling and progress.outcome is Outcome.UNKNOWN):
                ctx.inquire(step.operation, step=progress.key(name))
            elif self._is_retried(progress):
                # The command itself, since an inquiry would fence a step that has to happen.
                if progress.outcome is Outcome.FAILED:
                    self.steps[name] = Progress(attempt=progress.attempt + 1)
                self._send(step, ctx)
        self.backoff_times = backoff_times
        ctx.schedule(INQUIRE_AFTER, times=backoff_times)

    # What operators see.

    def standing(self) -> Standing:
        steps = sorted(self.steps.items())
        unknown = [name for name, progress in steps if progress.outcome is Outcome.UNKNOWN]
        disputed = [name for name, progress in steps if progress.disputed]
        due = sorted([self._undo_name(n) for n, progress in steps if progress.undo is Undo.DUE])
        failed = [name for name, p in steps if self.retrying and p.outcome is Outcome.FAILED]
        needs_operator = disputed or (self.cancelling and any(map(self._is_stranded, self.steps)))
        return Standing(
            status=self.settled or ("cancelling" if self.cancelling else "pending"),
            unknown=tuple(unknown),
            due=tuple(due),
            disputed=tuple(disputed),
            waiting_for=(*unknown, *failed, *due, *(["operator"] if needs_operator else [])),
            escalated=self.escalated or bool(needs_operator),
            at_risk_cents=self.at_risk_cents(),
        )

    def at_risk_cents(self) -> int:
        """Money that has or may have moved, and that no settlement accounts for."""
        return sum(
            progress.amount_cents
            for progress in self.steps.values()
            if progress.disputed or (progress.stands and not self.settled)
        )

    def _undo_name(self, step: str) -> str:
        return self.definition.steps[step].operation.undo or step

    def _steps_using(self, operation: Operation[Any, Any]) -> list[str]:
        return [name for name, step in self.definition.steps.items() if step.operation is operation]

    def _step_answered(self, ctx: Context) -> Step | None:
        action = (ctx.message.operationid or "").removesuffix("/undo")
        for name, progress in self.steps.items():
            if action == ctx.operation_id(progress.key(name)):
                step = self.definition.steps[name]
                answers = any(r.message_type == ctx.message.type for r in step.operation.replies)
                return step if answers else None
        return None
