"""The messages that a workflow or a business key has stored, and that code will read again."""

from collections.abc import Iterator

from ...shared.values import Json
from ..core.engine import Engine
from ..steps.calls import CallKind
from .business_keys import BusinessKey
from .running import RunningWorkflow
from .workflow import Workflow, running


def stored_messages(engine: Engine) -> Iterator[tuple[str, Json]]:
    """Each with its type. A workflow whose function will not run again has none."""
    saga = engine.view()
    if isinstance(saga, BusinessKey) and saga.owner is None:
        yield from ((message.type, message.data) for _, message in saga.waiting)
    if not (isinstance(saga, Workflow) and may_run_again(workflow := running(engine))):
        return
    for message in workflow.inbox.mailbox.all.values():
        if message.data is not None:
            yield message.type, message.data
    for progress in (one for one in workflow.calls.all.values() if not one.is_carried):
        kind, result = progress.call.kind, progress.result
        if kind in (CallKind.RECEIVE, CallKind.LATEST) and result is not None:
            yield progress.call.message_in(result)
        elif kind is CallKind.STEP and progress.passed_over:
            yield workflow.operation_of(progress).failed.message_type, progress.given or {}
        elif kind in (CallKind.STEP, CallKind.CHILD) and result is not None:
            yield workflow.operation_of(progress).succeeded.message_type, result


def may_run_again(workflow: RunningWorkflow) -> bool:
    """A cancelling one goes on if its point of no return turns out to have succeeded."""
    course = workflow.protocol.course
    is_final = course.is_settled or workflow.calls.point_of_no_return is None
    is_stopped = course.is_terminating or (course.intends_to_cancel and is_final)
    return workflow.function.result is None and not is_stopped
