"""`terminate` sends no new step and undoes nothing. It still waits for each unknown outcome."""

import pytest
from apps.small_workflows import Go, hire, no, no_return, ok, ruling, started, workflow
from apps.workflows import HIRE, PRINT, TELL, Permit, Thing

from sagalab.coordinator import Cancel, Key, Terminate
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, PurchaseRequested

pytestmark = pytest.mark.filterwarnings("error")

STOP = Terminate(reason="the customer is in court")


async def three(flow):
    for key in "abc":
        await hire(flow, key)


@pytest.mark.parametrize(("answer", "kept"), [(ok("b"), ["a", "b"]), (no("b"), ["a"])])
def test_it_ends_once_its_unknown_outcome_is_known(answer, kept):
    saga = started(three).given(ok("a")).when(STOP).then(status="terminating", sent=["inquire"])
    saga.when(wait("1m")).then(status="terminating", escalated=True)
    saga.when(answer).then(status="terminated", sent=[], kept=kept, escalated=False, scheduled=[])
    saga.when(STOP).then(verdict="duplicate").when(Cancel()).then(verdict="rejected", sent=[])


def test_it_stops_retries_past_the_point_of_no_return():
    async def function(flow):
        await no_return(flow)
        await hire(flow, "a")

    saga = started(function).given(PRINT.succeeded, no("a"))
    saga.when(STOP, wait("1h")).then(status="terminated", sent=[], kept=["print"])


@pytest.mark.parametrize(("answer", "kept"), [(HIRE.undone, ["a"]), (HIRE.undo_fenced, ["a", "b"])])
def test_a_compensation_under_way_is_an_unknown_outcome_too(answer, kept):
    saga = started(three).given(ok("a"), ok("b"), no("c"))
    saga.when(STOP).then(status="terminating", sent=["inquire"])
    saga.when(answer).then(status="terminated", sent=[], kept=kept)


def test_a_parked_workflow_ends_and_frees_its_key():
    async def function(flow):
        await flow.correlate("pass", name="ada")
        await hire(flow, "a")
        raise KeyError("bug")

    saga = started(function).when(ok("a"), STOP).then(status="terminated", kept=["a"])
    saga.about("heir").when(Go()).then(sent=["hire"])
    assert Key(name="ada").id in {entry.item.saga for entry in saga.history}


def test_running_and_returned_children_are_terminated_and_a_child_alone_is_not():
    async def one(flow):
        await hire(flow, "x")

    quick, slow = workflow(one, "quick"), workflow(three, "slow")

    async def function(flow):
        await flow.child("first", quick, Go())
        await flow.child("second", slow, Go())

    saga = started(function, children=(quick, slow)).given(ok("first/x"), ok("second/a"))
    saga.child("second").when(STOP).then(verdict="rejected")
    saga.when(STOP).then(status="terminating", sent=["inquire"])
    saga.when(ok("second/b")).then(status="terminated", sent=[], kept=["second", "first"])
    saga.child("second").then(status="terminated", kept=["a", "b"])
    saga.child("first").then(ended=True)


def test_an_opposite_outcome_afterwards_is_a_dispute_and_its_ruling_undoes_nothing():
    saga = started(three).given(ok("a"), STOP, no("b")).when(ok("b"))
    saga.then(verdict="conflict", disputed=["b"]).when(ruling("b", "succeeded"))
    saga.then(status="terminated", sent=[], kept=["a", "b"], disputed=[])


def test_a_settled_saga_is_not_terminated():
    saga = started(three).given(ok("a"), ok("b"), ok("c")).when(STOP)
    saga.then(verdict="rejected", status="completed")


def test_a_step_saga_is_terminated_alike():
    saga = SagaFixture(Purchase).given(PurchaseRequested(), CHARGE.succeeded)
    saga.when(STOP, RESERVE.failed).then(status="terminated", sent=["inquire"], kept=["payment"])


def test_a_cancellation_does_not_wait_for_a_harmless_step():
    async def function(flow):
        await hire(flow, "a")
        await flow.step("look", TELL, Thing(), harmless=True)
        await flow.receive("permit", Permit)

    saga = started(function).given(ok("a")).when(Cancel(), HIRE.undone)
    saga.then(status="cancelled", scheduled=[]).when(TELL.succeeded).then(status="cancelled")
