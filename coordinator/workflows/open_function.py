"""Runs an open workflow's function on its stored answers, as its next record will.

A coordinator does this before it drives with new code, and so do a replay and the fixture.
"""

from dataclasses import replace

from ...shared.errors import describe
from ..core.instance import Instance
from ..core.saga import Saga, StateMismatch
from .errors import Abort, StepRefused
from .stored_messages import may_run_again
from .workflow import Workflow


def check_function(saga: type[Saga], saga_id: str, stored: Instance) -> None:
    """One that is parked already has nothing to lose, so it stands in the way of no code."""
    if stored.ended or stored.failure:
        return
    if why := why_it_would_park(saga, saga_id, stored):
        raise StateMismatch(
            f"{saga.definition.type} {saga_id} is open, and this code would park it: {why}"
        )


def why_it_would_park(saga: type[Saga], saga_id: str, stored: Instance) -> str | None:
    """None also if the function will not run again, or is parked on the same error already."""
    workflow = saga._from_instance(saga_id, replace(stored, in_memory=None))
    assert isinstance(workflow, Workflow)
    if not may_run_again(workflow):
        return None
    try:
        with workflow._trial() as execution:
            workflow._replay(execution, saga_id)
            if execution.raised and not isinstance(execution.raised, Abort | StepRefused):
                raise execution.raised
            execution.check_all_reached()
            for request in () if workflow.cancelling else execution.new:
                workflow._check_step(request, execution)
    except Exception as error:
        is_known = stored.failure and describe(error).startswith(stored.failure.error)
        return None if is_known else describe(error)
    return None
