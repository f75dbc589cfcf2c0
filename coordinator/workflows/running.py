"""A workflow as a source of steps, and the parts that it has beside the step protocol.

Theory of operation

The function never runs for long, and it is not what is stored. Each of its calls is stored under
its key, with the answer once there is one. While the saga is in the coordinator's cache, the
function waits where it stopped. Otherwise it is run again from the top, and given the stored
answers in the order in which it first got them (execution.py). The calls that it then makes for
the first time become new steps (function.py).

Everything after that is the step protocol, as for a `StepSaga`: timeouts, inquiries, compensation
in reverse, disputes and escalation. None of it needs the function. So an error in the function
parks only the function, and the saga can still be cancelled and undone.

The other parts are its waits and messages (inbox.py), its children, business keys and
notifications (relatives.py), its commits and rounds (rounds.py), and its own parent (parent.py).
"""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from ...shared.wire.messages import Operation
from ..core import backoff
from ..core.context import Context
from ..core.definition import TIMER_PREFIX
from ..core.fields import Fields
from ..core.instance import FunctionFailure, Verdict
from ..core.operator_messages import Retry
from ..core.saga import StateMismatch
from ..core.state import Changes, SagaState
from ..steps.call_table import CallTable
from ..steps.calls import Call, CallKind, Outcome, Progress, Told
from ..steps.moves import Phase, StepState
from ..steps.standing import at_risk_cents
from .business_keys import claim_on
from .function import Function
from .inbox import Inbox
from .parent import Parent
from .relatives import Relatives
from .rounds import Rounds

if TYPE_CHECKING:
    from .workflow import Workflow

RESEND_AFTER, RESUME_AFTER = "resend_after", "resume_after"


