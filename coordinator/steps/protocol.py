"""The step protocol: what a saga does about each step, wherever its plan comes from.

Theory of operation

A saga keeps three things apart, because each changes for a reason of its own.

- A step's outcome is unknown from the moment that its command is sent. Only a reply from its
  participant, or a ruling by an operator, makes it succeeded or failed. A timeout never does.
- The intent to cancel is set by a timeout, a failure or a `Cancel`. It says nothing about any
  outcome. Once the point of no return has succeeded, the saga retries instead of cancelling.
- A compensation is due when the saga intends to cancel, the step has succeeded, and every step
  that came after it is known to have left nothing behind.

Each `on_` method only records what its event proves, and then calls `advance`, which derives from
the state whatever is now due. So the order of events does not matter, and a success that arrives
after the timeout is compensated by the same code as one that arrived before it.

A step that stays silent is sent again under its id. That reminder is no fence, so it harms no
command that is only waiting in a queue. If reminders bring no answer, the saga is escalated.

While a cancelling saga has an unknown outcome, it sends inquiries. An inquiry is also a fence: a
participant that has not seen the command answers "failed" and refuses the command from then on.
Inquiries and compensations are repeated with back-off until they are answered. If that takes too
long, the saga is escalated to an operator, and goes on asking. Two opposite outcomes for one step
are a dispute, which only an operator can close.

A saga settles only on evidence: as completed when every step has succeeded, and as cancelled when
no step can have left anything behind. docs/unknown-outcomes.md has the table of all cases.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar, Self

from pydantic import BaseModel, Field, ValidationError

from ...shared.errors import DefinitionError, describe, suggest
from ...shared.wire.data import from_data
from ...shared.wire.messages import Message, Operation, action_id, is_undo_id, undo_id
from ..core import backoff, money
from ..core.context import Context
from ..core.definition import Definition, Handler, Step, check_association, deadline, on
from ..core.instance import Standing, Verdict
from ..core.operator_messages import Cancel, Resolve, Retry
from ..core.reading import read_message
from ..core.saga import Saga
from .declarations import timeout_seconds
from .plan import Plan
from .progress import Fence, Outcome, Progress, Undo

TIMEOUT, INQUIRE_AFTER, ESCALATE_AFTER = "timeout", "inquire_after", "escalate_after"
REMIND_AFTER = "remind_after"
# With the default deadlines, a retry that has backed off further comes later than a reminder.
_PROMPT_BACKOFF_TIMES = 10


class StepProtocol(Saga):
    """The base of sagas that are made of steps. A subclass supplies the plan and the commands.

    Users name their steps freely, so a new attribute of this class must be private.
    """

    request: Any
    # The steps that have been sent.
    steps: dict[str, Progress] = Field(default_factory=dict)
    cancelling: bool = False
    # Past the point of no return: a step has timed out or failed, and is being retried.
    retrying: bool = False
    escalated: bool = False
    backoff_times: int = 1
    settled: str | None = None
    remind_times: int = 1

    # The field of the request that holds the saga's id; without it the envelope's subject does.
    id_field: ClassVar[str | None] = None
    # From the class keyword `timeout`, which a subclass inherits.
    _timeout_s: ClassVar[float | None] = None

    def __init_subclass__(cls, *, timeout: str | timedelta | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "timeout" in options:
            cls._timeout_s = timeout_seconds(options["timeout"], cls.__name__)
        super().__pydantic_init_subclass__(**options)

    # What a subclass supplies.

    @property
    def _saga_plan(self) -> Plan:
        """This saga's plan. It may grow, and it holds at least every step that has been sent."""
        raise NotImplementedError

    def _go_forward(self, ctx: Context) -> None:
        """Begin each step that can be sent now."""
        raise NotImplementedError

    def _has_finished(self) -> bool:
        """Whether every step has succeeded, and no other step will follow."""
        raise NotImplementedError

    def _send(self, step: Step, ctx: Context) -> None:
        """Send the step's command, which must be the same each time, and note its amount."""
        raise NotImplementedError

    def _undo_data_for(self, step: Step) -> BaseModel | None:
        """The data of the step's compensation, if it has any."""
        raise NotImplementedError

    # The definition of the saga type.

    @classmethod
    def _define(cls, definition: Definition) -> None:
        super()._define(definition)
        deadlines = definition.deadlines
        if cls._timeout_s:
            deadlines[TIMEOUT] = replace(deadlines[TIMEOUT], after_s=cls._timeout_s)
        if deadlines[REMIND_AFTER].method != cls._on_remind_after.__name__:
            raise DefinitionError(f"saga {definition.type}: the deadline {REMIND_AFTER} is taken")
        definition.backing_off = {INQUIRE_AFTER, REMIND_AFTER}
        request = cls.model_fields["request"].annotation
        if not (isinstance(request, type) and issubclass(request, Message)):
            raise DefinitionError(
                f"saga {definition.type}: declare its starting Message as `request: TheMessage`"
            )
        check_association(request, cls.id_field, f"saga {definition.type}")
        definition.add(Handler(request.message_type, request, "on_start", cls.id_field, True))

    @staticmethod
    def _handle_replies(definition: Definition, operation: Operation[Any, Any]) -> None:
        """Route the replies of an operation that steps may send to `on_reply`."""
        if operation not in definition.operations:
            definition.operations.append(operation)
        for reply in operation.replies:
            kind = reply.message_type
            if kind in definition.handlers and definition.handlers[kind].model != reply.model:
                raise DefinitionError(
                    f"saga {definition.type}: {kind} has two meanings; "
                    f"give {operation.name} its own `outcomes` prefix"
                )
            definition.add(Handler(kind, reply.model, "on_reply", after_end=True, is_reply=True))

    @classmethod
    def create(cls, event: Any) -> Self:
        return cls(request=event)

    def _starting_message(self) -> BaseModel | None:
        request: BaseModel = self.request
        return request

    @classmethod
    def _upgraded_state(cls, state: str, version: int) -> str:
        """The stored request goes through the same upgrades as a start that is still in the log."""
        state = super()._upgraded_state(state, version)
        if version == cls.definition.version:
            return state
        fields = json.loads(state)
        for handler in cls.definition.starters:
            if handler.upgrades and handler.model is cls.model_fields["request"].annotation:
                fields["request"] = read_message(handler, fields["request"]).data
        return json.dumps(fields)

    # Events. Each method records what its event proves.

    def on_start(self, event: Message, ctx: Context) -> None:
        self.advance(ctx)

    @deadline(TIMEOUT, after=None)
    def on_timeout(self, ctx: Context) -> Verdict:
        """A timeout sets the intent to cancel, and proves nothing about any outcome."""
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
        operation, kind, data = step.operation, ctx.message.type, ctx.message.data
        is_about_undo = is_undo_id(ctx.message.operationid or "")
        ctx.note = str(data.get("reason") or data.get("error") or "")
        if kind == operation.succeeded.message_type:
            verdict = self.on_outcome(step.name, Outcome.SUCCEEDED, data, ctx)
        elif kind == operation.failed.message_type:
            verdict = self.on_outcome(step.name, Outcome.FAILED, None, ctx)
        elif kind == operation.undone.message_type:
            verdict = self._on_undo_confirmed(step.name, ctx)
        elif kind == operation.undo_fenced.message_type:
            verdict = self._on_undo_fenced(step.name, ctx)
        elif kind == operation.pending.message_type and not is_about_undo:
            verdict = self._on_pending(step.name, ctx)
        else:  # An attempt at the compensation failed. It stays due, and a later one can succeed.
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
                if self.steps[step].disowned:
                    ctx.establish(f"{self._undo_name(step)} dispute", "resolved")
                return Verdict.APPLIED
            case Undo.CONFIRMED:
                return Verdict.DUPLICATE
            case Undo.NOT_DUE:
                return ctx.reject("no compensation is due")

    def _on_undo_confirmed(self, step: str, ctx: Context) -> Verdict:
        progress = self.steps[step]
        is_withdrawn = progress.fence not in (Fence.NONE, Fence.DEFERRED)
        if ctx.message.data.get("nothing_to_undo") is not True:
            on_undone = self._on_withdrawn_undo_confirmed if is_withdrawn else self.on_undone
            return on_undone(step, ctx)
        if is_withdrawn:  # It has not run, and it never will.
            return self._on_undo_fenced(step, ctx)
        if progress.undo is not Undo.DUE:
            return self.on_undone(step, ctx)
        if progress.disowned:
            return Verdict.DUPLICATE
        progress.disowned = True
        ctx.note = f"{step} has succeeded, but its participant does not know it, and undid nothing"
        ctx.establish(f"{self._undo_name(step)} dispute", "open")
        return Verdict.CONFLICT

    def _on_pending(self, step: str, ctx: Context) -> Verdict:
        progress, data = self.steps[step], ctx.message.data
        if data.get("undone") is True:
            return self._on_already_undone(step, ctx)
        if data.get("succeeded") is True:
            return self._on_result_withheld(step, ctx)
        if progress.outcome is not Outcome.UNKNOWN:
            return ctx.reject("the outcome is known already")
        # A participant that is at work is not silent. One whose provider keeps failing is as bad.
        progress.silent = progress.silent and bool(data.get("error"))
        return Verdict.APPLIED

    def _on_already_undone(self, step: str, ctx: Context) -> Verdict:
        """That is news only to a saga that has lost its records, or has been reset."""
        progress = self.steps[step]
        if progress.outcome is Outcome.UNKNOWN and not self.past_return:
            progress.undo = Undo.CONFIRMED
            self.give_up(ctx)
            self.learn(step, Outcome.SUCCEEDED, ctx)
            ctx.establish(self._undo_name(step), Undo.CONFIRMED)
            return Verdict.APPLIED
        progress.attested = False
        is_relied_on = progress.stands and progress.undo is Undo.NOT_DUE
        if is_relied_on and not (progress.ruled or self._saga_plan.steps[step].harmless):
            return self._dispute(step, ctx)
        return Verdict.DUPLICATE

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

    def _on_fence_unsupported(self, ctx: Context) -> Verdict | None:
        """Stop asking a participant that does not know the inquiry. None if it was not asked."""
        for name in self._steps_where(lambda progress: progress.fence is Fence.ASKED):
            if ctx.message.operationid == undo_id(ctx.operation_id(self.steps[name].key(name))):
                undo = self._undo_name(name)
                ctx.note = f"{ctx.message.source} cannot fence {undo}, and may still run it"
                self._note_fence(name, Fence.UNSUPPORTED, ctx)
                self.advance(ctx)
                return Verdict.APPLIED
        return None

    @deadline(INQUIRE_AFTER, after="1s")
    def on_inquire_after(self, ctx: Context) -> None:
        has_new_effects = self.retrying and self._has_step(self._is_attempted_anew)
        self._follow_up(ctx, backoff.doubled(self.backoff_times, has_new_effects=has_new_effects))

    @deadline(REMIND_AFTER, after="10s")
    def _on_remind_after(self, ctx: Context) -> None:
        for name in self._steps_where(self._is_reminded):
            self.steps[name].silent = True
            self._send(self._saga_plan.steps[name], ctx)
        self.remind_times = backoff.doubled(self.remind_times)
        self.advance(ctx)

    @deadline(ESCALATE_AFTER, after="30s")
    def on_escalate_after(self, ctx: Context) -> None:
        self.escalated = True
        ctx.establish("escalation", "raised")

    @on(Retry, after_end=True)
    def on_retry(self, event: Retry, ctx: Context) -> Verdict:
        if not self._ask_again(ctx):
            return ctx.reject("no inquiry or compensation is open")
        return Verdict.APPLIED

    def _ask_again(self, ctx: Context) -> bool:
        """Send now what would be sent after its back-off. Returns whether there was anything."""
        silent = self._steps_where(self._is_silent)
        for name in silent:
            self._send(self._saga_plan.steps[name], ctx)
        if silent:
            self._remind_soon(ctx)
        # An operator who skips a reminder's record leaves nothing that would send the next one.
        if was_skipped := self._has_step(self._is_reminded) and not ctx.is_scheduled(REMIND_AFTER):
            ctx.schedule(REMIND_AFTER, times=0)
        if has_follow_ups := self._has_step(self._needs_follow_up):
            self._follow_up(ctx, 1)
        return has_follow_ups or was_skipped or bool(silent)

    @on(Resolve, after_end=True)
    def on_resolve(self, event: Resolve, ctx: Context) -> Verdict:
        names = {self._undo_name(step): step for step in self.steps} | {s: s for s in self.steps}
        if event.step not in names:
            return ctx.reject(f"it has sent no {event.step!r}; {suggest(event.step, names)}")
        step = names[event.step]
        sharing = [
            name for name, one in self._saga_plan.steps.items() if one.operation.undo == event.step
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
            # A repeat of an old resolution must not close a dispute that has come up since.
            if event.evidence == progress.undo_evidence:
                ctx.note = "that evidence is older than the dispute; say what was done about it"
                return Verdict.DUPLICATE
            progress.fence, progress.undo_evidence = Fence.RULED, event.evidence
            ctx.establish(f"{self._undo_name(step)} dispute", "resolved")
            return Verdict.APPLIED
        was_sent = progress.undo is Undo.DUE
        if step in self._stranded():
            progress.undo = Undo.DUE  # No command can undo it, but the operator has.
        verdict = self.on_undone(step, ctx)
        if was_sent and progress.undo is Undo.CONFIRMED:
            progress.undo_evidence = event.evidence
            self._withdraw_undo(step, ctx)
        return verdict

    def _rule(self, step: str, event: Resolve, ctx: Context) -> Verdict:
        """An operator says that the step has succeeded, or that it has failed."""
        progress, planned = self.steps[step], self._saga_plan.steps[step]
        outcome, ruling = Outcome(event.outcome), f"{event.outcome}: {event.evidence}"
        # A repeat of an old resolution must not close a dispute that has come up since.
        if ruling == progress.ruling or (not progress.disputed and progress.outcome is outcome):
            return Verdict.DUPLICATE
        if event.replaces not in (None, progress.ruling or ""):
            return ctx.reject(f"since its preview, it has been ruled that {step} {progress.ruling}")
        # No attempt is under way, so there is nothing to ask the participant.
        is_done_by_hand = progress.outcome is Outcome.FAILED and self._is_retried(progress)
        is_open = progress.disputed or progress.attested or progress.outcome is Outcome.UNKNOWN
        if not (is_open or is_done_by_hand):
            return ctx.reject(f"{step} is known to have {progress.outcome}, and nobody disputes it")
        result = event.result or progress.result
        is_needed = outcome is Outcome.SUCCEEDED and self._needs_result(step)
        if is_needed or event.result is not None:
            try:
                from_data(planned.operation.succeeded.model, result or {})
            except ValidationError as error:
                problem = "the saga may need" if is_needed else "that does not fit as"
                return ctx.reject(f"{problem} the result of {step}: {describe(error)}")
        if progress.disputed:
            ctx.establish(f"{step} dispute", "resolved")
        if not is_open:
            ctx.establish(f"{step} done", "by hand")
        progress.ruled = progress.disputed or not is_open
        progress.attested = not progress.ruled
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
        action = action_id(answered)
        name = action.rpartition("/")[2].partition("~")[0]
        progress = self.steps.get(name)
        if progress is None or action != ctx.operation_id(progress.key(name)):
            return None
        step = self._saga_plan.steps[name]
        operation = step.operation
        # An outcome under a compensation's id is no evidence about the action.
        replies = (
            operation.replies
            if action == answered
            else [*operation.undo_replies, operation.pending]
        )
        return step if kind in [reply.message_type for reply in replies] else None

    def _on_stray_reply(self, ctx: Context) -> Verdict:
        """A reply to no current attempt. It may be about an earlier one, which had failed."""
        # A participant that takes every inquiry to be about an action answers with an outcome.
        if verdict := self._on_fence_unsupported(ctx):
            return verdict
        answered, kind = ctx.message.operationid, ctx.message.type
        for name, progress in self.steps.items():
            earlier = (Progress(attempt=number) for number in range(1, progress.attempt))
            if any(answered == ctx.operation_id(attempt.key(name)) for attempt in earlier):
                operation = self._saga_plan.steps[name].operation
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

    # Actions. These change the state, send commands and set deadlines.

    def learn(self, step: str, outcome: Outcome, ctx: Context) -> None:
        """Record a step's outcome, and what it means for the intent to cancel."""
        self.steps[step].outcome, self.steps[step].silent = outcome, False
        ctx.establish(step, outcome)
        if outcome is Outcome.FAILED:
            self._on_failure(step, ctx)
        elif step == self._saga_plan.point_of_no_return and self.cancelling and self._is_intact():
            self.cancelling = self.escalated = False
            ctx.establish("intent", "overtaken by the point of no return")

    def _on_failure(self, step: str, ctx: Context) -> None:
        self.give_up(ctx)

    def give_up(self, ctx: Context) -> None:
        """Set the intent to cancel or, past the point of no return, begin to retry."""
        ctx.cancel(TIMEOUT)
        if self.past_return:
            self.retrying = True
        elif not self.cancelling:
            self.cancelling = True
            ctx.establish("intent", "to cancel")

    def advance(self, ctx: Context) -> None:
        """Send what is due, settle if the evidence allows it, and set the deadlines to match."""
        if not self.settled:
            if not self.cancelling:
                self._go_forward(ctx)
            if self.cancelling:  # A workflow's function may just have given up.
                self._compensate(ctx)
            if status := self.settlement():
                self.settled, self.escalated, self.retrying = status, False, False
                ctx.end(status)
        if not self._has_step(self._is_reminded):
            self.remind_times = 1
            ctx.cancel(REMIND_AFTER)
        elif not ctx.is_scheduled(REMIND_AFTER):
            ctx.schedule(REMIND_AFTER, times=self.remind_times)
        if not self._is_troubled():
            self.escalated = False
            ctx.cancel(ESCALATE_AFTER)
        elif not self.escalated and not ctx.is_scheduled(ESCALATE_AFTER):
            ctx.schedule(ESCALATE_AFTER)
        if not self._has_step(self._needs_follow_up):
            self.backoff_times = 1
            ctx.cancel(INQUIRE_AFTER)
        elif not ctx.is_scheduled(INQUIRE_AFTER):
            ctx.schedule(INQUIRE_AFTER)

    def _remind_soon(self, ctx: Context) -> None:
        """Before a new step is added. Other steps must not delay its reminder, nor it theirs."""
        if self.remind_times > 1 or not self._has_step(self._is_reminded):
            self.remind_times = 1
            ctx.schedule(REMIND_AFTER)

    def _compensate(self, ctx: Context) -> None:
        for name in self._steps_where(
            lambda p: p.undo is Undo.NOT_DUE and p.outcome is Outcome.SUCCEEDED
        ):
            if self.needs_undo(name):
                self.steps[name].undo = Undo.DUE
                self._send_undo(self._saga_plan.steps[name], ctx)

    def _send_undo(self, step: Step, ctx: Context) -> None:
        data = self._undo_data_for(step)
        ctx.undo(step.operation, data, step=self.steps[step.name].key(step.name))

    def _withdraw_undo(self, name: str, ctx: Context) -> None:
        """Fence a compensation, since copies of it may be waiting in its participant's queue."""
        self._note_fence(name, Fence.ASKED, ctx)
        ctx.fence_undo(self._saga_plan.steps[name].operation, step=self.steps[name].key(name))

    def _note_fence(self, step: str, fence: Fence, ctx: Context) -> None:
        self.steps[step].fence = fence
        ctx.establish(f"{self._undo_name(step)} fence", fence)

    def _follow_up(self, ctx: Context, backoff_times: int) -> None:
        for name in self._to_follow_up():
            step, progress = self._saga_plan.steps[name], self.steps[name]
            if progress.undo is Undo.DUE:
                self._send_undo(step, ctx)
            if progress.fence is Fence.ASKED:
                ctx.fence_undo(step.operation, step=progress.key(name))
            if self._is_inquired(progress):
                ctx.inquire(step.operation, step=progress.key(name), abandon=self.cancelling)
            elif self._is_retried(progress):
                # Send the command again, since an inquiry would fence a step that has to happen.
                if progress.outcome is Outcome.FAILED:
                    self.steps[name] = self._next_attempt(progress)
                self._send(step, ctx)
        self.backoff_times = backoff_times
        ctx.schedule(INQUIRE_AFTER, times=backoff_times)

    def _next_attempt(self, progress: Progress) -> Progress:
        return Progress(attempt=progress.attempt + 1)

    # Questions about the state. These change nothing. A large workflow answers the first three
    # from an index, so a `test` may look only at how a step stands, not at its data.

    def _steps_where(self, test: Callable[[Any], object]) -> list[str]:
        return [name for name, progress in self.steps.items() if test(progress)]

    def _has_step(self, test: Callable[[Any], object]) -> bool:
        return any(map(test, self.steps.values()))

    def _amount_where(self, test: Callable[[Any], object]) -> int:
        return sum(progress.amount_cents for progress in self.steps.values() if test(progress))

    @property
    def past_return(self) -> bool:
        progress = self.steps.get(self._saga_plan.point_of_no_return or "")
        return bool(progress and progress.outcome is Outcome.SUCCEEDED and not self.cancelling)

    def settlement(self) -> str | None:
        """The final status, if the evidence allows one. An unknown outcome allows none."""
        if self.cancelling:
            return "cancelled" if all(self.is_clear(step) for step in self.steps) else None
        return "completed" if self._has_finished() else None

    def is_clear(self, step: str) -> bool:
        """Whether it is certain that the step has left nothing behind, and will not."""
        progress = self.steps.get(step)
        if progress is None:
            return True
        if progress.disputed or progress.outcome is Outcome.UNKNOWN:
            return False
        return not progress.stands or self._saga_plan.steps[step].harmless

    def needs_undo(self, step: str) -> bool:
        """Whether a cancelling saga can undo this step now. Later steps must be clear first."""
        planned = self._saga_plan.steps[step]
        return (
            self.steps[step].outcome is Outcome.SUCCEEDED
            and planned.operation.undo is not None
            and not planned.harmless
            and all(self.is_clear(later) for later in self._saga_plan.later(step))
        )

    def standing(self) -> Standing:
        unknown = sorted(self._steps_where(lambda progress: progress.outcome is Outcome.UNKNOWN))
        failed, due, disputed = [], [], []
        for name in sorted(self._steps_where(self._needs_attention)):
            progress = self.steps[name]
            if self.retrying and progress.outcome is Outcome.FAILED and self._is_needed(progress):
                failed.append(name)
            if progress.undo is Undo.DUE:
                due.append(self._undo_name(name))
            if progress.disputed:
                disputed.append(name)
            if progress.is_undo_disputed:
                disputed.append(self._undo_name(name))
        due.sort()
        needs_operator = disputed or self._stranded()
        return Standing(
            status=self.settled or ("cancelling" if self.cancelling else "pending"),
            unknown=tuple(unknown),
            due=tuple(due),
            disputed=tuple(disputed),
            waiting_for=(*unknown, *failed, *due, *(["operator"] if needs_operator else [])),
            escalated=self.escalated or bool(needs_operator),
            at_risk_cents=money.bounded(self.at_risk_cents()),
        )

    def at_risk_cents(self) -> int:
        """Money that has or may have moved, and that no settlement accounts for."""
        return self._amount_where(
            lambda p: p.disputed or p.fence is Fence.TOO_LATE or (p.stands and not self.settled)
        )

    def _needs_attention(self, progress: Progress) -> bool:
        is_open = progress.undo is Undo.DUE or progress.disputed or progress.fence is Fence.TOO_LATE
        return is_open or (self.retrying and progress.outcome is Outcome.FAILED)

    def _is_needed(self, progress: Progress) -> bool:
        """Whether the saga cannot complete without this step."""
        return True

    def _is_troubled(self) -> bool:
        """Whether it is escalated if it goes on like this for long."""
        return not self.settled and (
            self.cancelling or self.retrying or self._has_step(self._is_silent)
        )

    def _is_intact(self) -> bool:
        """Whether no step that it needs has failed, and no compensation has been sent."""
        return not self._has_step(
            lambda p: p.undo is not Undo.NOT_DUE or (not p.stands and self._is_needed(p))
        )

    def _stranded(self) -> list[str]:
        """The successes that a ruling has left in a cancelling saga, and that cannot be undone."""
        if not self.cancelling:
            return []
        steps = self._saga_plan.steps
        standing = self._steps_where(lambda p: p.outcome is Outcome.SUCCEEDED and p.stands)
        return [
            name for name in standing if not (steps[name].operation.undo or steps[name].harmless)
        ]

    def _needs_result(self, step: str) -> bool:
        """Whether an operator who says that the step has succeeded must give its result."""
        return bool(self._saga_plan.is_awaited(step) or self._saga_plan.steps[step].undo_method)

    def _can_do_without_result(self, step: str) -> bool:
        """Whether all that is left to do with this step's success is to undo it, with no data."""
        planned = self._saga_plan.steps[step]
        return self.cancelling and not (planned.undo_method or planned.point_of_no_return)

    def _is_done(self, step: str) -> bool:
        progress = self.steps.get(step)
        return bool(progress and progress.outcome is Outcome.SUCCEEDED and not progress.disputed)

    def _is_retried(self, progress: Progress) -> bool:
        return self.past_return and not (progress.outcome is Outcome.SUCCEEDED or progress.disputed)

    def _is_attempted_anew(self, progress: Progress) -> bool:
        has_been_refused = progress.outcome is Outcome.FAILED or progress.attempt > 1
        return has_been_refused and self._is_retried(progress)

    def _is_reminded(self, progress: Progress) -> bool:
        """Whether its outcome is awaited, and nothing else will soon ask for it again."""
        if progress.outcome is not Outcome.UNKNOWN or self._is_inquired(progress):
            return False
        return not self._needs_follow_up(progress) or self.backoff_times > _PROMPT_BACKOFF_TIMES

    def _is_silent(self, progress: Progress) -> bool:
        return progress.silent and self._is_reminded(progress)

    def _is_inquired(self, progress: Progress) -> bool:
        return progress.attested or (self.cancelling and progress.outcome is Outcome.UNKNOWN)

    def _needs_follow_up(self, progress: Progress) -> bool:
        """Whether something about this step must be sent again until it is answered."""
        return (
            progress.undo is Undo.DUE
            or progress.fence is Fence.ASKED
            or self._is_inquired(progress)
            or (self.retrying and self._is_retried(progress))
        )

    def _to_follow_up(self) -> list[str]:
        return self._steps_where(self._needs_follow_up)

    def _undo_name(self, step: str) -> str:
        return self._saga_plan.steps[step].operation.undo or step
