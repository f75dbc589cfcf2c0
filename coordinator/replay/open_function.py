"""Runs an open workflow's function on its stored answers, as its next record will."""

from ...shared.errors import describe
from ..core.instance import Instance
from ..core.saga import Saga
from ..workflows.errors import Abort, StepRefused
from ..workflows.workflow import Workflow


def why_it_would_park(saga: type[Saga], saga_id: str, stored: Instance) -> str | None:
    """None also if the function will not run again, or is parked on the same error already."""
    workflow = saga._from_instance(saga_id, stored)
    assert isinstance(workflow, Workflow)
    may_be_overtaken = any(call.point_of_no_return for call in workflow.calls.values())
    if workflow.returned is not None or (workflow.cancelling and not may_be_overtaken):
        return None
    try:
        with workflow._trial() as execution:
            workflow._replay(execution, saga_id)
            if execution.raised and not isinstance(execution.raised, Abort | StepRefused):
                raise execution.raised
            execution.check_all_reached()
    except Exception as error:
        is_known = stored.failure and describe(error).startswith(stored.failure.error)
        return None if is_known else describe(error)
    return None
