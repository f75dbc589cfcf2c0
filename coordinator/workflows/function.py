"""Runs a workflow's function as far as the stored answers allow, and starts its new calls."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError

from ...shared.errors import describe, explain
from ...shared.values import Json
from ...shared.wire.data import to_data
from ..core.context import Command, Context
from ..core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX, Step
from ..core.instance import FunctionFailure
from ..steps.progress import Outcome
from ..steps.protocol import TIMEOUT
from .calls import STEP_KINDS, CallKind, WorkflowProgress
from .errors import Abort, StepRefused, WorkflowError
from .execution import Execution, Request
from .flow import Flow, check_size
from .state import WorkflowState

RESEND_AFTER, RESUME_AFTER = "resend_after", "resume_after"
NOTIFY_TRIES = 5
TEXT_LENGTH_MAX = 4000


class WorkflowFunction(WorkflowState):
    """The base of `Workflow` that gives the step protocol its plan, by running `run`."""

    # Has the one field `value`, of the type that `run` returns.
    _result_model: ClassVar[type[BaseModel]]

    async def run(self, flow: Flow) -> Any:
        """The workflow. It may read `self.request` and what `flow` returns, and nothing else."""
        raise NotImplementedError

    def _go_forward(self, ctx: Context) -> None:
        if self.error is None and self.returned is None and self.ready:
            self._run(ctx)

    def _run(self, ctx: Context) -> None:
        """An error parks the function alone. What the record has established stays."""
        if self._has_step(lambda progress: progress.disputed) and self.calls:
            return  # The function must not build on an outcome that an operator may overturn.
        try:
            self._run_until_blocked(ctx)
        except Exception as error:
            self._discard_execution()
            if self.definition.on_error == "stall":
                raise
            self._park(error, ctx)
        else:
            self.error, self.resume_times, ctx.failure = None, 1, None

    def _park(self, error: Exception, ctx: Context) -> None:
        self.error = ctx.note = _storable(describe(error))[:TEXT_LENGTH_MAX]
        trace = _storable("".join(traceback.format_exception(error)))[-TEXT_LENGTH_MAX:]
        ctx.failure = FunctionFailure(
            self.error, trace, ctx.failure.time_us if ctx.failure else ctx.time_us
        )
        ctx.establish("function", "parked")

    def _run_until_blocked(self, ctx: Context) -> None:
        memory = self._memory
        if memory.execution is None:
            memory.execution = Execution(self.calls)
            self._replay(memory.execution, ctx.saga_id)
            memory.execution.check_all_reached()
            if self.calls and self.error is None:
                # An earlier run has judged these, and found that the function handles them.
                memory.execution.judged = len(memory.execution.held)
        execution = memory.execution
        while not self._act_on(execution, ctx) and (key := self._next_answer(ctx)):
            self.ready.remove(key)
            call = self._call_to_change(key)
            self.answered = call.order = self.answered + 1
            if call.kind in STEP_KINDS:
                progress = self.steps[key]
                progress.passed_over = call.refused = progress.outcome is Outcome.FAILED
                call.answer = call.answer if call.refused else progress.result
            execution.deliver(key, call)

    def _replay(self, execution: Execution, saga_id: str) -> None:
        """Start the function, and give it the answers that it has had, in their order."""
        # A blank object with its own copy of the request, so that no run can affect the next.
        blank = object.__new__(type(self))
        object.__setattr__(blank, "__dict__", {"request": self.request.model_copy(deep=True)})
        execution.start(blank.run(Flow(self.definition, saga_id, self.version, execution)))
        answered = [(c.order, key) for key, c in self.calls.items() if c.order]
        for _, key in sorted(answered):
            execution.deliver(key, self.calls[key])

    def _next_answer(self, ctx: Context) -> str | None:
        """The oldest answer that the function may have. None also if this has cancelled it."""
        for key in self.ready:
            progress = self.steps.get(key)
            if progress is None or progress.outcome is Outcome.SUCCEEDED:
                return key
            if progress.outcome is Outcome.FAILED and not self.past_return:
                if progress.ruled:
                    # Its participant has said that it succeeded, so no fallback is safe.
                    self._end_with(Abort(f"an operator has ruled that {key} failed"), ctx)
                    return None
                if not progress.attested:
                    return key
                # Only an operator says so. That is enough to cancel, but a fallback must wait
                # until the participant has fenced the step.
                if escaping := self._would_escape(ctx.saga_id, refusing=key):
                    self._end_with(escaping, ctx)
                    return None
        return None

    def _held_failure_that_escapes(self, execution: Execution, saga_id: str) -> Exception | None:
        while execution.judged < len(execution.held):
            execution.judged += 1
            if escaping := self._would_escape(saga_id, held=execution.judged - 1):
                return escaping
        return None

    def _would_escape(self, saga_id: str, *, held: int = 0, refusing: str = "") -> Exception | None:
        """The exception that would end the function if it were told of a failure now, if any.

        `flow.all` holds a branch's failure back until the other branches have ended. If the
        function does not catch that failure, the wait is useless and the workflow can cancel at
        once. To find out, this runs a second copy of the function and gives it the failure. The
        answer is None if that copy goes on, or makes another call before it raises.

        The failure is the refusal of the step `refusing`, or else the one at index `held` among
        those that are held back.
        """
        with self._trial() as trial:
            self._replay(trial, saga_id)
            calls_made = trial.calls_made
            if refusing:
                held = len(trial.held)
                trial.deliver(refusing, replace(self.calls[refusing], refused=True))
            if held < len(trial.held):
                trial.release(held)
            return trial.raised if trial.calls_made == calls_made else None

    @contextmanager
    def _trial(self) -> Iterator[Execution]:
        trial = Execution(self.calls)
        try:
            yield trial
        finally:
            trial.discard()

    def _act_on(self, execution: Execution, ctx: Context) -> bool:
        """Start the new calls, or take the function's end. Returns whether it has ended."""
        requests, execution.new = execution.new, []
        if failure := execution.raised or self._held_failure_that_escapes(execution, ctx.saga_id):
            if isinstance(failure, Abort | StepRefused) and not self.past_return:
                # A notification that came before, such as one about the failure, is still sent.
                self._begin([one for one in requests if one.call.kind is CallKind.NOTIFY], ctx)
            self._end_with(failure, ctx)
            return True
        result = None
        if execution.has_returned:
            execution.check_all_awaited()
            result = self._as_result(execution.result)
        for request in requests:
            self._check_step(request, execution)
        self._add_joins(execution.joins)
        execution.joins = {}
        self._begin(requests, ctx)
        self.returned = result
        return execution.has_returned

    def _end_with(self, failure: Exception, ctx: Context) -> None:
        if not isinstance(failure, Abort | StepRefused):
            raise failure
        if self.past_return:
            raise WorkflowError(
                f"{describe(failure)}, but the saga is past its point of no return, and cannot "
                "be cancelled"
            ) from failure
        self._discard_execution()
        self.reason = _storable(str(failure))[:TEXT_LENGTH_MAX] or "aborted"
        ctx.note = ctx.note or self.reason
        self.give_up(ctx)

    def _as_result(self, value: object) -> Json:
        try:
            result = to_data(self._result_model(value=value))
        except ValidationError as error:
            raise WorkflowError(
                f"`run` returned another type than it declares: {explain(error)}"
            ) from None
        check_size("the result of `run`", result)
        return result

    def _check_step(self, request: Request, execution: Execution) -> None:
        """Before anything is sent: whatever the step does, the saga must be able to finish."""
        key, call = request.key, request.call
        if call.kind is CallKind.RECEIVE and (lost := {*self.superseded} & {*call.message_types}):
            raise request.mistake(
                f"{key}: the oldest of {min(lost)} have given way to later ones, since the "
                "function read that type with `latest` alone. Go on with `latest`"
            )
        if call.point_of_no_return:
            if request.is_in_all:
                raise request.mistake(f"{key}: the point of no return cannot be inside flow.all")
            if self.past_return:
                first = self._saga_plan.point_of_no_return
                raise request.mistake(
                    f"{key}: the saga has passed its point of no return, at {first}. It has "
                    "only one, and no later step is undone, so leave this step unmarked"
                )
            execution.check_all_awaited()
        elif call.kind is CallKind.STEP and not (call.undo or call.harmless or self.past_return):
            raise request.mistake(
                f"{key} cannot be undone: give {call.name} an undo, mark the step harmless or "
                "point_of_no_return, or send it with flow.notify"
            )

    def _begin(self, requests: list[Request], ctx: Context) -> None:
        # Steps that leave together with the same timeout share a deadline.
        deadlines: dict[float, str] = {}
        if any(request.call.kind is CallKind.STEP for request in requests):
            self._remind_soon(ctx)
        for request in requests:
            key, call, timeout_s = request.key, request.call, request.timeout_s
            self._add_call(key, call)
            if call.kind in STEP_KINDS:
                deadline = TIMEOUT if call.kind is CallKind.STEP else ""
                if timeout_s:
                    deadline = deadlines.setdefault(timeout_s, f"{STEP_TIMEOUT_PREFIX}{key}")
                is_saga = call.kind is not CallKind.STEP
                self.steps[key] = WorkflowProgress(deadline=deadline, is_saga=is_saga)
                self._send(self._saga_plan.steps[key], ctx)
                if deadline:
                    ctx.schedule(deadline, times=timeout_s or 1)
                if is_saga:
                    self._resend_soon(ctx)
            elif call.kind is CallKind.NOTIFY:
                self.notifying[key] = NOTIFY_TRIES - 1
                self._send_call(key, key, ctx)
                self._resend_soon(ctx)
            elif call.kind is CallKind.LATEST:
                self._answer(key, self._latest_for(key))
            elif call.kind is CallKind.NOW:
                self._answer(key, {"time": ctx.now.isoformat()})
            else:
                self._begin_wait(request, ctx)

    def _latest_for(self, key: str) -> Json | None:
        message_type = self.calls[key].name
        for message in reversed(self.latest_by_key):
            if message.type == message_type and self._may_have(key, message.claim):
                return message.data
        return self.latest.get(message_type)

    def _begin_wait(self, request: Request, ctx: Context) -> None:
        key, call = request.key, request.call
        waiting = (one for one in self.inbox if one.type in call.message_types)
        if early := next((one for one in waiting if self._may_have(key, one.claim)), None):
            self.inbox.remove(early)
            self._answer(key, call.answer_for(early.type, early.data))
            return
        self.waits.append(key)
        if request.timeout_s is not None:
            ctx.schedule(f"{TIMER_PREFIX}{key}", times=request.timeout_s)

    def _answer(self, key: str, data: Json | None) -> None:
        self._call_to_change(key).answer = data
        self.ready.append(key)

    def _resend_soon(self, ctx: Context) -> None:
        self.resend_times = 1
        ctx.schedule(RESEND_AFTER)

    def _send(self, step: Step, ctx: Context) -> None:
        progress = self.steps[step.name]
        progress.amount_cents = self.calls[step.name].amount_cents
        self._send_call(step.name, progress.key(step.name), ctx)

    def _send_call(self, key: str, attempt: str, ctx: Context) -> None:
        """The command as it was stored, whatever the code would make of it now."""
        call, action = self.calls[key], ctx.operation_id(attempt)
        recipient = self._operation_of(call).recipient(action)
        ctx.commands.append(Command(call.name, recipient, action, call.data or {}))

    def _undo_data_for(self, step: Step) -> None:
        return None


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
