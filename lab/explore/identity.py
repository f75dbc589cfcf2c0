"""What makes two states of a workflow the same state to the search.

The search goes on from the first state that it finds with an identity. So whatever is left out
here must have no bearing on what the workflow sends later, on how it ends, or on any rule.
"""

import json
from collections.abc import Iterable, Set

from ...coordinator.steps.protocol import ESCALATE_AFTER
from ...coordinator.workflows.calls import STEP_KINDS, CallKind
from ...shared.values import Json
from .reductions import Reduction

MESSAGE_FIELDS = ("inbox", "latest", "latest_by_key", "received")
# These only lengthen deadlines, and a deadline may fire at any time anyway.
_BACKOFF_COUNTERS = ("backoff_times", "resend_times", "resume_times")


def identity(
    stored: Json, deadlines: Iterable[str], reductions: Set[Reduction], *, tells_reason: bool
) -> str:
    """`stored` is the workflow's state, which leaves out every field that has its default."""
    state = stored | {
        table: {key: dict(entry) for key, entry in stored.get(table, {}).items()}
        for table in ("calls", "steps")
    }
    state["deadlines"] = sorted(deadlines)
    _drop(state, *_BACKOFF_COUNTERS)
    if Reduction.COUNTERS in reductions:
        _forget_counters(state)
    if Reduction.REMARKS in reductions:
        _forget_remarks(state, tells_reason)
    if Reduction.FAILURE_DETAILS in reductions:
        _forget_retried_failures(state)
    if Reduction.ANSWER_ORDER in reductions:
        _forget_order(state)
    if Reduction.FINISHED_FUNCTION in reductions and _is_function_finished(state):
        _forget_function(state)
    return json.dumps(state, sort_keys=True)


def step_saga_identity(state: str) -> str:
    fields = json.loads(state)
    _drop(fields, *_BACKOFF_COUNTERS)
    return json.dumps(fields)


def _forget_counters(state: Json) -> None:
    """A further try of a notification adds nothing to the network, which repeats messages by
    itself, and the last one changes the workflow just as a reply does.
    """
    state["notifying"] = sorted(state.get("notifying", ()))


def _forget_remarks(state: Json, tells_reason: bool) -> None:
    """The protocol reads `escalated` only to arm the deadline that sets it, and `reason` only to
    tell it to a parent, whose function may look at it.
    """
    _drop(state, "escalated", *(() if tells_reason else ("reason",)))
    state["deadlines"] = [name for name in state["deadlines"] if name != ESCALATE_AFTER]


def _forget_retried_failures(state: Json) -> None:
    """Past the point of no return, a refusal is tried again and never given to the function."""
    if state.get("is_committed"):
        for key in state["steps"]:
            if "order" not in state["calls"][key]:
                _drop(state["calls"][key], "answer")


def _forget_order(state: Json) -> None:
    """Only the function can tell the order of its answers, and answer_order.py checks that it
    does the same under each. The numbers of the received messages are never read.
    """
    _drop(state, "answered")
    for call in state["calls"].values():
        call["order"] = "order" in call
    for name in ("ready", "received"):
        state[name] = sorted(state.get(name, ()))


def _is_function_finished(state: Json) -> bool:
    """Only the success of the point of no return can overtake the intent to cancel."""
    if "settled" in state or "returned" in state:
        return True
    return "cancelling" in state and not any(
        call.get("point_of_no_return") and "outcome" not in state["steps"][key]
        for key, call in state["calls"].items()
    )


def _forget_function(state: Json) -> None:
    """The function never runs again, so nothing reads its answers or the messages that wait for it.

    What is left is the plan and how each step stands. A cancelling saga inquires about every
    unknown step and undoes every success, whether or not the step was overdue or passed over. The
    armed deadlines show which steps are still watched. While a wait is open, `received` still
    decides whether a message cancels its timer.
    """
    waits = state.get("waits", ())
    _drop(
        state,
        "answered",
        "ready",
        "inbox",
        "latest",
        "latest_by_key",
        *(() if waits else ("received",)),
    )
    state["calls"] = {
        key: call
        for key, call in state["calls"].items()
        if call.get("kind", CallKind.STEP) in (*STEP_KINDS, CallKind.NOTIFY) or key in waits
    }
    for call in state["calls"].values():
        _drop(call, "answer", "refused", "order")
    for progress in state["steps"].values():
        _drop(progress, "result")
        if "cancelling" in state:
            _drop(progress, "passed_over", "overdue", "deadline")


def _drop(fields: Json, *names: str) -> None:
    for name in names:
        fields.pop(name, None)