class RunningWorkflow:
    def __init__(
        self, workflow: "type[Workflow]", fields: Fields, state: SagaState, plan_version: int
    ) -> None:
        self.definition = workflow.definition
        self.calls = CallTable.stored(state.parts)
        self.protocol = workflow.protocol(self, fields, self.calls, state.parts)
        self.rounds = Rounds(self, state, plan_version)
        self.function = Function(self, state)
        self.inbox = Inbox(self, state)
        self.relatives = Relatives(self)
        self.parent = Parent(self, workflow._as_child)
        self.protocol.parts |= {
            "workflow": self,
            "inbox": self.inbox,
            "relatives": self.relatives,
            "parent": self.parent,
        }
        self._operations = workflow._operations
        # The function gets a copy of the fields, so they are written before it first runs.
        self._changes: Changes = {}
        fields.read()
        fields.write(self._changes)
        for progress in self.calls.all.values():
            self._check_operation(progress, fields.saga_id)

    def can_send(self, call: Call) -> bool:
        """Whether this code still has the call's operation, if it has one."""
        known = self._operations.get(call.name)
        return not call.to or bool(
            known and (known.participant, known.undo) == (call.to, call.undo)
        )

    def _check_operation(self, progress: Progress, saga_id: str) -> None:
        if self.can_send(call := progress.call):
            return
        where = "children" if call.kind is CallKind.CHILD else "operations"
        raise StateMismatch(
            f"{self.definition.type} {saga_id} has sent {call.name} to {call.to} as "
            f"{progress.key!r}, and may have to send it again or undo it. Keep it in `{where}`, "
            "with the same participant and undo, until such sagas are settled and pruned"
        )

    # Its own events.

    def on_retry(self, event: Retry, ctx: Context) -> Verdict:
        if not (self.failure or self._has_resends()):
            return self.protocol.on_retry(event, ctx)
        self.protocol.resending.ask_again(ctx)
        self._resend(ctx)
        self.resend_soon(ctx)
        if self.failure:
            self.function.run(ctx)
        self.protocol.advance(ctx)
        return Verdict.APPLIED

    def on_resume_after(self, ctx: Context) -> None:
        """Try the parked function again. The code may have been mended since."""
        course = self.protocol.course
        course.resume_times = backoff.doubled(course.resume_times)
        self.function.run(ctx)
        if self.failure is None:
            ctx.establish("function", "going on")
        self.protocol.advance(ctx)

    def on_resend_after(self, ctx: Context) -> None:
        course = self.protocol.course
        grown = backoff.doubled if self._expects_prompt_answer() else backoff.patient
        course.resend_times = grown(course.resend_times)
        self._resend(ctx)
        self.protocol.advance(ctx)

    def resend_soon(self, ctx: Context) -> None:
        """New calls put the deadline off. Rounds have no end, so later ones must not do that."""
        course = self.protocol.course
        if self.rounds.number == 1 or course.resend_times > 1 or not ctx.is_scheduled(RESEND_AFTER):
            course.resend_times = 1
            ctx.schedule(RESEND_AFTER)

    def _resend(self, ctx: Context) -> None:
        self.relatives.resend(ctx)
        for wait in self._syncing():
            self.inbox.ask_keys(wait, ctx)
        if self.parent.is_awaited:
            self.parent.send_answer(ctx)

    def _has_resends(self) -> bool:
        return self.relatives.has_resends() or bool(self._syncing()) or self.parent.is_awaited

    def _expects_prompt_answer(self) -> bool:
        """A running child, or the parent of a returned one, answers only when its work is done."""
        return self.relatives.expects_prompt_answer() or bool(self._syncing())

    def _syncing(self) -> Collection[Progress]:
        return () if self.protocol.course.is_settled else self.inbox.syncing.values()

    def may_be_overtaken(self) -> bool:
        """Whether its point of no return may yet succeed. The function would then go on."""
        step = self.calls.point_of_no_return
        is_unknown = step is not None and step.state is StepState.UNKNOWN
        return is_unknown and not self.protocol.course.is_terminating

    # What the step protocol asks of its source.

    @property
    def failure(self) -> FunctionFailure | None:
        return self.function.failure

    def go_forward(self, ctx: Context) -> None:
        if self.protocol.course.phase is Phase.RETRYING and not self.calls.to_retry:
            self.protocol.move(Phase.PAST_RETURN)
        self.function.go_on(ctx)

    def has_finished(self) -> bool:
        return self.function.result is not None and self.parent.lets_it_complete

    def on_outcome(self, step: Progress, ctx: Context) -> None:
        """The function decides what a refusal means, unless it is too late to do without it."""
        course, has_failed = self.protocol.course, step.outcome is Outcome.FAILED
        self.relatives.enter(step)
        if step.told is Told.NOTHING:
            is_retried = has_failed and course.is_past_return
            (self.function.unqueue if is_retried else self.function.queue)(step)
        elif step.passed_over != has_failed:
            # A ruling has reversed what the function was told, and the function cannot go back.
            ctx.note = f"{ctx.note}; the workflow had been told the opposite".removeprefix("; ")
            self.protocol.give_up(ctx)
            course.escalated |= course.is_past_return

    def on_retrying(self) -> None:
        """It retries only the steps that are overdue. The timeout of the others goes on."""

    def stop_children(self, ctx: Context) -> None:
        self.relatives.let_children_go(ctx)

    def on_timer(self, name: str, ctx: Context) -> Verdict:
        self.inbox.on_timer(name.removeprefix(TIMER_PREFIX), ctx)
        self.protocol.advance(ctx)
        return Verdict.APPLIED

    def after_advance(self, ctx: Context, *, has_just_settled: bool) -> None:
        course = self.protocol.course
        if course.is_stopping:  # Nothing needs the function any more.
            self.function.discard()
            self.function.failure = None
        self.parent.give_result_once_done(ctx)
        self.relatives.release_children(ctx)
        if has_just_settled:
            self.parent.confirm_cancel(ctx)
            self.relatives.release_keys(ctx)
            course.resend_times = 1
        self.parent.give_failure_once_fenced(ctx)
        self.parent.confirm_end(ctx)
        ctx.keep_scheduled(RESEND_AFTER, self._has_resends(), times=course.resend_times)
        ctx.keep_scheduled(RESUME_AFTER, self.function.failure, times=course.resume_times)

    def operation_of(self, step: Progress) -> Operation[Any, Any]:
        if step.call.kind is CallKind.CORRELATE:
            return claim_on(self.definition.type, step.call.data or {})
        return self._operations[step.call.name]

    def call_for_next_attempt(self, step: Progress) -> Call:
        return step.call

    def undo_data(self, step: Progress) -> None:
        return None

    def needs_result(self, step: Progress) -> bool:
        may_go_on = step.call.point_of_no_return or not self.protocol.course.intends_to_cancel
        return step.told is Told.NOTHING and may_go_on and not self.protocol.course.is_terminating

    def undo_needs_result(self, step: Progress) -> bool:
        return False

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys)

    def is_troubled(self) -> bool:
        if self.failure and at_risk_cents(self.protocol.course, self.calls) > 0:
            return True
        return any((self.inbox.syncing, self.calls.releasing, *self.protocol.resending.inquired()))

    def waits(self) -> Collection[str]:
        return self.inbox.waits

    def unread(self) -> int:
        has_finished = self.function.result is not None or self.protocol.course.is_stopping
        return self.inbox.unread() if has_finished and self.inbox.mailbox.all else 0

    def take_new_round(self) -> int | None:
        return self.rounds.take_new_round()

    def write(self, changes: Changes) -> None:
        changes |= self._changes
        self._changes = {}
        self.rounds.write(changes)
        self.function.write(changes)
        self.inbox.mailbox.write(changes)
