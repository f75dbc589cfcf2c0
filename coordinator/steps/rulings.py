"""What an operator's resolution proves: a step's outcome, or a compensation made by hand."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from ...shared.errors import describe, suggest
from ...shared.wire.data import from_data
from ...shared.wire.envelope import fingerprint
from ..core.context import Context
from ..core.instance import Verdict
from ..core.operator_messages import Resolve
from .calls import CallKind, Outcome, Progress, Undo
from .moves import Fence, StepState, Word
from .replies import on_undone
from .standing import stranded

if TYPE_CHECKING:
    from .protocol import StepProtocol


def on_resolve(saga: "StepProtocol", event: Resolve, ctx: Context) -> Verdict:
    steps = saga.calls.steps
    # A step goes by its key, or by its name in its operation ids, which no other round shares.
    step = named = steps.get(event.step) or next(
        (one for one in steps.values() if one.step == event.step), None
    )
    if step is None:
        if "@r" in event.step:
            return ctx.reject(
                f"{event.step} is neither a step of this round nor an earlier one that is in doubt"
            )
        undone = [one for one in steps.values() if one.call.undo == event.step]
        if not undone:
            names = {*steps, *(one.undo_name for one in steps.values())}
            return ctx.reject(f"it has sent no {event.step!r}; {suggest(event.step, names)}")
        if len(undone) > 1:
            keys = " and ".join(one.key for one in undone)
            return ctx.reject(f"{event.step} undoes {keys}; name the step")
        (step,) = undone
    ctx.note = f"{event.evidence} ({event.by})" if event.by else event.evidence
    if event.outcome == "confirmed":
        verdict = _confirm_by_hand(saga, step, event, ctx)
    elif named is None:
        verdict = ctx.reject(f"{event.step} is a compensation, so it can only be confirmed")
    else:
        verdict = _refusal(saga, step, event, ctx) or _rule(saga, step, event, ctx)
    saga.advance(ctx)
    return verdict


def _confirm_by_hand(saga: "StepProtocol", step: Progress, event: Resolve, ctx: Context) -> Verdict:
    if step.fence is Fence.TOO_LATE:
        # A repeat of an old resolution must not close a dispute that has come up since.
        if event.evidence == step.undo_evidence:
            ctx.note = "that evidence is older than the dispute; say what was done about it"
            return Verdict.DUPLICATE
        saga.calls.change(step, fence=Fence.RULED, undo_evidence=event.evidence)
        ctx.establish(f"{step.undo_name} dispute", "resolved")
        return Verdict.APPLIED
    if step.undo is Undo.DUE:
        on_undone(saga, step, ctx)
        saga.calls.change(step, undo_evidence=event.evidence)
        _withdraw_undo(saga, step, ctx)
        return Verdict.APPLIED
    if step.key in stranded(saga.course, saga.calls):
        saga.calls.change(step, state=StepState.UNDONE)
        ctx.establish(step.undo_name, Undo.CONFIRMED)
        return Verdict.APPLIED
    return on_undone(saga, step, ctx)


def _refusal(saga: "StepProtocol", step: Progress, event: Resolve, ctx: Context) -> Verdict | None:
    """Why an operator cannot say that the step has succeeded, or that it has failed."""
    key, outcome = step.key, Outcome(event.outcome)
    is_between_attempts = step.outcome is Outcome.FAILED and saga.resending.is_retried(step)
    if step.call.is_to_saga and not (step.disputed or is_between_attempts):
        if step.call.kind is CallKind.CORRELATE:
            return ctx.reject(f"{key} is a business key, which answers by itself")
        child = saga.operation_of(step).recipient(ctx.operation_id(step.label)).partition("/")[2]
        return ctx.reject(f"{key} is the child {child}; cancel or resolve that")
    # A repeat of an old resolution must not close a dispute that has come up since.
    if _ruling(event) == step.ruling or (step.outcome is outcome and not step.disputed):
        return Verdict.DUPLICATE
    if event.step != step.step and mark_of(key, _ruling(event)) in saga.course.earlier_rulings:
        return ctx.reject(
            f"an earlier round's {key} had this very ruling; if it holds for this round's too, "
            f"name the step {step.step}"
        )
    if event.replaces not in (None, step.ruling or ""):
        return ctx.reject(f"since its preview, it has been ruled that {key} {step.ruling}")
    if not (_is_open(step) or is_between_attempts):
        return ctx.reject(f"{key} is known to have {step.outcome}, and nobody disputes it")
    is_needed = outcome is Outcome.SUCCEEDED and saga.source.needs_result(step)
    if is_needed or event.result is not None:
        try:
            from_data(saga.operation_of(step).succeeded.model, event.result or step.result or {})
        except ValidationError as error:
            problem = "the saga may need" if is_needed else "that does not fit as"
            return ctx.reject(f"{problem} the result of {key}: {describe(error)}")
    return None


def _rule(saga: "StepProtocol", step: Progress, event: Resolve, ctx: Context) -> Verdict:
    outcome, word = Outcome(event.outcome), Word.RULED
    if step.disputed:
        ctx.establish(f"{step.key} dispute", "resolved")
    elif _is_open(step):
        word = Word.ATTESTED
    else:  # No attempt is under way, so there is nothing to ask the participant.
        word = Word.BY_HAND
        ctx.establish(f"{step.key} done", "by hand")
    saga.calls.change(step, word=word, ruling=_ruling(event))
    saga.calls.set_result(step, event.result or step.result)
    if outcome is Outcome.FAILED:
        if step.undo is Undo.DUE:
            saga.calls.change(step, fence=Fence.DEFERRED)
        if word is Word.RULED and step.fence is Fence.DEFERRED and step.undo is not Undo.CONFIRMED:
            _withdraw_undo(saga, step, ctx)
    if step.outcome is not outcome and saga.course.is_settled:
        saga.reopen(ctx)
    saga.learn(step, outcome, ctx)
    return Verdict.APPLIED


def _is_open(step: Progress) -> bool:
    return step.word in (Word.DISPUTED, Word.ATTESTED) or step.state is StepState.UNKNOWN


def _ruling(event: Resolve) -> str:
    return f"{event.outcome}: {event.evidence}"


def mark_of(key: str, ruling: str) -> str:
    """Each round uses the same keys, so a repeat of a ruling could reach a later round's step."""
    return fingerprint({key: ruling})


def _withdraw_undo(saga: "StepProtocol", step: Progress, ctx: Context) -> None:
    """Fence a compensation, since copies of it may be waiting in its participant's queue."""
    saga.note_fence(step, Fence.ASKED, ctx)
    ctx.fence_undo(saga.operation_of(step), step=step.label)
