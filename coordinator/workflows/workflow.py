"""`Workflow`: a saga whose plan comes from running an `async def`.

Theory of operation

The function never runs for long, and it is not what is stored. Each of its calls is stored under
its key, with the answer once there is one. To go on, the function is run again from the top and
given the stored answers in the order in which it first got them (execution.py). The calls that it
then makes for the first time become new steps of the saga's plan (function.py).

Everything after that is the step protocol, as for a `StepSaga`: timeouts, inquiries, compensation
in the order of the plan, disputes and escalation. None of it needs the function. So an error in
the function parks only the function, and the saga can still be cancelled and undone.

This file has the replies and timers, and what follows from the state. The base classes have the
messages (inbox.py), a child's answers to its parent (as_child.py) and the declarations.
"""

from typing import Any, Self

from pydantic import BaseModel

from ...shared.wire.messages import Message, action_id
from ..core import backoff
from ..core.context import Command, Context
from ..core.definition import TIMER_PREFIX, deadline
from ..core.instance import Instance, Standing, Verdict
from ..core.operator_messages import Cancel, Resolve, Retry
from ..core.saga import Saga
from ..steps.progress import Outcome, Progress
from ..steps.protocol import TIMEOUT
from .business_keys import CLAIM, KEY_PREFIX, Claimed
from .calls import CallKind, WorkflowProgress
from .children import ChildOperation, child_id
from .declarations import DeclaredWorkflow
from .function import RESEND_AFTER, RESUME_AFTER

# A longer list in a `Standing` ends with how many names are left out.
NAMES_LISTED_MAX = 20


