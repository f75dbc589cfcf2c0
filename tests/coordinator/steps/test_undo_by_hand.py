"""An operator overrules a compensation that has been sent, and may still be in a queue."""

import pytest

from sagalab.coordinator import Resolve, Saga, on
from sagalab.coordinator.processing import offline
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.lab.drill import Drill
from sagalab.lab.explore import explore
from sagalab.shared import Message, SagalabError
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, Charge, PurchaseRequested

BY_HAND = Resolve(step="refund", outcome="confirmed", evidence="bank transfer 7")
UNDO_ID = "purchase/s-1/payment/undo"


def ruling(outcome, evidence="statement"):
    return Resolve(step="payment", outcome=outcome, evidence=evidence)


def refund_due(saga=Purchase):
    return SagaFixture(saga).given(PurchaseRequested(), RESERVE.failed, CHARGE.succeeded)


def test_the_participant_is_asked_until_it_has_fenced_the_refund():
    saga = refund_due().when(BY_HAND).then(status="cancelled", sent=["inquire"])
    data = {"command": "refund", "action": "purchase/s-1/payment"}
    assert [command[:4] for command in saga.sent] == [("inquire", "payment", UNDO_ID, data)]
    saga.when(CHARGE.undo_failed, wait("3s")).then(sent=["inquire", "inquire"])
    saga.when(CHARGE.undo_fenced).then(verdict="applied", scheduled=[], escalated=False)
    saga.when(CHARGE.undo_fenced, BY_HAND).then(verdict="duplicate", sent=[])


@pytest.mark.parametrize("answer", [[], ["refund.fenced"], ["operation.rejected"]])
def test_a_refund_that_ran_as_well_is_a_dispute_until_there_is_new_evidence(answer):
    saga = refund_due().given(BY_HAND, *answer).when(CHARGE.undone)
    saga.then(verdict="conflict", disputed=["refund"], escalated=True, at_risk_cents=2500)
    saga.when(BY_HAND, CHARGE.undo_fenced).then(disputed=["refund"], scheduled=[])
    saga.when(BY_HAND.model_copy(update={"evidence": "the second one was paid back"}))
    saga.then(verdict="applied", disputed=[], escalated=False, at_risk_cents=0, sent=[])
    saga.when(CHARGE.undone).then(verdict="duplicate", status="cancelled", escalated=False)


def test_a_participant_that_rejects_the_inquiry_is_not_asked_again():
    saga = refund_due().given(BY_HAND).when(RESERVE.rejected).then(verdict="rejected")
    saga.when(CHARGE.rejected).then(verdict="applied", scheduled=[], status="cancelled")
    assert "cannot fence refund" in saga.observed()["note"]


def test_nor_is_one_that_takes_it_for_an_inquiry_about_an_action():
    saga = refund_due().given(BY_HAND)
    outcome = offline.envelope("payment.failed", "s-1", {}, operationid=UNDO_ID)
    saga._sagas.deliver("purchase", outcome)
    saga.then(scheduled=[], disputed=[], status="cancelled")


def test_a_final_ruling_of_failed_withdraws_the_queued_refund():
    def ruled():
        saga = refund_due().given(CHARGE.failed).when(ruling("failed"))
        return saga.then(status="cancelled", sent=["inquire"])

    ruled().when(CHARGE.undo_fenced, CHARGE.undone).then(verdict="duplicate", scheduled=[])
    saga = ruled().when(CHARGE.undone).then(verdict="conflict", disputed=["refund"])
    # A participant also confirms the refund of a charge that failed, and runs nothing.
    saga.when(CHARGE.undo_fenced).then(disputed=[], escalated=False)


def test_a_ruling_that_can_still_be_overturned_fences_nothing():
    def corrected():
        saga = SagaFixture(Purchase).given(PurchaseRequested(), RESERVE.failed, ruling("succeeded"))
        saga.when(ruling("failed")).then(sent=[], due=[])
        return saga.when(CHARGE.succeeded).then(disputed=["payment"])

    saga = corrected().when(ruling("succeeded", "looked again")).then(sent=["refund"])
    saga.when(CHARGE.undone).then(status="cancelled", disputed=[])
    corrected().when(ruling("failed", "looked again")).then(sent=["inquire"])


def test_a_log_of_the_first_release_ends_as_it_did_and_shows_the_second_refund():
    log = [PurchaseRequested(), "timeout", CHARGE.succeeded, BY_HAND, CHARGE.undone, RESERVE.failed]
    SagaFixture(Purchase).when(*log).then(status="cancelled", ended=True, disputed=["refund"])


def test_a_fence_whose_resolution_was_lost_settles_nothing():
    refund_due().when(CHARGE.undo_fenced).then(verdict="rejected", due=["refund"])


class Returned(Message):
    pass


class PaidInCash(Message):
    pass


class Return(Saga, type="return"):
    operations = (CHARGE,)

    @on(Returned, starts=True)
    def begin(self, event, ctx):
        ctx.send(CHARGE, Charge(amount_cents=1))
        ctx.undo(CHARGE)

    @on(PaidInCash)
    def paid_in_cash(self, event, ctx):
        ctx.fence_undo(CHARGE)

    @on(CHARGE.undo_fenced)
    def fenced(self, event, ctx):
        ctx.end("paid once")

    @on(CHARGE.rejected)
    def rejected(self, event, ctx):
        ctx.end("unprotected")


def test_a_plain_saga_can_do_the_same():
    def asked():
        return SagaFixture(Return).given(Returned()).when(PaidInCash()).then(sent=["inquire"])

    asked().when(CHARGE.undo_fenced).then(status="paid once")
    asked().when(CHARGE.rejected).then(status="unprotected")


def test_the_explorer_finds_both_the_fence_and_the_refund_that_beats_it():
    class Resolved(Purchase):
        example_events = (BY_HAND,)

    def is_never_fenced(now):
        return now.saga.steps["payment"].fence != "set"

    def is_never_disputed(now):
        return not now.standing.disputed

    def a_fenced_refund_has_not_run(now):
        return is_never_fenced(now) or "payment" in now.effects

    explore(Resolved, invariants=[a_fenced_refund_has_not_run]).check()
    fenced, disputed = sorted(
        explore(Resolved, invariants=[is_never_fenced, is_never_disputed]).violations,
        key=lambda violation: violation.rule != "is_never_fenced",
    )
    assert fenced.story[-2].startswith("the inquiry about refund reaches payment, which has not")
    assert disputed.events[-1] == "refund.confirmed"


def test_the_drill_takes_resolutions():
    names = "reservation.failed payment.succeeded resolve:refund.confirmed refund.confirmed"
    drill = Drill(Purchase, [name for name in names.split()])
    assert drill.steps[-1].standing.disputed == ("refund",)
    assert drill.play("resolve:refund.confirmed").standing.disputed == ()
    with pytest.raises(SagalabError, match="is no resolution"):
        drill.play("resolve:refund")
