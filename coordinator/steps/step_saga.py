"""The unknown-outcome protocol: operation, inquiry, compensation, escalation.

Outcomes, the intent to cancel and compensations are kept apart. Each `on_` method records what
its event establishes, and `advance`, in step_moves.py, does whatever follows.
docs/unknown-outcomes.md has the table.
"""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from ...shared.errors import DefinitionError, describe, suggest
from ...shared.wire.messages import Message, undo_id
from ..core.context import Context
from ..core.definition import Definition, Handler, Step, check_association, deadline, on
from ..core.instance import Verdict
from ..core.operator_messages import Cancel, Resolve, Retry
from .plan import plan_steps
from .progress import Fence, Outcome, Progress, Undo
from .step_moves import ESCALATE_AFTER, INQUIRE_AFTER, TIMEOUT, StepMoves

BACKOFF_TIMES_MAX = 4


class StepSaga(StepMoves):
    """A saga of `@step` methods. A subclass declares its starting message as `request: Type`."""

    # The field of the request that holds the saga's id; without it the envelope's subject does.
    id_field: ClassVar[str | None] = None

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
            return self._on_stray_reply(ctx)
        operation, kind = step.operation, ctx.message.type
        ctx.note = str(ctx.message.data.get("reason", ""))
        if kind == operation.succeeded.message_type:
            verdict = self.on_outcome(step.name, Outcome.SUCCEEDED, ctx.message.data, ctx)
        elif kind == operation.failed.message_type:
            verdict = self.on_outcome(step.name, Outcome.FAILED, None, ctx)
        elif kind == operation.undone.message_type:
            is_withdrawn = self.steps[step.name].fence not in (Fence.NONE, Fence.DEFERRED)
            on_undone = self._on_withdrawn_undo_confirmed if is_withdrawn else self.on_undone
            verdict = on_undone(step.name, ctx)
        elif kind == operation.undo_fenced.message_type:
            verdict = self._on_undo_fenced(step.name, ctx)
        elif kind == operation.pending.message_type and ctx.message.data.get("succeeded") is True:
            verdict = self._on_result_withheld(step.name, ctx)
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
        return self._dispute(step, ctx)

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

    def _on_result_withheld(self, step: str, ctx: Context) -> Verdict:
        """The step has succeeded, but the saga cannot go forward on a result that it lacks."""
        progress = self.steps[step]
        if progress.outcome is not Outcome.UNKNOWN:
            progress.attested = False
            is_known = progress.outcome is Outcome.SUCCEEDED or progress.ruled
            return Verdict.DUPLICATE if is_known else self._dispute(step, ctx)
        ctx.establish(f"{step} result", "withheld")
        if not self._can_do_without_result(step):
            return Verdict.APPLIED
        self.learn(step, Outcome.SUCCEEDED, ctx)
        return Verdict.LATE

    def _on_withdrawn_undo_confirmed(self, step: str, ctx: Context) -> Verdict:
        progress, undo = self.steps[step], self._undo_name(step)
        # The compensation of a failure is confirmed without being run, and the fence shows that.
        has_not_run = progress.fence is Fence.SET and progress.outcome is Outcome.FAILED
        if has_not_run or progress.fence is Fence.RULED:
            return Verdict.DUPLICATE
        ctx.note = (
            f"an operator confirmed {undo} and so has its participant: it may have happened twice"
            if progress.undo is Undo.CONFIRMED
            else f"an operator ruled that {step} failed, but its participant confirms {undo}"
        )
        self._note_fence(step, Fence.TOO_LATE, ctx)
        ctx.establish(f"{undo} dispute", "open")
        return Verdict.CONFLICT

    def _on_undo_fenced(self, step: str, ctx: Context) -> Verdict:
        progress, undo = self.steps[step], self._undo_name(step)
        if progress.fence is Fence.TOO_LATE and progress.outcome is Outcome.FAILED:
            ctx.establish(f"{undo} dispute", "resolved")  # The confirmation had undone nothing.
        elif progress.undo is Undo.DUE:
            # The resolution that asked for this fence was lost with a log.
            return ctx.reject(f"{undo} is fenced and will never run; an operator must confirm it")
        elif progress.fence in (Fence.NONE, Fence.DEFERRED):
            return ctx.reject("no compensation was withdrawn")
        elif progress.fence not in (Fence.ASKED, Fence.UNSUPPORTED):
            return Verdict.DUPLICATE
        self._note_fence(step, Fence.SET, ctx)
        return Verdict.APPLIED

    def on_fence_unsupported(self, ctx: Context) -> Verdict | None:
        """Stop asking a participant that does not know the inquiry. None if it was not asked."""
        for name, progress in self.steps.items():
            asked = undo_id(ctx.operation_id(progress.key(name)))
            if progress.fence is Fence.ASKED and ctx.message.operationid == asked:
                undo = self._undo_name(name)
                ctx.note = f"{ctx.message.source} cannot fence {undo}, and may still run it"
                self._note_fence(name, Fence.UNSUPPORTED, ctx)
                self.advance(ctx)
                return Verdict.APPLIED
        return None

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
        sharing = [
            name for name, one in self.definition.steps.items() if one.operation.undo == event.step
        ]
        if len(sharing) > 1 and event.step not in self.steps:
            return ctx.reject(f"{event.step} undoes {' and '.join(sharing)}; name the step")
        ctx.note = f"{event.evidence} ({event.by})" if event.by else event.evidence
        if event.outcome == "confirmed":
            verdict = self._confirm_by_hand(step, event, ctx)
        elif step != event.step:
            verdict = ctx.reject(f"{event.step} is a compensation, so it can only be confirmed")
        else:
            verdict = self._rule(step, event, ctx)
        self.advance(ctx)
        return verdict

    def _confirm_by_hand(self, step: str, event: Resolve, ctx: Context) -> Verdict:
        progress = self.steps[step]
        if progress.fence is Fence.TOO_LATE:
            # The same words again must not settle a dispute that has come up since.
            if event.evidence == progress.undo_evidence:
                ctx.note = "that evidence is older than the dispute; say what was done about it"
                return Verdict.DUPLICATE
            progress.fence, progress.undo_evidence = Fence.RULED, event.evidence
            ctx.establish(f"{self._undo_name(step)} dispute", "resolved")
            return Verdict.APPLIED
        was_sent = progress.undo is Undo.DUE
        if self._is_stranded(step):
            progress.undo = Undo.DUE  # No command can undo it, but the operator has.
        verdict = self.on_undone(step, ctx)
        if was_sent and progress.undo is Undo.CONFIRMED:
            progress.undo_evidence = event.evidence
            self._withdraw_undo(step, ctx)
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
            progress.undo, progress.fence = Undo.NOT_DUE, Fence.DEFERRED
        is_final_failure = outcome is Outcome.FAILED and progress.ruled
        if is_final_failure and progress.fence is Fence.DEFERRED and progress.undo is Undo.NOT_DUE:
            self._withdraw_undo(step, ctx)
        changed = progress.outcome is not outcome
        self.learn(step, outcome, ctx)
        if changed and self.settled:
            self.settled = None
            ctx.reopen()
        return Verdict.APPLIED

    def _step_answered(self, ctx: Context) -> Step | None:
        answered, kind = ctx.message.operationid or "", ctx.message.type
        action = answered.removesuffix("/undo")
        name = action.rpartition("/")[2].partition("~")[0]
        progress = self.steps.get(name)
        if progress is None or action != ctx.operation_id(progress.key(name)):
            return None
        step = self.definition.steps[name]
        operation = step.operation
        # An outcome under a compensation's id is no evidence about the action.
        replies = operation.replies if action == answered else operation.undo_replies
        return step if kind in [reply.message_type for reply in replies] else None

    def _on_stray_reply(self, ctx: Context) -> Verdict:
        """It may be about an earlier attempt. That failed, or there would be no later one."""
        # A participant that takes every inquiry to be about an action answers with an outcome.
        if verdict := self.on_fence_unsupported(ctx):
            return verdict
        answered, kind = ctx.message.operationid, ctx.message.type
        for name, progress in self.steps.items():
            earlier = (Progress(attempt=number) for number in range(1, progress.attempt))
            if any(answered == ctx.operation_id(attempt.key(name)) for attempt in earlier):
                operation = self.definition.steps[name].operation
                if kind == operation.succeeded.message_type and not progress.ruled:
                    ctx.note = f"{answered} had failed, so {name} may have happened twice"
                    return self._dispute(name, ctx)
                if kind in (operation.succeeded.message_type, operation.failed.message_type):
                    return Verdict.DUPLICATE
        return ctx.reject("it answers nothing that this saga is asking")

    def _dispute(self, step: str, ctx: Context) -> Verdict:
        self.steps[step].disputed = True
        ctx.establish(f"{step} dispute", "open")
        return Verdict.CONFLICT
