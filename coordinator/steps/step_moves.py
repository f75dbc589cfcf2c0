"""What follows from a `StepSaga`'s facts: the commands to send, and the deadlines to keep."""

from ..core.context import Context
from ..core.definition import Step
from .progress import Fence, Outcome, Progress, Undo
from .step_facts import StepFacts

TIMEOUT, INQUIRE_AFTER, ESCALATE_AFTER = "timeout", "inquire_after", "escalate_after"


class StepMoves(StepFacts):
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

    def _send_ready_steps(self, ctx: Context) -> None:
        for name, step in self.definition.steps.items():
            if name not in self.steps and all(self._is_done(earlier) for earlier in step.after):
                self.steps[name] = Progress()
                self._send(step, ctx)
                ctx.schedule(TIMEOUT)

    def _send(self, step: Step, ctx: Context) -> None:
        command, progress = getattr(self, step.name)(), self.steps[step.name]
        ctx.send(step.operation, command, step=progress.key(step.name))
        progress.amount_cents = vars(command).get("amount_cents", 0)

    def _compensate(self, ctx: Context) -> None:
        for name, progress in self.steps.items():
            if progress.undo is Undo.NOT_DUE and self.needs_undo(name):
                progress.undo = Undo.DUE
                self._send_undo(self.definition.steps[name], ctx)

    def _send_undo(self, step: Step, ctx: Context) -> None:
        data = getattr(self, step.undo_method)() if step.undo_method else None
        ctx.undo(step.operation, data, step=self.steps[step.name].key(step.name))

    def _withdraw_undo(self, name: str, ctx: Context) -> None:
        """Copies of the compensation may be waiting in its participant's queue."""
        self._note_fence(name, Fence.ASKED, ctx)
        ctx.fence_undo(self.definition.steps[name].operation, step=self.steps[name].key(name))

    def _note_fence(self, step: str, fence: Fence, ctx: Context) -> None:
        self.steps[step].fence = fence
        ctx.establish(f"{self._undo_name(step)} fence", fence)

    def _follow_up(self, ctx: Context, backoff_times: int) -> None:
        for name in self._to_follow_up():
            step, progress = self.definition.steps[name], self.steps[name]
            if progress.undo is Undo.DUE:
                self._send_undo(step, ctx)
            if progress.fence is Fence.ASKED:
                ctx.fence_undo(step.operation, step=progress.key(name))
            if progress.attested or (self.cancelling and progress.outcome is Outcome.UNKNOWN):
                ctx.inquire(step.operation, step=progress.key(name))
            elif self._is_retried(progress):
                # The command itself, since an inquiry would fence a step that has to happen.
                if progress.outcome is Outcome.FAILED:
                    self.steps[name] = Progress(attempt=progress.attempt + 1)
                self._send(step, ctx)
        self.backoff_times = backoff_times
        ctx.schedule(INQUIRE_AFTER, times=backoff_times)
