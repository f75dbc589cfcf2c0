"""The fixture on workflows, and on steps with a timeout of their own."""

import pytest
from apps.workflows import (
    HIRE,
    PAY,
    PRINT,
    Act,
    Arrival,
    Engagement,
    Fee,
    Festival,
    FestivalPlanned,
    Inventory,
    Permit,
    Stocktaking,
    Thing,
    Ticket,
)

from sagalab.coordinator import Cancel, Flow, Key, StepSaga, Workflow, step
from sagalab.coordinator.core.saga import StateMismatch
from sagalab.coordinator.testing import SagaFixture, again, reply, to, wait
from sagalab.shared import SagalabError

PAID = (HIRE.succeeded, HIRE.succeeded, PAY.succeeded)


def test_replies_go_by_key_and_reach_children():
    saga = SagaFixture(Festival).when(FestivalPlanned(performers=["ada", "bo"]))
    saga.then(sent=[Thing(name="stage"), Thing(name="lights")])
    saga.when(reply(HIRE.succeeded, step="stage")).then(waiting_for=["lights"])
    saga.when(HIRE.succeeded, PAY.failed).then(sent=[Fee(), Fee(payer="us")])
    saga.when(PAY.succeeded).then(sent=[Thing(name="ada"), Thing(name="bo")])
    with pytest.raises(SagalabError, match="write 'ada/room' or 'bo/room'"):
        saga.when(reply(HIRE.succeeded, step="room"))
    saga.when(reply(HIRE.succeeded, Ticket(number="7"), step="ada/room")).then(verdict="applied")
    saga.child("ada").then(result="7", status="pending", waiting_for=["parent"])
    saga.child("bo").when(HIRE.succeeded)
    saga.then(sent=["print"]).when(PRINT.succeeded).then(
        status="completed",
        result=["7", "t-1"],
        sent=["tell"],
        children={"ada": "completed", "bo": "completed"},
    )


def test_a_reply_to_nothing_is_an_error():
    saga = SagaFixture(Festival).given(FestivalPlanned())
    with pytest.raises(SagalabError, match="no hire as 'stag'; did you mean 'stage'"):
        saga.when(reply(HIRE.succeeded, step="stag"))
    with pytest.raises(SagalabError, match="s-1 has sent no pay"):
        saga.when(PAY.succeeded)
    with pytest.raises(AssertionError, match="has no child 'ada'"):
        saga.child("ada")


def test_cancelling_the_parent_undoes_the_child_first():
    saga = SagaFixture(Festival).given(FestivalPlanned(needs_permit=True), *PAID, HIRE.succeeded)
    saga.given(wait("71h")).then(status="pending").when(wait("1h"))
    saga.then(status="cancelling", reason="no permit", sent=["unhire"])
    saga.when(HIRE.undone).then(sent=["repay"], children={"ada": "cancelled"})
    saga.when(PAY.undone, HIRE.undone, HIRE.undone).then(
        status="cancelled", steps=dict.fromkeys(["stage", "lights", "fee", "ada"], "undone")
    )
    with pytest.raises(AssertionError, match="result: expected None, got no result"):
        saga.then(result=None)


def test_deadlines_go_by_key():
    saga = SagaFixture(Festival, deadlines={"fee": "1h", "permt": "1s"})
    saga.given(FestivalPlanned(), HIRE.succeeded, HIRE.succeeded, wait("59m"))
    saga.then(status="pending").when(wait("1m")).then(status="cancelling", unknown=["fee"])
    with pytest.raises(AssertionError, match="`deadlines` names 'permt', which was never armed"):
        saga.then(status="pending")

    saga = SagaFixture(Festival).given(FestivalPlanned(needs_permit=True), *PAID, HIRE.succeeded)
    with pytest.raises(SagalabError, match=r"did you mean 'timer\.permit'"):
        saga.when("timer.permt")
    saga.when("timer.permit").then(status="cancelling")


class TwoPermits(Workflow, type="two-permits"):
    request: Inventory
    receives = (Permit,)

    async def run(self, flow: Flow) -> None:
        await flow.receive("first", Permit)
        await flow.receive("second", Permit)