class Workflow(DeclaredWorkflow, on_error="park"):
    """`class Checkout(Workflow, type="checkout", version=1)`, with `async def run(self, flow)`.

    A subclass declares its starting message as `request: Type`, and lists the `operations` that
    it sends, the messages that it `receives` and the workflows that are its `children`.
    """

    @classmethod
    def create(cls, event: Any) -> Self:
        return cls(request=event, version=cls.definition.version)

    def _resume(self, saga_id: str, instance: Instance) -> None:
        self.version = instance.plan_version
        super()._resume(saga_id, instance)

    @classmethod
    def _class_for(cls, saga_id: str) -> type[Saga]:
        return cls._keys if saga_id.startswith(KEY_PREFIX) else cls

    # The start, outcomes and timers.

    def on_start(self, event: Message, ctx: Context) -> Verdict | None:  # type: ignore[override]
        if self.parent:
            return ctx.reject("this id belongs to a child of another saga")
        self._run(ctx)
        self.advance(ctx)
        return None

    def on_reply(self, event: BaseModel, ctx: Context) -> Verdict:
        answered, kind = ctx.message.operationid or "", ctx.message.type
        key = action_id(answered).rpartition("/")[2].partition("~")[0]
        call = self.calls.get(key)
        if call and call.kind is CallKind.NOTIFY:
            return self._on_notified(key, ctx)
        if call and kind == CLAIM.undone.message_type:
            return self._on_key_released(key, ctx)
        if call and isinstance(event, Claimed) and not self._wants_key(key, ctx):
            # A key remembers only its latest claims, so a repeat of an old one can take it.
            operation = self._saga_plan.steps[key].operation
            ctx.undo(operation, step=answered.rpartition("/")[2])
            return Verdict.DUPLICATE
        if call and (step := self._step_answered(ctx)):
            if kind == step.operation.failed.message_type and not call.order:
                self._call_to_change(key).answer = ctx.message.data
            elif kind == step.operation.succeeded.message_type:
                if isinstance(event, Claimed) and self.steps[key].outcome is Outcome.UNKNOWN:
                    for message in event.messages:
                        self._take_in(message.model_copy(update={"claim": key}), ctx)
                    ctx.message = ctx.message.model_copy(update={"data": {}})
                elif call.kind is CallKind.CHILD and self.is_committed:
                    self._release_child(key, ctx)
        return super().on_reply(event, ctx)

    def learn(self, step: str, outcome: Outcome, ctx: Context) -> None:
        call, progress = self.calls[step], self.steps[step]
        watching, progress.deadline = progress.deadline, TIMEOUT
        progress.overdue = outcome is Outcome.FAILED and self.past_return
        if watching not in ("", TIMEOUT) and not self._has_step(lambda p: p.deadline == watching):
            ctx.cancel(watching)
        super().learn(step, outcome, ctx)
        if not call.order:
            if step not in self.ready:
                self.ready.append(step)
        elif call.refused != (outcome is Outcome.FAILED):
            # A ruling has reversed what the function was told, and the function cannot go back.
            ctx.note = f"{ctx.note}; the workflow had been told the opposite".removeprefix("; ")
            self.give_up(ctx)
            self.escalated |= self.past_return

    def _on_failure(self, step: str, ctx: Context) -> None:
        """The function decides what a refusal means, unless it is too late to do without it."""
        if self.past_return:
            self.give_up(ctx)

    def give_up(self, ctx: Context) -> None:
        was_cancelling = self.cancelling
        if self.past_return:
            self.retrying = True  # The timeout of other steps goes on.
        else:
            super().give_up(ctx)
        if self.cancelling and not was_cancelling:
            self.reason = self.reason or ctx.note or ctx.message.type
            # An inquiry stops a child that is still running, so it is not left until later.
            for key in self._unanswered_sagas():
                ctx.inquire(self._saga_plan.steps[key].operation, step=self.steps[key].key(key))

    def on_timeout(self, ctx: Context) -> Verdict:
        return self._on_keyed_deadline(TIMEOUT, ctx)

    def _on_keyed_deadline(self, name: str, ctx: Context) -> Verdict:
        if name.startswith(TIMER_PREFIX):
            self._on_timer(name.removeprefix(TIMER_PREFIX), ctx)
        else:
            late = self._steps_where(lambda p: p.deadline == name and p.outcome is Outcome.UNKNOWN)
            for key in late:
                self.steps[key].overdue, self.steps[key].deadline = True, ""
            if self.past_return or not (late and all(self.calls[key].inquires for key in late)):
                self.reason = self.reason or f"{', '.join(late[:3]) or 'a dispute'} timed out"
                self.give_up(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def on_cancel(self, event: Cancel, ctx: Context) -> Verdict:
        if self.has_told_parent and not (self.settled or self.cancelling):
            return ctx.reject("it has returned to its parent, so only the parent can cancel it")
        return super().on_cancel(event, ctx)

    def on_retry(self, event: Retry, ctx: Context) -> Verdict:
        if not (self._is_parked() or self._has_resends()):
            return super().on_retry(event, ctx)
        self._ask_again(ctx)
        self._resend(ctx)
        self._resend_soon(ctx)
        if self._is_parked():
            self._run(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def _rule(self, step: str, event: Resolve, ctx: Context) -> Verdict:
        progress = self.steps[step]
        is_between_attempts = progress.outcome is Outcome.FAILED and self._is_retried(progress)
        if progress.is_saga and not (progress.disputed or is_between_attempts):
            child = child_id(ctx.operation_id(progress.key(step)))
            is_child = self.calls[step].kind is CallKind.CHILD
            return ctx.reject(
                f"{step} is the child {child}; cancel or resolve that"
                if is_child
                else f"{step} is a business key, which answers by itself"
            )
        return super()._rule(step, event, ctx)

    @deadline(RESUME_AFTER, after="1s")
    def on_resume_after(self, ctx: Context) -> None:
        """Try the parked function again. The code may have been mended since."""
        self.resume_times = backoff.doubled(self.resume_times)
        self._run(ctx)
        if self.error is None:
            ctx.establish("function", "going on")
        self.advance(ctx)

    # What is sent again until it is answered, but has no timeout: commands to other sagas, the
    # answer to the parent, and notifications.

    @deadline(RESEND_AFTER, after="2s")
    def on_resend_after(self, ctx: Context) -> None:
        self.resend_times = backoff.doubled(self.resend_times)
        self._resend(ctx)
        self.advance(ctx)

    def _resend(self, ctx: Context) -> None:
        for key in () if self.cancelling else self._unanswered_sagas():
            self._send(self._saga_plan.steps[key], ctx)
        for key, tries in list(self.notifying.items()):
            self._send_call(key, key, ctx)
            self.notifying[key] = tries - 1
            if tries == 1:
                del self.notifying[key]
        for key in self.releasing:
            self._send_undo(self._saga_plan.steps[key], ctx)
        for key in self.syncing:
            self._ask_keys(key, ctx)
        if self._awaits_parent():
            self._answer_parent(ctx)

    def _has_resends(self) -> bool:
        is_waiting = not self.cancelling and self._has_step(_is_unanswered_saga)
        is_asking = self.notifying or self.releasing or self.syncing
        return bool(is_waiting or is_asking or self._awaits_parent())

    def _unanswered_sagas(self) -> list[str]:
        return self._steps_where(_is_unanswered_saga)

    def _on_notified(self, key: str, ctx: Context) -> Verdict:
        if ctx.message.type == self._operation_of(self.calls[key]).pending.message_type:
            return Verdict.APPLIED
        ctx.note = str(ctx.message.data.get("reason") or "")
        was_waiting = self.notifying.pop(key, None) is not None
        self.advance(ctx)
        return Verdict.APPLIED if was_waiting else Verdict.DUPLICATE

    def _wants_key(self, key: str, ctx: Context) -> bool:
        progress = self.steps[key]
        is_current = ctx.message.operationid == ctx.operation_id(progress.key(key))
        return is_current and progress.outcome is not Outcome.FAILED and not self.settled

    def _on_key_released(self, key: str, ctx: Context) -> Verdict:
        if key not in self.releasing:
            return Verdict.DUPLICATE
        self.releasing.remove(key)
        self.advance(ctx)
        return Verdict.APPLIED

    # As a parent.

    def _release_child(self, key: str, ctx: Context) -> None:
        operation = self._saga_plan.steps[key].operation
        assert isinstance(operation, ChildOperation)
        action = ctx.operation_id(self.steps[key].key(key))
        ctx.commands.append(Command(operation.release, operation.recipient(action), action, {}))

    def _succeeded_sagas(self, kind: CallKind) -> list[str]:
        keys = self._steps_where(lambda p: p.is_saga and p.outcome is Outcome.SUCCEEDED)
        return [key for key in keys if self.calls[key].kind is kind]

    # What follows from the state.

    def advance(self, ctx: Context) -> None:
        was_settled = self.settled
        self.retrying = self.retrying and self._has_step(self._is_retried)
        super().advance(ctx)
        if not (self.cancelling or self._is_troubled()):
            self.reason = ""
        if self.cancelling:
            self._discard_execution()
        elif self.parent and not self.has_told_parent and self._is_all_done():
            self.has_told_parent = True
            self._answer_parent(ctx)
            self._resend_soon(ctx)
        if not self.is_committed and (self.past_return or self.settled == "completed"):
            self.is_committed = True
            for key in self._succeeded_sagas(CallKind.CHILD):
                self._release_child(key, ctx)
        if self.settled and not was_settled:
            self._on_settled(ctx)
        if self.parent and self.settled == "cancelled" and not self.has_told_failure:
            self._tell_failure_once_fenced(ctx)
        self._set_deadlines(ctx)

    def _on_settled(self, ctx: Context) -> None:
        self.waits, self.ready, self.syncing = [], [], {}
        if self.settled == "cancelled" and self.is_cancelled_by_parent:
            self._tell_parent(self._as_child.undone, ctx)
        self.releasing = self._succeeded_sagas(CallKind.CORRELATE)
        self.resend_times = 1
        for key in self.releasing:
            self._send_undo(self._saga_plan.steps[key], ctx)

    def _set_deadlines(self, ctx: Context) -> None:
        if not self._has_step(_is_under_default_timeout):
            ctx.cancel(TIMEOUT)
        if self.cancelling:
            self.error = ctx.failure = None  # Nothing needs the function any more.
        for name, is_wanted, times in (
            (RESEND_AFTER, self._has_resends(), self.resend_times),
            (RESUME_AFTER, self._is_parked(), self.resume_times),
        ):
            if not is_wanted:
                ctx.cancel(name)
            elif not ctx.is_scheduled(name):
                ctx.schedule(name, times=times)

    def standing(self) -> Standing:
        standing = super().standing()
        if unread := self.never_read():
            standing.unread = len(unread)
        waiting_for = standing.waiting_for
        if not (self.settled or self.cancelling):
            waiting_for += (*self.waits, *(["parent"] if self.has_told_parent else []))
            waiting_for = ("function", *waiting_for) if self.error else waiting_for
        if waiting_for == standing.waiting_for and len(waiting_for) <= NAMES_LISTED_MAX:
            return standing
        lists = {"unknown": standing.unknown, "due": standing.due, "waiting_for": waiting_for}
        return standing.model_copy(update={key: _shortened(names) for key, names in lists.items()})

    def _is_parked(self) -> bool:
        return self.error is not None

    def _is_troubled(self) -> bool:
        if self.settled:
            return False
        is_money_parked = self._is_parked() and self.at_risk_cents() > 0
        is_asking = bool(self.syncing) or self._has_step(self._is_inquired)
        return super()._is_troubled() or is_money_parked or is_asking

    def _is_all_done(self) -> bool:
        return self.returned is not None and not self._has_step(_is_unfinished)

    def _has_finished(self) -> bool:
        return self._is_all_done() and (self.parent is None or self.is_released)

    def _is_inquired(self, progress: Any) -> bool:
        is_overdue = progress.overdue and progress.outcome is Outcome.UNKNOWN
        return super()._is_inquired(progress) or (is_overdue and not self.past_return)

    def _is_reminded(self, progress: Any) -> bool:
        return not progress.is_saga and super()._is_reminded(progress)

    def _is_retried(self, progress: Any) -> bool:
        return progress.overdue and not progress.passed_over and super()._is_retried(progress)

    def _next_attempt(self, progress: Any) -> Progress:
        attempt, is_saga = progress.attempt + 1, progress.is_saga
        return WorkflowProgress(attempt=attempt, deadline="", overdue=True, is_saga=is_saga)

    @property
    def past_return(self) -> bool:
        """A point of no return that the function went on without does not count."""
        return super().past_return and not self._has_passed_over_return()

    def _has_passed_over_return(self) -> bool:
        progress = self.steps.get(self._saga_plan.point_of_no_return or "")
        return bool(progress and progress.passed_over)

    def _is_intact(self) -> bool:
        """Once it has settled, it has released its business keys and answered its parent."""
        has_let_go = self.settled and (self.parent or self._succeeded_sagas(CallKind.CORRELATE))
        return super()._is_intact() and not (has_let_go or self._has_passed_over_return())

    def _is_needed(self, progress: Any) -> bool:
        return not progress.passed_over

    def _stranded(self) -> list[str]:
        """Also a step that the function went on without, if it turns out to have succeeded."""
        if self.past_return:
            return self._steps_where(lambda p: p.passed_over and p.stands)
        return super()._stranded()

    def _needs_result(self, step: str) -> bool:
        return not self.calls[step].order and (
            not self.cancelling or self.calls[step].point_of_no_return
        )


def _is_unanswered_saga(progress: WorkflowProgress) -> bool:
    return progress.is_saga and progress.outcome is Outcome.UNKNOWN


def _is_under_default_timeout(progress: WorkflowProgress) -> bool:
    is_awaited = progress.outcome is Outcome.UNKNOWN and progress.deadline == TIMEOUT
    return is_awaited or progress.disputed


def _is_unfinished(progress: WorkflowProgress) -> bool:
    if progress.passed_over:
        return progress.stands or progress.disputed
    return progress.outcome is not Outcome.SUCCEEDED or progress.disputed


def _shortened(names: tuple[str, ...]) -> tuple[str, ...]:
    """Each row of the history has these lists, so they must not grow with the steps."""
    if len(names) <= NAMES_LISTED_MAX:
        return names
    last = ("operator",) if "operator" in names[NAMES_LISTED_MAX:] else ()
    return (*names[:NAMES_LISTED_MAX], f"+{len(names) - NAMES_LISTED_MAX - len(last)} more", *last)
