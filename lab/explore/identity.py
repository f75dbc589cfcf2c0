"""What makes two states of a saga of steps the same state to the search.

The search goes on from the first state that it finds with an identity. So whatever is left out
here must have no bearing on what the saga sends later, on how it ends, or on any rule.
"""

import json
from collections.abc import Set
from functools import lru_cache

from ...coordinator.core.state import TIMERS, SagaState
from ...coordinator.steps.calls import (
    CALLS,
    COMMIT_KINDS,
    COURSE,
    KEPT,
    PROGRESS,
    STEP_KINDS,
    CallKind,
    Progress,
    Told,
)
from ...coordinator.steps.moves import StepState
from ...coordinator.steps.protocol import ESCALATE_AFTER
from ...coordinator.workflows.mailbox import (
    EARLIER_MESSAGES,
    LATEST,
    MESSAGES,
    READ_WITH,
    SUPERSEDED,
)
from ...coordinator.workflows.running import RunningWorkflow
from .reductions import Reduction

MESSAGE_PARTS = (MESSAGES.prefix, LATEST.prefix, SUPERSEDED.prefix, READ_WITH.prefix)
# These only lengthen deadlines, and a deadline may fire at any time anyway.
_BACKOFF_COUNTERS = ("inquire_times", "resend_times", "resume_times")
_OF_THE_FUNCTION = ("turn", "answer", "result")
_WHILE_GOING_FORWARD = ("told", "overdue")


def step_saga_identity(state: SagaState) -> object:
    """Only a workflow's function and its parent can tell why it is cancelling.

    Which steps timed out matters again only if a point of no return overtakes the intent to cancel.
    """
    course = state.parts.get(COURSE.prefix, "{}")
    parts = state.parts | {COURSE.prefix: _without(course, (*_BACKOFF_COUNTERS, "reason"))}
    calls = dict(CALLS.all_in(parts)) if COURSE.read(course).intends_to_cancel else {}
    turning = (PROGRESS.get(parts, key) for key, call in calls.items() if call.point_of_no_return)
    if all(step and step.state is not StepState.UNKNOWN for step in turning):
        for name in (PROGRESS.prefix + key for key in calls):
            parts[name] = _without(parts.get(name, "{}"), ("overdue",))
    return frozenset(parts.items())


def identity(
    state: SagaState, workflow: RunningWorkflow, reductions: Set[Reduction], *, tells_reason: bool
) -> object:
    """The round's number is left out, and so is all that finished rounds have done."""
    assert state.instance
    is_finished = Reduction.FINISHED_FUNCTION in reductions and _is_function_finished(workflow)
    skipped = (CALLS.prefix, PROGRESS.prefix, KEPT.prefix, *MESSAGE_PARTS)
    parts = {name: text for name, text in state.parts.items() if not name.startswith(skipped)}
    deadlines = {*state.instance.deadlines}
    dropped: tuple[str, ...] = _BACKOFF_COUNTERS
    if Reduction.REMARKS in reductions:
        # The protocol reads `escalated` only to arm the deadline that sets it, and `reason` only
        # to tell it to a parent, whose function may look at it.
        dropped += ("escalated",) if tells_reason else ("escalated", "reason")
        deadlines.discard(ESCALATE_AFTER)
    parts[COURSE.prefix] = _without(parts.get(COURSE.prefix, "{}"), dropped)
    parts |= {name: "" for name in parts if name.startswith(TIMERS.prefix)}
    waits = () if workflow.protocol.course.is_settled else tuple(workflow.inbox.waits)
    calls = frozenset(
        _call(state, workflow, progress, reductions, is_finished)
        for progress in workflow.calls.all.values()
        # Once the function is finished, what is left is the plan and how each step stands.
        if not is_finished
        or progress.call.kind in (*STEP_KINDS, *COMMIT_KINDS, CallKind.NOTIFY)
        or progress.key in waits
    )
    failure = state.instance.failure and state.instance.failure.error
    messages = _messages(state, workflow, reductions, is_finished, has_waits=bool(waits))
    turns = () if is_finished else _turns(workflow, reductions)
    return frozenset(parts.items()), frozenset(deadlines), calls, waits, messages, turns, failure


def _call(
    state: SagaState,
    workflow: RunningWorkflow,
    progress: Progress,
    reductions: Set[Reduction],
    is_finished: bool,
) -> tuple[str, str, str]:
    course, dropped = workflow.protocol.course, ["turn"]
    text = state.parts.get(PROGRESS.prefix + progress.key, "{}")
    if progress.call.kind is CallKind.NOTIFY:
        # Nothing reads its outcome. A further try adds nothing to the network, which repeats
        # messages by itself, and the last one changes the workflow just as a reply does.
        text = str(bool(progress.tries) if Reduction.COUNTERS in reductions else progress.tries)
        dropped = []
    elif is_finished:
        # The function never runs again, so nothing reads its answers. A cancelling saga inquires
        # about every unknown step and undoes every success, whether or not the step was overdue
        # or passed over. The armed deadlines show which steps are still watched.
        dropped += [*_OF_THE_FUNCTION, *(_WHILE_GOING_FORWARD if course.intends_to_cancel else ())]
    elif Reduction.FAILURE_DETAILS in reductions and course.is_past_return:
        # Past the point of no return, a refusal is tried again and never given to the function.
        dropped += ["answer"] if progress.told is Told.NOTHING else []
    call = _without(state.parts[CALLS.prefix + progress.key], ("number", "step"))
    return progress.key, call, _without(text, tuple(dropped)) if dropped else text


def _turns(workflow: RunningWorkflow, reductions: Set[Reduction]) -> object:
    """Only the function can tell the order of its answers, and answer_order.py checks that it
    does the same under each.
    """
    if Reduction.ANSWER_ORDER in reductions:
        return frozenset(workflow.function.ready)
    return (*(one.key for one in workflow.function.told()), None, *workflow.function.ready)


def _messages(
    state: SagaState,
    workflow: RunningWorkflow,
    reductions: Set[Reduction],
    is_finished: bool,
    *,
    has_waits: bool,
) -> object:
    """While a wait is open, whether a message is a repeat decides whether it cancels the timer."""
    mailbox = workflow.inbox.mailbox
    earlier = sorted(name for name, _ in EARLIER_MESSAGES.all_in(state.earlier))
    names = (*earlier, *mailbox.all)
    had = frozenset(names) if Reduction.ANSWER_ORDER in reductions else names
    if is_finished:
        return had if has_waits else None
    types = sorted(workflow.definition.receives) if mailbox.all else ()
    latest = [(one.claim, one.data) for kind in types for one in mailbox.latest(kind)]
    waiting = [(name, one.claim) for name, one in mailbox.waiting.items()]
    return had, repr((waiting, latest, [kind for kind in types if any(mailbox.latest(kind))]))


def _is_function_finished(workflow: RunningWorkflow) -> bool:
    """Only the success of the point of no return can overtake the intent to cancel."""
    course = workflow.protocol.course
    if course.is_settled or workflow.function.result is not None:
        return True
    return course.intends_to_cancel and not workflow.may_be_overtaken()


@lru_cache(maxsize=8192)
def _without(text: str, names: tuple[str, ...]) -> str:
    return json.dumps(
        {name: value for name, value in json.loads(text).items() if name not in names}
    )