def test_each_message_is_a_new_one_unless_it_is_repeated():
    saga = SagaFixture(TwoPermits).given(Inventory(), Permit())
    saga.when(again()).then(verdict="duplicate", waiting_for=["second"])
    saga.when(again(Inventory())).then(verdict="duplicate")
    with pytest.raises(SagalabError, match="nothing to repeat"):
        saga.when(again(Permit(granted=False)))
    saga.when(Permit()).then(status="completed", result=None)


@pytest.mark.parametrize("is_early", [True, False])
def test_a_business_key_finds_the_child(is_early):
    arrival = to(Key(performer="ada"), Arrival(gate="west"))
    others = (FestivalPlanned(waits=True), *PAID, HIRE.succeeded)
    saga = SagaFixture(Festival).given(*((arrival, *others) if is_early else (*others, arrival)))
    saga.when(PRINT.succeeded).then(status="completed", result=["west"])


def test_a_business_key_has_one_owner():
    saga = SagaFixture(Act, "a-1").given(Engagement(waits=True), HIRE.succeeded)
    saga.about("a-2").given(Engagement(waits=True)).when(HIRE.succeeded)
    saga.then(status="cancelling", reason="pass was refused: a-1 has the key")


class Faulty(Act):
    async def run(self, flow: Flow) -> str:
        ticket = await flow.step("room", HIRE, Thing(name=self.request.performer))
        return ticket.numbr


def test_a_parked_function_fails_the_check_unless_it_is_expected():
    saga = SagaFixture(Festival).deploy(Faulty).given(FestivalPlanned(), *PAID, HIRE.succeeded)
    with pytest.raises(AssertionError, match=r"(?s)festival:s-1:ada is parked.*ticket\.numbr"):
        saga.then(status="pending")
    with pytest.raises(AssertionError, match="parked: expected 'KeyError'"):
        saga.then(parked="KeyError")
    saga.then(parked=True).then(parked="numbr")
    saga.deploy(Act).when(wait("1s")).then(parked=False, sent=["print"])
    with pytest.raises(AssertionError, match="parked: expected True, got False"):
        saga.then(parked=True)


def test_a_deploy_reads_large_workflows_and_business_keys():
    class Recounted(Stocktaking, version=2):
        pass

    class Deaf(Act):
        operations = ()

    large = SagaFixture(Stocktaking).given(Inventory(count=30), *[HIRE.succeeded] * 25)
    large.deploy(Recounted).when(*[HIRE.succeeded] * 5).then(status="completed", result=30)

    saga = SagaFixture(Act).given(Engagement(waits=True), HIRE.succeeded).deploy(Act)
    with pytest.raises(StateMismatch, match="Keep it in `operations`"):
        saga.deploy(Deaf)
    saga.when(Cancel(), HIRE.undone).then(status="cancelled")


class SlowFee(StepSaga, type="slow-fee", timeout="2s"):
    request: Inventory

    @step(HIRE)
    def room(self) -> Thing:
        return Thing()

    @step(PAY, timeout="1m")
    def fee(self) -> Fee:
        return Fee()


def test_a_steps_own_timeout_replaces_the_sagas():
    saga = SagaFixture(SlowFee).given(Inventory(), HIRE.succeeded, wait("59s"))
    saga.then(status="pending").when(wait("1s")).then(status="cancelling", unknown=["fee"])

    saga = SagaFixture(SlowFee).given(Inventory(), PAY.succeeded).then(scheduled=["timeout"])
    saga.when(wait("2s")).then(status="cancelling", sent=["repay"])

    saga = SagaFixture(SlowFee, deadlines={"fee": "5s"}).given(Inventory(), HIRE.succeeded)
    saga.when(wait("5s")).then(status="cancelling")
    SagaFixture(SlowFee).given(Inventory()).when("timeout.fee").then(status="cancelling")
    with pytest.raises(SagalabError, match="has a deadline 'room'"):
        SagaFixture(SlowFee, deadlines={"room": "5s"})
