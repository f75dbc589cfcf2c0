"""A parent and a child can wait for each other for years, so their repeats must become rare."""

from apps.small_workflows import Go, started, workflow
from apps.workflows import Permit

from sagalab.coordinator.testing import wait


async def waits(flow):
    await flow.receive("permit", Permit)


async def returns(flow):
    pass


def resends(saga):
    return sum(entry.item.message.type == "resend_after" for entry in saga.history)


def test_a_running_child_and_a_returned_one_cost_one_repeat_a_day_in_the_end():
    running, returned = (
        workflow(waits, "running", receives=(Permit,)),
        workflow(returns, "returned"),
    )

    async def function(flow):
        await flow.child("first", returned, Go())
        await flow.child("second", running, Go())

    saga = started(function, children=(running, returned)).given(wait("1d"))
    assert 2 * 10 < resends(saga) < 2 * 25
    before = resends(saga.given(wait("19d")))
    assert 2 * 9 <= resends(saga.given(wait("10d"))) - before <= 2 * 13
