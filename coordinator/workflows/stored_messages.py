"""The messages that a workflow or a business key has stored, and that code will read again."""

from collections.abc import Iterator

from ...shared.values import Json
from ..core.saga import Saga
from .business_keys import BusinessKey
from .calls import CallKind
from .workflow import Workflow


def stored_messages(saga: Saga) -> Iterator[tuple[str, Json]]:
    """Each with its type. A workflow whose function will not run again has none."""
    if isinstance(saga, BusinessKey) and saga.owner is None:
        yield from ((message.type, message.data) for _, message in saga.waiting)
    if not (isinstance(saga, Workflow) and may_run_again(saga)):
        return
    yield from ((message.type, message.data) for message in saga.inbox)
    yield from saga.latest.items()
    for key, call in saga.calls.items():
        if call.kind in (CallKind.RECEIVE, CallKind.LATEST) and call.answer is not None:
            yield call.message()
        elif call.kind in (CallKind.STEP, CallKind.CHILD):
            operation = saga._operation_of(call)
            if call.refused and call.kind is CallKind.STEP:
                yield operation.failed.message_type, call.answer or {}
            elif (result := saga.steps[key].result) is not None:
                yield operation.succeeded.message_type, result


def may_run_again(workflow: Workflow) -> bool:
    """A cancelling one goes on if its point of no return turns out to have succeeded."""
    may_be_overtaken = any(call.point_of_no_return for call in workflow.calls.values())
    is_cancelled = workflow.cancelling and (workflow.settled or not may_be_overtaken)
    return workflow.returned is None and not is_cancelled
