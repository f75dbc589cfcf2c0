"""What inspection reads from the parts of a saga of steps, without the saga's code."""

import sqlite3
import sys
from collections.abc import Sequence

from ....shared.wire.messages import OperationId
from ...core.instance import BUSINESS_KEY, Standing
from ...core.state import SagaState
from ...steps.call_table import CallTable, stored_calls
from ...steps.calls import (
    COMMIT_KINDS,
    COURSE,
    KEPT,
    STEP_KINDS,
    WAIT_KINDS,
    CallKind,
    Course,
    KeptSteps,
    Outcome,
    Progress,
    Told,
    Undo,
)
from ...steps.moves import Fence, Hold, Phase, StepState, Word
from ...steps.standing import standing_of
from ...workflows.business_keys import Key
from ...workflows.function import RESULT
from ...workflows.mailbox import Mailbox
from .. import history
from ..metadata import read_metadata
from ..workflow_plans import own_steps
from .answers import CallReport, ProgressReport, Relative, WorkflowReport

# A GLOB pattern for the entry that ends a list which has been cut short.
MORE = "+[0-9]* more"


def workflow_type(db: sqlite3.Connection, state: SagaState) -> str | None:
    """None for any other kind of saga, and for one that is pruned."""
    code = read_metadata(db).setup.code
    is_key = state.instance and state.instance.standing.status == BUSINESS_KEY
    return code.workflow if code and state.has_started and not is_key else None


def whole_standing(state: SagaState) -> Standing:
    """With none of the names left out of its lists."""
    assert state.instance
    stored = state.instance.standing
    if not any(
        name.startswith("+") for name in (*stored.waiting_for, *stored.unknown, *stored.due)
    ):
        return stored
    calls = CallTable.stored(state.parts)
    waits = [
        key
        for key, one in calls.all.items()
        if one.call.kind in WAIT_KINDS and one.state is StepState.UNKNOWN
    ]
    course, is_parked = COURSE.get(state.parts) or Course(), bool(state.instance.failure)
    whole = standing_of(course, calls, waits, is_parked=is_parked, listed_max=sys.maxsize)
    return whole if calls.all else stored


def whole_waits(db: sqlite3.Connection, ids: Sequence[str] | None = None) -> dict[str, list[str]]:
    """All that each saga waits for, where its row in `sagas` has only the first names."""
    if ids is None:
        query = f"SELECT id FROM sagas WHERE waiting_for GLOB '*,{MORE}*'"
        ids = [saga for (saga,) in db.execute(query)]
    found = {}
    for saga in ids:  # One at a time, since these are the large ones.
        state = history.state_of(db, saga)
        is_skipped = state.instance and state.instance.skipped
        found[saga] = [*whole_standing(state).waiting_for, *(["operator"] if is_skipped else [])]
    return found


def kept_in(state: SagaState) -> list[str]:
    return (KEPT.get(state.parts) or KeptSteps()).listed()


def progress_in(state: SagaState) -> dict[str, ProgressReport]:
    return {
        step.key: ProgressReport(
            kind=step.call.kind.value,
            command=step.call.name,
            outcome=step.outcome.value,
            undo=step.undo.value,
            result=step.result,
            amount_cents=step.call.amount_cents,
            attempt=step.attempt,
            disputed=step.disputed,
            attested=step.word is Word.ATTESTED,
            ruling=step.ruling,
            fence=step.fence.value,
        )
        for step in stored_calls(state.parts)
        if step.call.kind in STEP_KINDS
    }


def describe(
    saga_type: str, saga_id: str, state: SagaState, *, is_finished: bool = False
) -> WorkflowReport:
    """The calls in the order in which they were made, and what else only a workflow has."""
    course, result = COURSE.get(state.parts) or Course(), RESULT.get(state.parts)
    made, mailbox = stored_calls(state.parts), Mailbox(state.parts)
    plan, calls = own_steps(state.parts, saga_type, saga_id), []
    for progress in made:
        call = progress.call
        one = CallReport(
            key=progress.key,
            kind=call.kind.value,
            name=call.name,
            undo=call.undo,
            state=_state_of_step(progress)
            if call.kind in STEP_KINDS
            else _state_of(progress, course),
        )
        if call.kind in STEP_KINDS:
            one["attempt"] = progress.attempt
            one["fence"] = None if progress.fence is Fence.NONE else progress.fence.value
            one["by_hand"] = bool(progress.ruling or progress.undo_evidence)
        if call.kind is CallKind.CHILD:
            # Past the point of no return, each attempt starts a child of its own.
            child = plan[progress.key]["child"]
            ids = (*child["earlier_ids"], child["id"])
            one["children"] = [{"type": call.to, "id": id} for id in ids]
        elif call.kind is CallKind.CORRELATE:
            one["business_key"] = {"fields": call.data, "id": Key(**call.data or {}).id}
        elif call.kind in (CallKind.RECEIVE, CallKind.LATEST, CallKind.NOW):
            one["answer"] = progress.result
            if (question := mailbox.all.get(progress.question)) and question.answer:
                one["reply"] = question.answer["value"]
        calls.append(one)
    parent = OperationId.parse(course.parent)
    waiting = () if is_finished else mailbox.waiting.values()  # A round takes its inbox along.
    never_read = mailbox.never_read(made) if result or course.is_stopping else []
    return {
        "calls": calls,
        "messages": len(mailbox.all),
        "inbox": [{"type": one.type, "data": one.data} for one in waiting],
        "never_read": [{"type": kind, "data": data} for kind, data in never_read],
        "can_be_cancelled": course.phase is Phase.FORWARD and not course.has_given_result,
        "has_returned": result is not None,
        "result": result and result["value"],
        "reason": course.reason,
        "parent": Relative(type=parent.saga_type, id=parent.saga_id, key=parent.label)
        if course.parent
        else None,
    }


def _state_of_step(step: Progress) -> str:
    if step.disputed or step.is_undo_disputed:
        return "disputed"
    if step.undo is not Undo.NOT_DUE:
        return "undone" if step.undo is Undo.CONFIRMED else "undo due"
    if step.call.kind is CallKind.CORRELATE and step.outcome is Outcome.SUCCEEDED:
        return "released" if step.hold is Hold.RELEASED else "claimed"
    return "kept" if step.state is StepState.KEPT else step.outcome.value


def _state_of(progress: Progress, course: Course) -> str:
    """For a call that is not a step."""
    kind, is_open = progress.call.kind, progress.state is StepState.UNKNOWN
    if kind is CallKind.NOTIFY:
        if is_open:
            return "being sent" if progress.tries else "unanswered"
        return "refused" if progress.state is StepState.FAILED else "delivered"
    if kind in COMMIT_KINDS:
        return "committed" if not is_open else "abandoned" if course.is_stopping else "waiting"
    if kind is CallKind.NOW:
        return "read"
    if kind is CallKind.LATEST:
        return "none had come" if progress.result is None else "read"
    if is_open:
        return "abandoned" if course.is_stopping or course.is_settled else "waiting"
    if progress.result is not None:
        is_lost = progress.told is Told.NOTHING and course.is_stopping
        return "never read" if is_lost else "received"
    return "elapsed" if kind is CallKind.SLEEP else "timed out"
