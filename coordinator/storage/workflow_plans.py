"""A workflow's own plan, read from its stored state. This needs none of the workflow's code."""

from pydantic_core import from_json

from ...shared.values import Json
from ...shared.wire.messages import operation_id
from ..core.state_patches import whole
from ..steps.progress import Outcome, Progress, Undo
from ..workflows.calls import STEP_KINDS, CallKind
from ..workflows.children import child_id


def read_state(stored: str) -> Json:
    """The state of a workflow, which leaves out every field that has its default."""
    state: Json = from_json(whole(stored))
    return state


def own_steps(state: Json, saga_type: str, saga_id: str | None) -> dict[str, Json]:
    """By key, in the order in which they were made: the calls that send a command.

    `after` has the direct predecessors. A name there that starts with "~" stands for many of
    them, and is a key of the state's `joins`. A child's id needs the `saga_id`.
    """
    steps = {}
    for key, call in state.get("calls", {}).items():
        kind = CallKind(call.get("kind", CallKind.STEP))
        if kind not in (*STEP_KINDS, CallKind.NOTIFY):
            continue
        progress = state.get("steps", {}).get(key, {})
        steps[key] = {
            "kind": kind.value,
            "participant": call.get("to", ""),
            "command": call["name"],
            "undo": call.get("undo"),
            "harmless": call.get("harmless", False) or kind is CallKind.NOTIFY,
            "since_us": 0,
            "succeeded": None,
            "after": call.get("after", []),
            "point_of_no_return": call.get("point_of_no_return", False),
            # Nobody waits for a notification's outcome, so it is not stored.
            "outcome": None
            if kind is CallKind.NOTIFY
            else progress.get("outcome", Outcome.UNKNOWN),
            "undone": progress.get("undo") == Undo.CONFIRMED,
            # The function was told that it failed, and went on without it.
            "refused": call.get("refused", False),
        }
        if kind is CallKind.CHILD and saga_id:
            attempts = (Progress(attempt=n + 1).key(key) for n in range(progress.get("attempt", 1)))
            *earlier, latest = (child_id(operation_id(saga_type, saga_id, a)) for a in attempts)
            steps[key]["child"] = {"type": call["to"], "id": latest, "earlier_ids": earlier}
    return steps
