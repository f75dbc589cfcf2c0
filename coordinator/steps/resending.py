"""What a saga of steps sends again until it is answered, and when.

A step that stays silent is sent again under its id. That reminder is no fence, so it harms no
command that is only waiting in a queue. If reminders bring no answer, the saga is escalated.

While a cancelling saga has an unknown outcome, it sends inquiries. An inquiry is also a fence: a
participant that has not seen the command answers "failed" and refuses the command from then on.
Inquiries and compensations are repeated with back-off until they are answered. If that takes too
long, the saga is escalated to an operator, and goes on asking.
"""

from itertools import chain
from typing import TYPE_CHECKING

from ..core import backoff
from ..core.context import Context
from .call_table import Group
from .calls import Outcome, Progress, Undo
from .moves import Fence, Phase, StepState, Word

if TYPE_CHECKING:
    from .protocol import StepProtocol

INQUIRE_AFTER, REMIND_AFTER = "inquire_after", "remind_after"
# With the default deadlines, a retry that has backed off further comes later than a reminder.
_PROMPT_BACKOFF_TIMES = 10


class Resending:
    def __init__(self, protocol: "StepProtocol") -> None:
        self._protocol = protocol
        self._calls = protocol.calls
        self._course = protocol.course

    def set_deadlines(self, ctx: Context) -> None:
        course = self._course
        if not (has_reminders := any(self._reminded())):
            course.remind_times = 1
        ctx.keep_scheduled(REMIND_AFTER, has_reminders, times=course.remind_times)
        if not (has_follow_ups := any(self._followed_up())):
            course.inquire_times = 1
        ctx.keep_scheduled(INQUIRE_AFTER, has_follow_ups)

    def remind_soon(self, ctx: Context) -> None:
        """Before a new step is begun. Other steps must not delay its reminder, nor it theirs."""
        if self._course.remind_times > 1 or not any(self._reminded()):
            self._course.remind_times = 1
            ctx.schedule(REMIND_AFTER)

    def remind(self, ctx: Context) -> None:
        for step in self._protocol.in_order(*self._reminded()):
            self._calls.change(step, silent=True)
            self._protocol.send(step, ctx)
        self._course.remind_times = backoff.doubled(self._course.remind_times)

    def ask_again(self, ctx: Context) -> bool:
        """Send now what would be sent after its back-off. Returns whether there was anything."""
        silent = self._protocol.in_order([*filter(self._is_reminded, self._calls.silent)])
        for step in silent:
            self._protocol.send(step, ctx)
        if silent:
            self.remind_soon(ctx)
        # An operator who skips a reminder's record leaves nothing that would send the next one.
        if was_skipped := any(self._reminded()) and not ctx.is_scheduled(REMIND_AFTER):
            ctx.schedule(REMIND_AFTER, times=0)
        if has_follow_ups := any(self._followed_up()):
            self.follow_up(ctx)
        return has_follow_ups or was_skipped or bool(silent)

    def follow_up_again(self, ctx: Context) -> None:
        retried = map(self._calls.steps.__getitem__, self._retried())
        has_new_effects = any(one.outcome is Outcome.FAILED or one.attempt > 1 for one in retried)
        times = backoff.doubled(self._course.inquire_times, has_new_effects=has_new_effects)
        self.follow_up(ctx, times)

    def follow_up(self, ctx: Context, times: int = 1) -> None:
        protocol, inquired, retried = self._protocol, {*chain(*self.inquired())}, {*self._retried()}
        for step in protocol.in_order(*self._followed_up()):
            is_withdrawn = step.state is StepState.WITHDRAWING
            if step.undo is Undo.DUE and not is_withdrawn:
                protocol.send_undo(step, ctx)
            # A terminating saga's child says what became of its cancel when it has ended.
            if step.fence is Fence.ASKED or (is_withdrawn and not step.call.is_to_saga):
                ctx.fence_undo(protocol.operation_of(step), step=step.label)
            if step.key in inquired:
                is_unwanted = self._course.is_stopping
                ctx.inquire(protocol.operation_of(step), step=step.label, abandon=is_unwanted)
            elif step.key in retried:
                # Send the command again, since an inquiry would fence a step that has to happen.
                if step.outcome is Outcome.FAILED:
                    self._begin_next_attempt(step)
                protocol.send(step, ctx)
        self._course.inquire_times = times
        ctx.schedule(INQUIRE_AFTER, times=times)

    def _begin_next_attempt(self, step: Progress) -> None:
        self._calls.set_result(step, None)
        self._calls.change(
            step,
            call=self._protocol.source.call_for_next_attempt(step),
            attempt=step.attempt + 1,
            state=StepState.UNKNOWN,
            word=Word.PARTICIPANT,
            fence=Fence.NONE,
            ruling=None,
        )

    # Which steps are sent again, and how. These change nothing.

    def inquired(self) -> tuple[Group, ...]:
        calls = self._calls
        if self._course.intends_to_cancel:
            return calls.attested, calls.undecided
        if self._course.is_terminating:  # An inquiry would cancel a child.
            return calls.attested, calls.undecided_at_participants
        return calls.attested, [] if self._course.is_past_return else calls.overdue

    def is_retried(self, step: Progress) -> bool:
        return self._course.is_past_return and step.key in self._calls.to_retry

    def has_silent_steps(self) -> bool:
        return any(map(self._is_reminded, self._calls.silent))

    def _retried(self) -> Group:
        return self._calls.to_retry if self._course.phase is Phase.RETRYING else []

    def _followed_up(self) -> tuple[Group, ...]:
        """Something about these is sent again, with back-off, until it is answered."""
        return self._calls.undo_due, self._calls.fencing, self._retried(), *self.inquired()

    def _reminded(self) -> tuple[Group, ...]:
        """Their outcomes are awaited, and nothing else will soon ask for them again."""
        if self._course.is_stopping:
            return ()
        if self._calls.overdue and self._reminds_overdue():
            return self._calls.awaited, self._calls.overdue_at_participants
        return (self._calls.awaited,)

    def _is_reminded(self, silent: str) -> bool:
        step = self._calls.steps[silent]
        is_due = step.disputed or not step.overdue or self._reminds_overdue()
        return is_due and not self._course.is_stopping

    def _reminds_overdue(self) -> bool:
        course = self._course
        has_backed_off = course.inquire_times > _PROMPT_BACKOFF_TIMES
        return course.phase is Phase.PAST_RETURN or (
            course.phase is Phase.RETRYING and has_backed_off
        )
