"""What inspection reads from a workflow's stored state, without the workflow's code."""

import sqlite3
from collections.abc import Iterator, Sequence

from ....shared.wire.messages import OperationId, saga_addressed, undo_id
from ...core.instance import BUSINESS_KEY, Instance
from ...steps.progress import Fence, Outcome, Undo
from ...workflows.business_keys import Key
from ...workflows.calls import CallKind, FlowCall, WorkflowProgress
from ...workflows.state import WorkflowState
from .. import history
from ..metadata import read_metadata
from .answers import CallReport, HistoryEntry, Relative, WorkflowReport

# A GLOB pattern for the entry that ends a list which a workflow has cut short.
MORE = "+[0-9]* more"


def workflow_in(db: sqlite3.Connection, instance: Instance | None) -> WorkflowState | None:
    """None for any other kind of saga, and for one that is pruned."""
    code = read_metadata(db).setup.code
    if not (code and code.workflow and instance and instance.state):
        return None
    if instance.standing.status == BUSINESS_KEY:
        return None
    return WorkflowState.model_validate_json(instance.state)


def whole_lists(state: WorkflowState, instance: Instance) -> dict[str, list[str]]:
    """The lists of the workflow's `Standing`, with none of their names left out."""
    steps = sorted(state.steps.items())
    unknown = [key for key, step in steps if step.outcome is Outcome.UNKNOWN]
    due = sorted(state.calls[key].undo or key for key, step in steps if step.undo is Undo.DUE)
    waiting_for = [*unknown]
    if state.retrying:
        waiting_for += [k for k, s in steps if s.outcome is Outcome.FAILED and not s.passed_over]
    waiting_for += due
    if not (state.settled or state.cancelling):
        waiting_for = ["function", *waiting_for] if state.error else waiting_for
        waiting_for += [*state.waits, *(["parent"] if state.has_told_parent else [])]
    if instance.skipped or "operator" in instance.standing.waiting_for:
        waiting_for.append("operator")
    return {"unknown": unknown, "due": due, "waiting_for": waiting_for}


def whole_waits(db: sqlite3.Connection, ids: Sequence[str] | None = None) -> dict[str, list[str]]:
    """All that each workflow waits for, where its row in `sagas` has only the first names."""
    if ids is None:
        query = f"SELECT id FROM sagas WHERE waiting_for GLOB '*,{MORE}*'"
        ids = [saga for (saga,) in db.execute(query)]
    return {
        saga: whole_lists(state, instance)["waiting_for"]
        for saga, state, instance in each_workflow(db, ids)
    }


def each_workflow(
    db: sqlite3.Connection, ids: Sequence[str]
) -> Iterator[tuple[str, WorkflowState, Instance]]:
    """One at a time, since these are the large ones."""
    for saga in ids:
        instance = history.load(db, [saga]).instances.get(saga)
        if instance and (state := workflow_in(db, instance)):
            yield saga, state, instance


def describe(state: WorkflowState, rows: list[HistoryEntry]) -> WorkflowReport:
    """The calls in the order in which they were made, and what else only a workflow has."""
    children = {
        OperationId.parse(command["operation_id"]).label: saga_addressed(command["to"])
        for row in rows
        for command in row["sent"]
        if command["operation_id"] not in (state.parent, undo_id(state.parent or ""))
    }
    notified = {
        OperationId.parse(row["operation_id"]).label: row
        for row in rows
        if row["operation_id"] != state.parent
        # An answer to the last try counts as a duplicate, since nothing waits for it any more.
        if row["verdict"] in ("applied", "duplicate") and not row["event"].endswith(".pending")
    }
    calls = []
    for key, call in state.calls.items():
        if step := state.steps.get(key):
            is_released = bool(state.settled) and key not in state.releasing
            one = _report(key, call, _state_of_step(call, step, is_released=is_released))
            one["attempt"] = step.attempt
            one["fence"] = None if step.fence is Fence.NONE else step.fence.value
            one["by_hand"] = bool(step.ruling or step.undo_evidence)
        else:
            one = _report(key, call, _state_of(key, call, state, notified.get(key)))
        if call.kind is CallKind.CHILD and step:
            # Past the point of no return, each attempt starts a child of its own.
            attempts = (WorkflowProgress(attempt=n).key(key) for n in range(1, step.attempt + 1))
            addresses = filter(None, map(children.get, attempts))
            one["children"] = [{"type": type, "id": id} for type, id in addresses]
        elif call.kind is CallKind.CORRELATE:
            one["business_key"] = {"fields": call.data, "id": Key(**call.data or {}).id}
        elif call.kind in (CallKind.RECEIVE, CallKind.LATEST, CallKind.NOW):
            one["answer"] = call.answer
        calls.append(one)
    parent_type, parent_id, parent_key = OperationId.parse(state.parent)
    return {
        "calls": calls,
        "inbox": [{"type": message.type, "data": message.data} for message in state.inbox],
        "never_read": [{"type": kind, "data": data} for kind, data in state.never_read()],
        "can_be_cancelled": not (
            state.settled or state.cancelling or state.is_committed or state.has_told_parent
        ),
        "has_returned": state.returned is not None,
        "result": state.returned and state.returned["value"],
        "reason": state.reason,
        "parent": Relative(type=parent_type, id=parent_id, key=parent_key)
        if state.parent
        else None,
    }


def _report(key: str, call: FlowCall, state: str) -> CallReport:
    return CallReport(key=key, kind=call.kind.value, name=call.name, undo=call.undo, state=state)


def _state_of_step(call: FlowCall, step: WorkflowProgress, *, is_released: bool) -> str:
    if step.disputed or step.is_undo_disputed:
        return "disputed"
    if step.undo is not Undo.NOT_DUE:
        return "undone" if step.undo is Undo.CONFIRMED else "undo due"
    if call.kind is CallKind.CORRELATE and step.outcome is Outcome.SUCCEEDED:
        return "released" if is_released else "claimed"
    return step.outcome.value


def _state_of(key: str, call: FlowCall, state: WorkflowState, reply: HistoryEntry | None) -> str:
    """For a call that is not a step."""
    if call.kind is CallKind.NOTIFY:
        if reply:
            return "refused" if reply["event"].endswith(".failed") else "delivered"
        return "being sent" if key in state.notifying else "unanswered"
    if call.kind is CallKind.NOW:
        return "read"
    if call.kind is CallKind.LATEST:
        return "none had come" if call.answer is None else "read"
    if call.answer is not None:
        return "received"
    if call.order or key in state.ready:
        return "elapsed" if call.kind is CallKind.SLEEP else "timed out"
    return "abandoned" if state.cancelling or state.settled else "waiting"
