"""The step protocol: the engine of every saga of steps. moves.py has its states and its theory.

This file has what follows from the states: which commands are due, which deadlines are armed, and
when the saga settles. replies.py and rulings.py record what participants and operators say,
and resending.py repeats what they have not answered.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from pydantic import BaseModel

from ...shared.wire.messages import Message, Operation, OperationId
from ..core.context import Command, Context
from ..core.definition import STEP_TIMEOUT_PREFIX, Deadline, Handler
from ..core.engine import Conclusion
from ..core.fields import Fields
from ..core.instance import Standing, Verdict
from ..core.operator_messages import Cancel, Resolve, Retry, Terminate
from ..core.state import Changes
from . import replies, rulings
from .call_table import CallTable, Group
from .calls import COURSE, KEPT, TIMEOUT, Call, CallKind, KeptSteps, Outcome, Progress, Undo
from .moves import PHASES, Fence, Hold, Phase, StepState, Word, moved
from .resending import Resending
from .source import Source
from .standing import standing_of
from .undo_order import UndoOrder

ESCALATE_AFTER = "escalate_after"

_KEPT_LISTED_MAX = 20

_ENDS = {Phase.CANCELLING: Phase.CANCELLED, Phase.TERMINATING: Phase.TERMINATED}
_REVERSED = {
    StepState.SUCCEEDED: StepState.FAILED,
    StepState.UNDO_DUE: StepState.FAILED,
    StepState.DISOWNED: StepState.FAILED,
    StepState.UNDONE: StepState.FAILED_AND_UNDONE,
    StepState.WITHDRAWING: StepState.FAILED,
    StepState.KEPT: StepState.CLOSED,
    StepState.CLOSED: StepState.KEPT,
    StepState.FAILED: StepState.SUCCEEDED,
    StepState.FAILED_AND_UNDONE: StepState.UNDONE,
}


class StepProtocol:
    def __init__(
        self, source: Source, fields: Fields, calls: CallTable, parts: Mapping[str, str]
    ) -> None:
        self.source = source
        self.fields = fields
        self.calls = calls
        self._stored_course = parts.get(COURSE.prefix, "{}")
        self.course = COURSE.read(self._stored_course)
        self.kept = KEPT.get(parts) or KeptSteps()
        self._has_new_kept = False
        self.resending = Resending(self)
        # By `Handler.part`: the objects whose methods handle messages and deadlines.
        self.parts: dict[str, object] = {"protocol": self}

    # What `decide` calls.

    def handle(self, declared: Handler | Deadline, *arguments: Any) -> Verdict | None:
        part = self.parts[declared.part] if declared.part else self.view()
        verdict: Verdict | None = getattr(part, declared.method)(*arguments)
        return verdict

    def on_keyed_deadline(self, name: str, ctx: Context) -> Verdict:
        if name.startswith(STEP_TIMEOUT_PREFIX):
            return self.on_timeout(ctx)
        return self.source.on_timer(name, ctx)

    def on_rejected(self, ctx: Context) -> Verdict | None:
        return replies.on_fence_unsupported(self, ctx)

    def conclude(self, ctx: Context) -> Conclusion:
        saga: Any = self.fields.saga
        standing = self.view().standing() if saga._has_own_standing else self.standing()
        changes: Changes = {}
        if (course := COURSE.write(self.course)) != self._stored_course:
            changes[COURSE.prefix] = self._stored_course = course
        if self._has_new_kept:
            KEPT.put(changes, "", self.kept)
            self._has_new_kept = False
        self.source.write(changes)
        self.fields.write(changes)
        changes |= self.calls.take_changes()
        new_round, has_kept = self.source.take_new_round(), self.kept.count > 0
        return Conclusion(standing, changes, self.source.failure, None, new_round, has_kept)

    def view(self) -> Any:
        saga = self.fields.read()
        object.__setattr__(saga, "_protocol", self)
        return saga

    def close(self) -> None:
        vars(self.source).clear()
        vars(self).clear()

    def standing(self) -> Standing:
        source = self.source
        return standing_of(
            self.course,
            self.calls,
            source.waits(),
            is_parked=source.failure is not None,
            unread=source.unread(),
        )

    # Events. Each records what it proves.

    def on_start(self, event: Message, ctx: Context) -> Verdict | None:
        if self.course.parent:
            return ctx.reject("this id belongs to a child of another saga")
        self.advance(ctx)
        return None

    def on_reply(self, event: BaseModel, ctx: Context) -> Verdict:
        return replies.on_reply(self, ctx)

    def on_outcome(
        self, step: Progress, outcome: Outcome, result: dict[str, Any] | None, ctx: Context
    ) -> Verdict:
        """Its participant says that the step has succeeded, or that it has failed."""
        self.hear_participant(step)
        if not step.is_committed:
            self.calls.set_result(step, step.result or result)
        if step.state is StepState.UNKNOWN:
            verdict = Verdict.LATE if self.course.is_stopping else Verdict.APPLIED
            self.learn(step, outcome, ctx)
            return verdict
        if step.word is Word.BY_HAND and outcome is Outcome.SUCCEEDED:
            ctx.note = f"an operator has done {step.key} too, so it may have happened twice"
        elif step.outcome in (outcome, Outcome.TERMINATED) or step.is_final:
            return Verdict.DUPLICATE
        return self.dispute(step, ctx)

    def on_timeout(self, ctx: Context) -> Verdict:
        """A timeout sets the intent to cancel, and proves nothing about any outcome."""
        late = [self.calls.steps[key] for key in self.calls.watched.get(ctx.message.type, ())]
        for step in late:
            self.calls.change(step, overdue=True)
        if self.course.is_past_return or not (late and all(step.call.inquires for step in late)):
            names = ", ".join(step.key for step in late[:3])
            self.give_up(ctx, f"{names or 'a dispute'} timed out")
        self.advance(ctx)
        return Verdict.APPLIED

    def on_cancel(self, event: Cancel, ctx: Context) -> Verdict:
        if self.course.intends_to_cancel:
            return Verdict.DUPLICATE
        if self.course.is_terminating:
            return ctx.reject(f"it is {self.course.phase}, so nothing is undone")
        if self.course.is_settled:
            return ctx.reject("it has completed; undoing that is another workflow")
        if self.course.has_given_result:
            return ctx.reject("it has returned to its parent, so only the parent can cancel it")
        if self.course.is_past_return:
            return ctx.reject("it is past its point of no return")
        ctx.note = event.reason
        self.give_up(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def on_terminate(self, event: Terminate, ctx: Context) -> Verdict:
        if self.course.parent and not self.course.is_terminating and not self.course.is_settled:
            parent = OperationId.parse(self.course.parent).saga_id
            return ctx.reject(
                f"it is a child, and its parent counts on its answer; terminate {parent}"
            )
        ctx.note = f"{event.reason} ({event.by})" if event.by else event.reason
        return self.terminate(event.reason, ctx)

    def on_resolve(self, event: Resolve, ctx: Context) -> Verdict:
        return rulings.on_resolve(self, event, ctx)

    def on_retry(self, event: Retry, ctx: Context) -> Verdict:
        if not self.resending.ask_again(ctx):
            return ctx.reject("no inquiry or compensation is open")
        return Verdict.APPLIED

    def on_inquire_after(self, ctx: Context) -> None:
        self.resending.follow_up_again(ctx)

    def on_remind_after(self, ctx: Context) -> None:
        self.resending.remind(ctx)
        self.advance(ctx)

    def on_escalate_after(self, ctx: Context) -> None:
        self.course.escalated = True
        ctx.establish("escalation", "raised")

    # Moves.

    def move(self, phase: Phase) -> None:
        self.course.phase = moved(self.course.phase, phase)
        self.calls.undo_order = None

    def learn(
        self, step: Progress, outcome: Outcome, ctx: Context, *, is_undone: bool = False
    ) -> None:
        """Record a step's outcome, and what it means for the saga."""
        calls, course, state = self.calls, self.course, step.state
        was_watched = state is StepState.UNKNOWN and not step.overdue
        if state is StepState.UNKNOWN:
            state = StepState.UNDONE if is_undone else StepState(outcome)
        elif step.outcome is not outcome:
            # A commit has not kept a success that the function went on without.
            is_unwanted = state is StepState.CLOSED and step.passed_over
            state = StepState.SUCCEEDED if is_unwanted else _REVERSED[state]
        was_committed, was_kept = step.is_committed, step.state is StepState.KEPT
        overdue = outcome is Outcome.FAILED and course.is_past_return and not was_committed
        calls.change(step, state=state, silent=False, overdue=overdue)
        ctx.establish(step.key, outcome)
        if was_kept != (state in (StepState.KEPT, StepState.TERMINATED)):
            self._note_kept(step)
        if was_committed:
            return  # The saga has gone on from there, and only its record changes.
        deadline = step.call.deadline
        if was_watched and deadline not in ("", TIMEOUT) and not calls.watched[deadline]:
            ctx.cancel(deadline)
        if step is calls.point_of_no_return:
            self._follow_point_of_no_return(ctx)
        if outcome is Outcome.FAILED and course.is_past_return:
            self.give_up(ctx)
        self.source.on_outcome(step, ctx)

    def reopen(self, ctx: Context) -> None:
        (before_the_end,) = PHASES[self.course.phase]
        self.move(before_the_end)
        ctx.reopen()
        self.pass_point_of_no_return()

    def pass_point_of_no_return(self) -> None:
        if self.course.phase is Phase.FORWARD and self._has_point_of_no_return_succeeded():
            self.move(Phase.PAST_RETURN)

    def _has_point_of_no_return_succeeded(self) -> bool:
        """One that a workflow's function went on without does not count."""
        step = self.calls.point_of_no_return
        return bool(step and step.outcome is Outcome.SUCCEEDED and not step.passed_over)

    def _follow_point_of_no_return(self, ctx: Context) -> None:
        course = self.course
        if not self._has_point_of_no_return_succeeded():
            if course.is_past_return:
                self.move(Phase.FORWARD)
        elif course.phase is Phase.FORWARD:
            self.move(Phase.PAST_RETURN)
        elif course.phase is Phase.CANCELLING and self._is_intact(ctx):
            self.move(Phase.PAST_RETURN)
            course.escalated, course.reason = False, ""
            ctx.establish("intent", "overtaken by the point of no return")

    def _is_intact(self, ctx: Context) -> bool:
        """Whether no step that it needs has failed, and nothing has been undone or given away."""
        steps = self.calls.steps.values()
        if ctx.reopened and (self.course.parent or any(one.hold is not Hold.HELD for one in steps)):
            return False
        return not (self.calls.failed or any(step.undo is not Undo.NOT_DUE for step in steps))

    def give_up(self, ctx: Context, reason: str = "") -> None:
        """Set the intent to cancel or, past the point of no return, begin to retry."""
        if self.course.is_past_return:
            self.move(Phase.RETRYING)
            self.source.on_retrying()
        elif self.course.phase is Phase.FORWARD:
            self.move(Phase.CANCELLING)
            self.course.reason = reason or ctx.note or ctx.message.type
            ctx.cancel(TIMEOUT)
            ctx.establish("intent", "to cancel")
            # An inquiry stops a child that is still running, so it is not left until later.
            for step in self.in_order(self.calls.unanswered_sagas):
                ctx.inquire(self.operation_of(step), step=step.label)

    def commit(self) -> None:
        """Keep each success so far. No outcome may be unknown."""
        calls = self.calls
        keys = [*calls.uncommitted, *(calls.unwanted if self.course.is_terminating else ())]
        for step in sorted(map(calls.steps.__getitem__, keys), key=lambda step: step.call.number):
            state = StepState.KEPT if step.stands else StepState.CLOSED
            calls.change(step, state=state, overdue=False)
            if step.stands:
                self._note_kept(step)
        calls.point_of_no_return = None
        if self.course.is_past_return:
            self.move(Phase.FORWARD)

    def _note_kept(self, step: Progress) -> None:
        """It has come to stand for good, or a ruling has found that it never did."""
        if not step.call.harmless:
            self.list_as_kept(step.step, stands=step.stands)

    def list_as_kept(self, name: str, *, stands: bool = True) -> None:
        others = [other for other in self.kept.steps if other != name]
        listed = [*others, name][-_KEPT_LISTED_MAX:] if stands else others
        self.kept = KeptSteps(self.kept.count + (1 if stands else -1), tuple(listed))
        self._has_new_kept = True

    def terminate(self, reason: str, ctx: Context) -> Verdict:
        course = self.course
        if course.is_terminating:
            return Verdict.DUPLICATE
        if course.is_settled:
            return ctx.reject(f"it has ended as {course.phase}")
        self.move(Phase.TERMINATING)
        course.reason, course.escalated = reason, False
        ctx.cancel(TIMEOUT)
        ctx.cancel(ESCALATE_AFTER)
        ctx.establish("intent", "to terminate")
        for step in self.in_order(self.calls.undo_due):
            self.calls.change(step, state=StepState.WITHDRAWING)
        # A command that is still in a queue must be fenced before it runs, so this does not wait.
        self.resending.follow_up(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def hear_participant(self, step: Progress) -> None:
        if step.word is Word.ATTESTED:
            self.calls.change(step, word=Word.PARTICIPANT)

    def dispute(self, step: Progress, ctx: Context) -> Verdict:
        """Two opposite outcomes for one step. Only an operator can close that."""
        self.calls.change(step, word=Word.DISPUTED)
        ctx.establish(f"{step.key} dispute", "open")
        return Verdict.CONFLICT

    def note_fence(self, step: Progress, fence: Fence, ctx: Context) -> None:
        self.calls.change(step, fence=fence)
        ctx.establish(f"{step.undo_name} fence", fence)

    # What follows from the state.

    def advance(self, ctx: Context) -> None:
        """Send what is due, settle if the evidence allows it, and set the deadlines to match."""
        course, has_just_settled = self.course, False
        if not course.is_settled:
            if course.phase is Phase.TERMINATING:
                self.source.stop_children(ctx)
            elif course.phase is not Phase.CANCELLING:
                self.source.go_forward(ctx)
            if course.phase is Phase.CANCELLING:  # The source may just have given up.
                self.compensate(ctx)
            if has_just_settled := self.can_settle():
                if course.phase is Phase.TERMINATING:
                    self.commit()
                self.move(_ENDS.get(course.phase, Phase.COMPLETED))
                course.escalated = False
                ctx.end(course.phase.value)
        self._set_deadlines(ctx)
        self.source.after_advance(ctx, has_just_settled=has_just_settled)

    def can_settle(self) -> bool:
        """An unknown outcome allows no ending."""
        calls = self.calls
        if self.course.phase is Phase.TERMINATING:
            return not (calls.undecided or calls.undo_due or calls.disputed or calls.releasing)
        if self.course.intends_to_cancel:
            return not self.calls.unclear
        return not self.calls.unfinished and self.source.has_finished()

    def compensate(self, ctx: Context) -> None:
        calls = self.calls
        calls.undo_order = calls.undo_order or UndoOrder(calls.steps, calls.joins)
        for step in self.in_order(calls.undo_order.take_unblocked()):
            if step.state is StepState.SUCCEEDED and step.call.undo and not step.call.harmless:
                calls.change(step, state=StepState.UNDO_DUE)
                self.send_undo(step, ctx)

    def _set_deadlines(self, ctx: Context) -> None:
        calls, course = self.calls, self.course
        if not (calls.watched.get(TIMEOUT) or calls.doubted):
            ctx.cancel(TIMEOUT)
        if not (is_troubled := self._is_troubled()):
            course.escalated = False
        if not course.escalated:
            ctx.keep_scheduled(ESCALATE_AFTER, is_troubled)
        self.resending.set_deadlines(ctx)

    def _is_troubled(self) -> bool:
        """Whether it is escalated if it goes on like this for long."""
        if self.course.phase in (Phase.CANCELLING, Phase.TERMINATING, Phase.RETRYING):
            return True
        if self.course.is_settled:
            return False
        return self.resending.has_silent_steps() or self.source.is_troubled()

    # Commands.

    def operation_of(self, step: Progress) -> Operation[Any, Any]:
        return self.source.operation_of(step)

    def begin(self, key: str, call: Call, timeout_s: float | None, ctx: Context) -> Progress:
        step = self.calls.add(key, call)
        self.send(step, ctx)
        if call.deadline:
            ctx.schedule(call.deadline, times=timeout_s or 1)
        return step

    def send(self, step: Progress, ctx: Context) -> None:
        """The command as it was stored, whatever the code would make of it now."""
        action = ctx.operation_id(step.label)
        recipient = self.operation_of(step).recipient(action)
        labels = ctx._labels if step.call.kind is CallKind.CHILD else None
        data, sent_us = step.call.data or {}, step.call.sent_us
        ctx.commands.append(Command(step.call.name, recipient, action, data, None, labels, sent_us))

    def send_undo(self, step: Progress, ctx: Context) -> None:
        ctx.undo(self.operation_of(step), self.source.undo_data(step), step=step.label)

    def in_order(self, *groups: Group) -> list[Progress]:
        return [self.calls.steps[key] for key in self.source.in_order({*chain(*groups)})]
