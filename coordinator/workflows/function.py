"""Runs a workflow's function as far as the stored answers allow, and begins its new calls."""

import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import ValidationError

from ...shared.errors import describe, explain
from ...shared.values import DURATION_S_MAX, Json
from ...shared.wire.data import to_data
from ..core.context import Context
from ..core.definition import STEP_TIMEOUT_PREFIX
from ..core.instance import FunctionFailure
from ..core.state import Changes, PartKind, SagaState
from ..steps.calls import COMMIT_KINDS, STEP_KINDS, TIMEOUT, CallKind, Outcome, Progress, Told
from ..steps.moves import StepState, Word
from .errors import Abort, StepRefused, WorkflowError
from .execution import Execution, Request
from .flow import Flow, check_size

if TYPE_CHECKING:
    from .running import RunningWorkflow

TEXT_LENGTH_MAX = 4000

# Once the function has returned: {"value": what it returned}.
RESULT = PartKind("result", Json, has_keys=False)


class Function:
    def __init__(self, workflow: "RunningWorkflow", state: SagaState) -> None:
        self.is_unstarted = not state.has_started
        self.result = RESULT.get(state.parts)
        self.failure = state.instance.failure if state.instance else None
        self._workflow = workflow
        self._calls = workflow.calls
        self._has_new_result = False
        self._execution: Execution | None = None
        answered = sorted((one for one in self._calls.all.values() if one.turn), key=_turn)
        self._last_turn = answered[-1].turn if answered else 0
        # The calls that have an answer which the function has yet to get, oldest first.
        self.ready = {one.key: one for one in answered if one.told is Told.NOTHING}

    def answer(self, progress: Progress, data: Json | None) -> None:
        """For a call that is no step."""
        self._calls.change(progress, state=StepState.SUCCEEDED, result=data)
        self.queue(progress)

    def queue(self, progress: Progress) -> None:
        if progress.key not in self.ready:
            self._calls.change(progress, turn=self._next_turn())
            self.ready[progress.key] = progress

    def unqueue(self, progress: Progress) -> None:
        if self.ready.pop(progress.key, None):
            self._calls.change(progress, turn=0)

    def go_on(self, ctx: Context) -> None:
        has_work = self.ready or self._workflow.rounds.pending
        if self.is_unstarted or (has_work and self.failure is None and self.result is None):
            self.run(ctx)

    def run(self, ctx: Context) -> None:
        """An error parks the function alone. What the record has established stays."""
        if self._calls.doubted:
            return  # The function must not build on an outcome that an operator may overturn.
        self.is_unstarted = False
        self._workflow.inbox.forget_unread()
        try:
            self._run_until_blocked(ctx)
        except Exception as error:
            self.discard()
            if self._workflow.definition.on_error == "stall":
                raise
            self._park(error, ctx)
        else:
            self.failure, self._workflow.protocol.course.resume_times = None, 1

    def discard(self) -> None:
        if self._execution:
            self._execution = None
            self._discard_execution()

    def write(self, changes: Changes) -> None:
        if self._has_new_result:
            RESULT.put(changes, "", self.result)
            self._has_new_result = False

    def _park(self, error: Exception, ctx: Context) -> None:
        ctx.note = _storable(describe(error))[:TEXT_LENGTH_MAX]
        trace = _storable("".join(traceback.format_exception(error)))[-TEXT_LENGTH_MAX:]
        since_us = self.failure.time_us if self.failure else ctx.time_us
        self.failure = FunctionFailure(ctx.note, trace, since_us)
        ctx.establish("function", "parked")

    def _run_until_blocked(self, ctx: Context) -> None:
        while not self._act_on(execution := self._execution or self._restore(), ctx):
            if self._workflow.rounds.go_on(ctx):
                self.discard()
                self.ready, self._last_turn = {}, 0
            elif progress := self._next_answer(ctx):
                self._tell(progress, execution)
            else:
                return

    def _restore(self) -> Execution:
        execution = self._execution = Execution(self._calls.all)
        # An engine can be dropped at any time, and must then close its coroutines in order.
        self._discard_execution = weakref.finalize(self, execution.discard)
        self.replay(execution)
        execution.check_all_reached()
        has_run = any(not one.is_carried for one in self._calls.all.values())
        if has_run and self.failure is None:
            # An earlier run has judged these, and found that the function handles them.
            execution.judged = len(execution.held)
        return execution

    def _tell(self, progress: Progress, execution: Execution) -> None:
        del self.ready[progress.key]
        if progress.outcome is Outcome.FAILED:
            self._calls.change(progress, told=Told.REFUSAL, turn=self._next_turn())
        else:
            self._calls.change(progress, told=Told.RESULT, turn=self._next_turn(), answer=None)
        execution.deliver(progress.key, progress.given, is_refusal=progress.passed_over)

    def start(self, execution: Execution) -> None:
        """With an object of its own, so that no run can affect the next."""
        fields, definition = self._workflow.protocol.fields, self._workflow.definition
        rounds = self._workflow.rounds
        flow = Flow(definition, fields.saga_id, rounds.version, rounds.read_number, execution)
        execution.start(fields.copy().run(flow))

    def replay(self, execution: Execution) -> None:
        """Start the function, and give it the answers that it has had, in their order."""
        self.start(execution)
        for progress in self.told():
            execution.deliver(progress.key, progress.given, is_refusal=progress.passed_over)

    def told(self) -> list[Progress]:
        return sorted(
            (one for one in self._calls.all.values() if one.turn and one.told is not Told.NOTHING),
            key=_turn,
        )

    @contextmanager
    def trial(self) -> Iterator[Execution]:
        trial = Execution(self._calls.all)
        try:
            yield trial
        finally:
            trial.discard()

    def _next_turn(self) -> int:
        self._last_turn += 1
        return self._last_turn

    def _next_answer(self, ctx: Context) -> Progress | None:
        """The oldest answer that the function may have. None also if this has cancelled it."""
        for key, progress in self.ready.items():
            if progress.outcome is Outcome.SUCCEEDED:
                return progress
            if progress.word is Word.RULED:
                # Its participant has said that it succeeded, so no fallback is safe.
                self._end_with(Abort(f"an operator has ruled that {key} failed"), ctx)
                return None
            if progress.word is not Word.ATTESTED:
                return progress
            # Only an operator says so. That is enough to cancel, but a fallback must wait until
            # the participant has fenced the step.
            if escaping := self._would_escape(refusing=progress):
                self._end_with(escaping, ctx)
                return None
        return None

    def _held_failure_that_escapes(self, execution: Execution) -> Exception | None:
        while execution.judged < len(execution.held):
            execution.judged += 1
            if escaping := self._would_escape(held=execution.judged - 1):
                return escaping
        return None

    def _would_escape(self, *, held: int = 0, refusing: Progress | None = None) -> Exception | None:
        """The exception that would end the function if it were told of a failure now, if any.

        `flow.all` holds a branch's failure back until the other branches have ended. If the
        function does not catch that failure, the wait is useless and the workflow can cancel at
        once. To find out, this runs a second copy of the function and gives it the failure. The
        answer is None if that copy goes on, or makes another call before it raises.

        The failure is the refusal of the step `refusing`, or else the one at index `held` among
        those that are held back.
        """
        with self.trial() as trial:
            self.replay(trial)
            calls_made = trial.calls_made
            if refusing:
                held = len(trial.held)
                trial.deliver(refusing.key, refusing.answer, is_refusal=True)
            if held < len(trial.held):
                trial.release(held)
            return trial.raised if trial.calls_made == calls_made else None

    def _act_on(self, execution: Execution, ctx: Context) -> bool:
        """Begin the new calls, or take the function's end. Returns whether it has ended."""
        requests, execution.new = execution.new, []
        if failure := execution.raised or self._held_failure_that_escapes(execution):
            is_past_return = self._workflow.protocol.course.is_past_return
            if isinstance(failure, Abort | StepRefused) and not is_past_return:
                # A notification that came before, such as one about the failure, is still sent.
                self._begin([one for one in requests if one.call.kind is CallKind.NOTIFY], ctx)
                self._give_replies(execution)
            self._end_with(failure, ctx)
            return True
        result = None
        if execution.has_returned:
            execution.check_all_awaited()
            result = self.as_result(execution.result)
        for request in requests:
            if request.until:
                request.timeout_s = _seconds_until(request, ctx.now)
            self.check(request, execution)
        self._give_replies(execution)
        for name, after in execution.joins.items():
            if name not in self._calls.joins:
                self._calls.add_join(name, after)
        execution.joins = {}
        self._begin(requests, ctx)
        if execution.has_returned:
            self.result, self._has_new_result = result, True
            self.discard()
        return execution.has_returned

    def _give_replies(self, execution: Execution) -> None:
        for key, answer in execution.replies:
            self._workflow.inbox.mailbox.answer(self._calls.all[key].question, answer)
        execution.replies = []

    def _end_with(self, failure: Exception, ctx: Context) -> None:
        if not isinstance(failure, Abort | StepRefused):
            raise failure
        if self._workflow.protocol.course.is_past_return:
            raise WorkflowError(
                f"{describe(failure)}, but the saga is past its point of no return, and cannot "
                "be cancelled"
            ) from failure
        self.discard()
        reason = _storable(str(failure))[:TEXT_LENGTH_MAX] or "aborted"
        ctx.note = ctx.note or reason
        self._workflow.protocol.give_up(ctx, reason)

    def as_result(self, value: object) -> Json:
        handler = self._workflow.definition.result
        assert handler, "each workflow declares what it returns"
        try:
            result = to_data(handler.model(value=value))
        except ValidationError as error:
            raise WorkflowError(
                f"`run` returned another type than it declares: {explain(error)}"
            ) from None
        check_size("the result of `run`", result)
        return result

    def check(self, request: Request, execution: Execution) -> None:
        """Before anything is sent: whatever the call does, the saga must be able to finish."""
        key, call = request.key, request.call
        is_past_return = self._workflow.protocol.course.is_past_return
        if call.kind is CallKind.RECEIVE:
            for lost in sorted(self._workflow.inbox.mailbox.superseded & {*call.message_types}):
                raise request.mistake(
                    f"{key}: the oldest of {lost} have given way to later ones, since the "
                    "function read that type with `latest` alone. Go on with `latest`"
                )
        if call.kind in COMMIT_KINDS:
            self._workflow.rounds.check(request)
            execution.check_all_awaited()
        elif call.point_of_no_return:
            if request.is_in_all:
                raise request.mistake(f"{key}: the point of no return cannot be inside flow.all")
            if is_past_return and (first := self._calls.point_of_no_return):
                raise request.mistake(
                    f"{key}: the saga has passed its point of no return, at {first.key}. No later "
                    "step is undone, so leave this step unmarked, or call flow.commit before it"
                )
            execution.check_all_awaited()
        elif call.kind is CallKind.STEP and not (call.undo or call.harmless or is_past_return):
            raise request.mistake(
                f"{key} cannot be undone: give {call.name} an undo, mark the step harmless or "
                "point_of_no_return, or send it with flow.notify"
            )

    def _begin(self, requests: list[Request], ctx: Context) -> None:
        workflow = self._workflow
        # Steps that leave together with the same timeout share a deadline.
        deadlines: dict[float, str] = {}
        if any(request.call.kind is CallKind.STEP for request in requests):
            workflow.protocol.resending.remind_soon(ctx)
        for request in requests:
            key, call, timeout_s = request.key, request.call, request.timeout_s
            call.step = workflow.rounds.step_for(key)
            if call.kind is CallKind.CORRELATE and (
                held := workflow.rounds.claim_carried(key, call)
            ):
                workflow.relatives.enter(held)
                self.queue(held)
            elif call.kind in STEP_KINDS:
                call.deadline = TIMEOUT if call.kind is CallKind.STEP else ""
                call.sent_us = ctx.time_us if call.kind is CallKind.CORRELATE else 0
                if timeout_s:
                    call.deadline = deadlines.setdefault(timeout_s, f"{STEP_TIMEOUT_PREFIX}{key}")
                step = workflow.protocol.begin(key, call, timeout_s, ctx)
                if call.is_to_saga:
                    workflow.relatives.enter(step)
                    workflow.resend_soon(ctx)
            elif call.kind is CallKind.NOTIFY:
                workflow.relatives.notify(self._calls.add(key, call), ctx)
                workflow.resend_soon(ctx)
            elif call.kind is CallKind.NOW:
                self.answer(self._calls.add(key, call), {"time": ctx.now.isoformat()})
            elif call.kind in COMMIT_KINDS:
                workflow.rounds.begin(self._calls.add(key, call), request, ctx)
            else:
                call.is_instant = workflow.rounds.is_instant(request, ctx)
                call.is_in_all = request.is_in_all and workflow.rounds.number > 1
                workflow.inbox.begin(self._calls.add(key, call), request, ctx)


def _seconds_until(request: Request, now: datetime) -> float:
    """A moment that has passed is due at once."""
    assert request.until
    seconds = max(0.0, (request.until - now).total_seconds())
    if seconds > DURATION_S_MAX:
        raise request.mistake(
            f"{request.key}: {request.until.isoformat()} is more than "
            f"{DURATION_S_MAX / 86400:,.0f} days away"
        )
    return seconds


def _turn(progress: Progress) -> int:
    return progress.turn


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
