"""A workflow's own plan, read from its stored parts. This needs none of the workflow's code."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...shared.values import Json
from ...shared.wire.messages import label_of, operation_id
from ..steps.call_table import stored_calls
from ..steps.calls import STEP_KINDS, CallKind, Progress, Undo
from ..workflows.children import child_id
from ..workflows.rounds import EARLIER_STEPS


def own_steps(parts: Mapping[str, str], saga_type: str, saga_id: str | None) -> dict[str, Json]:
    """By key, in the order in which they were made: the calls that send a command.

    `after` has the direct predecessors. A name there that starts with "~" stands for many of
    them. A child's id needs the `saga_id`.
    """
    return steps_among(stored_calls(parts), saga_type, saga_id)


def calls_of_all_rounds(parts: Mapping[str, str], first_round: int) -> list[Progress]:
    """Each has its part of its operation ids as its key, so that no two rounds share one.

    A pruned round may have left a step behind, for the sake of a late reply.
    """
    earlier = [one for _, one in EARLIER_STEPS.all_in(parts) if one.round >= first_round]
    earlier.sort(key=lambda one: (one.round, one.call.number))
    calls = [*(replace(one.progress, call=one.call) for one in earlier), *stored_calls(parts)]
    return [replace(one, key=one.step) for one in calls]


def steps_among(calls: Iterable[Progress], saga_type: str, saga_id: str | None) -> dict[str, Json]:
    steps: dict[str, Json] = {}
    for progress in calls:
        key, call, is_notice = progress.key, progress.call, progress.call.kind is CallKind.NOTIFY
        if not (call.kind in STEP_KINDS or is_notice):
            continue
        steps[key] = {
            "kind": call.kind.value,
            "participant": call.to,
            "command": call.name,
            "undo": call.undo,
            "harmless": call.harmless or is_notice,
            "since_us": 0,
            "succeeded": None,
            "after": list(call.after),
            "point_of_no_return": call.point_of_no_return,
            # Nobody waits for a notification's outcome.
            "outcome": None if is_notice else progress.outcome.value,
            "undone": progress.undo is Undo.CONFIRMED,
            # The function was told that it failed, and went on without it.
            "refused": progress.passed_over,
        }
        if call.kind is CallKind.CHILD and saga_id:
            labels = (label_of(progress.step, number + 1) for number in range(progress.attempt))
            *earlier, latest = (child_id(operation_id(saga_type, saga_id, one)) for one in labels)
            steps[key]["child"] = {"type": call.to, "id": latest, "earlier_ids": earlier}
    return steps
