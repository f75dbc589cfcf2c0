"""What each of a participant's replies proves about its step."""

from typing import TYPE_CHECKING

from ...shared.wire.messages import OperationId, action_id, is_undo_id, label_of, undo_id
from ..core.context import Context
from ..core.instance import Verdict
from .calls import Outcome, Progress, Undo
from .moves import Fence, StepState, Word

if TYPE_CHECKING:
    from .protocol import StepProtocol


def on_reply(saga: "StepProtocol", ctx: Context) -> Verdict:
    step = step_answered(saga, ctx)
    if step is None:
        return _on_stray_reply(saga, ctx)
    operation, kind, data = saga.operation_of(step), ctx.message.type, ctx.message.data
    ctx.note = str(data.get("reason") or data.get("error") or "")
    if kind == operation.succeeded.message_type:
        verdict = saga.on_outcome(step, Outcome.SUCCEEDED, data, ctx)
    elif kind == operation.failed.message_type:
        verdict = saga.on_outcome(step, Outcome.FAILED, None, ctx)
    elif kind == operation.undone.message_type:
        verdict = _on_undo_confirmed(saga, step, ctx)
    elif kind == operation.undo_fenced.message_type:
        verdict = _on_undo_fenced(saga, step, ctx)
    elif kind == operation.pending.message_type and not is_undo_id(ctx.message.operationid or ""):
        verdict = _on_pending(saga, step, ctx)
    else:  # An attempt at the compensation failed. It stays due, and a later one can succeed.
        return Verdict.APPLIED if step.undo is Undo.DUE else ctx.reject("no compensation is due")
    saga.advance(ctx)
    return verdict


def step_answered(saga: "StepProtocol", ctx: Context) -> Progress | None:
    """The step whose current attempt this reply is about."""
    answered = ctx.message.operationid or ""
    step, action = _step_named(saga, ctx), action_id(answered)
    if step is None or action != ctx.operation_id(step.label):
        return None
    operation = saga.operation_of(step)
    # An outcome under a compensation's id is no evidence about the action.
    replies = (
        operation.replies if action == answered else [*operation.undo_replies, operation.pending]
    )
    return step if ctx.message.type in [reply.message_type for reply in replies] else None


