"""Runs an open workflow's function on its stored answers, as its next record will.

A coordinator does this before it drives with new code, and so do a replay and the fixture.
"""

from ...shared.errors import describe
from ..core.decide import open_engine
from ..core.saga import Saga, StateMismatch
from ..core.state import SagaState
from .errors import Abort, StepRefused
from .stored_messages import may_run_again
from .workflow import running


def check_function(saga: type[Saga], saga_id: str, state: SagaState) -> None:
    """One that is parked already has nothing to lose, so it stands in the way of no code."""
    assert state.instance
    if state.instance.ended or state.instance.failure:
        return
    if why := why_it_would_park(saga, saga_id, state):
        raise StateMismatch(
            f"{saga.definition.type} {saga_id} is open, and this code would park it: {why}"
        )


def why_it_would_park(saga: type[Saga], saga_id: str, state: SagaState) -> str | None:
    """None also if the function will not run again, or is parked on the same error already."""
    workflow = running(open_engine(saga, saga_id, state))
    function = workflow.function
    if not may_run_again(workflow):
        return None
    try:
        with function.trial() as execution:
            function.replay(execution)
            if execution.raised and not isinstance(execution.raised, Abort | StepRefused):
                raise execution.raised
            execution.check_all_reached()
            for request in () if workflow.protocol.course.intends_to_cancel else execution.new:
                function.check(request, execution)
    except Exception as error:
        is_known = function.failure and describe(error).startswith(function.failure.error)
        return None if is_known else describe(error)
    return None