def on_undone(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    if step.undo is Undo.CONFIRMED:
        return Verdict.DUPLICATE
    if step.undo is Undo.NOT_DUE:
        return ctx.reject("no compensation is due")
    ctx.establish(step.undo_name, Undo.CONFIRMED)
    if step.state is StepState.DISOWNED:
        ctx.establish(f"{step.undo_name} dispute", "resolved")
    saga.calls.change(step, state=StepState.UNDONE)
    return Verdict.APPLIED


def on_fence_unsupported(saga: "StepProtocol", ctx: Context) -> Verdict | None:
    """Stop asking a participant that does not know the inquiry. None if it was not asked."""
    step = _step_named(saga, ctx)
    if step is None or not (step.fence is Fence.ASKED or step.state is StepState.WITHDRAWING):
        return None
    if ctx.message.operationid != undo_id(ctx.operation_id(step.label)):
        return None
    ctx.note = f"{ctx.message.source} cannot fence {step.undo_name}, and may still run it"
    if step.state is StepState.WITHDRAWING:  # Then its outcome is known only once it has run.
        saga.calls.change(step, state=StepState.UNDO_DUE)
    else:
        saga.note_fence(step, Fence.UNSUPPORTED, ctx)
    saga.advance(ctx)
    return Verdict.APPLIED


def _step_named(saga: "StepProtocol", ctx: Context) -> Progress | None:
    named = saga.calls.by_step.get(OperationId.parse(ctx.message.operationid).step)
    return named and saga.calls.steps.get(named.key)


def _on_stray_reply(saga: "StepProtocol", ctx: Context) -> Verdict:
    """A reply to no current attempt. It may be about an earlier one, which had failed."""
    # A participant that takes every inquiry to be about an action answers with an outcome.
    if verdict := on_fence_unsupported(saga, ctx):
        return verdict
    answered, kind = ctx.message.operationid, ctx.message.type
    step, attempt = _step_named(saga, ctx), OperationId.parse(answered).attempt
    if (
        step
        and attempt < step.attempt
        and answered == ctx.operation_id(label_of(step.step, attempt))
    ):
        operation = saga.operation_of(step)
        if kind == operation.succeeded.message_type and step.word is not Word.RULED:
            ctx.note = f"{answered} had failed, so {step.key} may have happened twice"
            return saga.dispute(step, ctx)
        if kind in (operation.succeeded.message_type, operation.failed.message_type):
            return Verdict.DUPLICATE
    return ctx.reject("it answers nothing that this saga is asking")


def _on_pending(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    data = ctx.message.data
    if data.get("undone") is True:
        return _on_already_undone(saga, step, ctx)
    if data.get("succeeded") is True:
        return _on_result_withheld(saga, step, ctx)
    if step.state is not StepState.UNKNOWN:
        return ctx.reject("the outcome is known already")
    # A participant that is at work is not silent. One whose provider keeps failing is as bad.
    if step.silent and not data.get("error"):
        saga.calls.change(step, silent=False)
    return Verdict.APPLIED


def _on_already_undone(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    """That is news only to a saga that has lost its records, or has been reset."""
    if step.state is StepState.UNKNOWN and not saga.course.is_past_return:
        saga.give_up(ctx)
        saga.learn(step, Outcome.SUCCEEDED, ctx, is_undone=True)
        ctx.establish(step.undo_name, Undo.CONFIRMED)
        return Verdict.APPLIED
    saga.hear_participant(step)
    is_relied_on = step.state in (StepState.UNKNOWN, StepState.SUCCEEDED, StepState.KEPT)
    if is_relied_on and not (step.is_final or step.call.harmless):
        return saga.dispute(step, ctx)
    return Verdict.DUPLICATE


def _on_result_withheld(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    """The step has succeeded, but the saga cannot go forward on a result that it lacks."""
    if step.state is not StepState.UNKNOWN:
        saga.hear_participant(step)
        is_known = step.outcome is not Outcome.FAILED or step.is_final
        return Verdict.DUPLICATE if is_known else saga.dispute(step, ctx)
    ctx.establish(f"{step.key} result", "withheld")
    is_only_undone = saga.course.intends_to_cancel and not step.call.point_of_no_return
    can_do_without = is_only_undone and not saga.source.undo_needs_result(step)
    if not (can_do_without or saga.course.is_terminating):
        return Verdict.APPLIED
    saga.learn(step, Outcome.SUCCEEDED, ctx)
    return Verdict.LATE


def _on_undo_confirmed(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    is_withdrawn = step.fence not in (Fence.NONE, Fence.DEFERRED)
    if ctx.message.data.get("nothing_to_undo") is not True:
        return (_on_withdrawn_undo_confirmed if is_withdrawn else on_undone)(saga, step, ctx)
    if is_withdrawn or step.state is StepState.WITHDRAWING:  # It has not run, and it never will.
        return _on_undo_fenced(saga, step, ctx)
    if step.state is StepState.DISOWNED:
        return Verdict.DUPLICATE
    if step.state is not StepState.UNDO_DUE:
        return on_undone(saga, step, ctx)
    saga.calls.change(step, state=StepState.DISOWNED)
    ctx.note = f"{step.key} has succeeded, but its participant does not know it, and undid nothing"
    ctx.establish(f"{step.undo_name} dispute", "open")
    return Verdict.CONFLICT


def _on_withdrawn_undo_confirmed(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    undo = step.undo_name
    # The compensation of a failure is confirmed without being run, and the fence shows that.
    has_not_run = step.fence is Fence.SET and step.outcome is Outcome.FAILED
    if has_not_run or step.fence is Fence.RULED:
        return Verdict.DUPLICATE
    ctx.note = (
        f"an operator confirmed {undo} and so has its participant: it may have happened twice"
        if step.undo is Undo.CONFIRMED
        else f"an operator ruled that {step.key} failed, but its participant confirms {undo}"
    )
    saga.note_fence(step, Fence.TOO_LATE, ctx)
    ctx.establish(f"{undo} dispute", "open")
    return Verdict.CONFLICT


def _on_undo_fenced(saga: "StepProtocol", step: Progress, ctx: Context) -> Verdict:
    undo = step.undo_name
    if step.state is StepState.WITHDRAWING:
        saga.calls.change(step, state=StepState.SUCCEEDED)
        ctx.establish(undo, "withdrawn")
        return Verdict.APPLIED
    if step.fence is Fence.TOO_LATE and step.outcome is Outcome.FAILED:
        ctx.establish(f"{undo} dispute", "resolved")  # The confirmation had undone nothing.
    elif step.undo is Undo.DUE:
        # The resolution that asked for this fence was lost with a log.
        return ctx.reject(f"{undo} is fenced and will never run; an operator must confirm it")
    elif step.fence in (Fence.NONE, Fence.DEFERRED):
        return ctx.reject("no compensation was withdrawn")
    elif step.fence not in (Fence.ASKED, Fence.UNSUPPORTED):
        return Verdict.DUPLICATE
    saga.note_fence(step, Fence.SET, ctx)
    return Verdict.APPLIED
