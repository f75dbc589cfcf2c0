"""The fixture itself: above all, that it fails when it should, and says why."""

import pytest

from sagalab.coordinator import Saga, deadline, on
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import CHARGE, Charge, PurchaseRequested, Receipt, Reserve
from sagalab.shared.contracts.transfer import DEBIT, TransferFailed, TransferRequested


def test_a_failure_gives_each_difference_and_the_story():
    saga = SagaFixture(Purchase).given(PurchaseRequested(), wait("2s")).when(CHARGE.succeeded)
    with pytest.raises(AssertionError) as failure:
        saga.then(status="completed", sent=[], verdict="late")
    assert str(failure.value).splitlines() == [
        "status: expected 'completed', got 'cancelling'",
        "sent: expected [], got ['refund']",
        "",
        "given     0s s-1 purchase.requested: applied, pending, sent reserve, charge",
        "given     2s s-1 timeout: applied, cancelling",
        "when      2s s-1 payment.succeeded: late, cancelling, sent refund",
    ]


@pytest.mark.parametrize(
    "sent",
    [
        ["reserve"],
        ["charge", "reserve"],
        ["reserve", "charge", "charge"],
        [Reserve(quantity=1), Charge(amount_cents=1)],
    ],
)
def test_sent_must_match_in_order_number_and_data(sent):
    with pytest.raises(AssertionError, match="sent: expected"):
        SagaFixture(Purchase).when(PurchaseRequested()).then(sent=sent)


def test_mistyped_names_get_suggestions():
    with pytest.raises(TypeError, match="did you mean 'status'"):
        SagaFixture(Purchase).then(stauts="pending")
    with pytest.raises(SagalabError, match="did you mean 'timeout'"):
        SagaFixture(Purchase, deadlines={"time_out": "1s"})
    with pytest.raises(SagalabError, match="did you mean 'payment'"):
        SagaFixture(Purchase).when(reply(CHARGE.failed, step="paymnt"))
    with pytest.raises(SagalabError, match="answers none of the `operations`"):
        SagaFixture(Purchase).when(DEBIT.succeeded)


def test_a_deadline_can_be_overridden():
    saga = SagaFixture(Purchase, deadlines={"timeout": "1d"}).given(PurchaseRequested())
    saga.when(wait("23h")).then(status="pending").when(wait("1h")).then(status="cancelling")


def test_a_reply_carries_its_own_data():
    saga = SagaFixture(Purchase).given(
        PurchaseRequested(), reply(CHARGE.succeeded, Receipt(charge_id="ch_9"))
    )
    assert saga.state.result(CHARGE).charge_id == "ch_9"


def test_an_event_that_is_an_outcome_answers_the_latest_command():
    saga = SagaFixture(Transfer).given(TransferRequested(transfer_id="t-9"), DEBIT.succeeded)
    saga.when(TransferFailed(reason="closed")).then(sent=["payback"], note="closed")
    assert saga.saga_id == "t-9"


def test_a_deadline_that_rearms_at_once_does_not_hang_the_test(monkeypatch):
    class Spinning(Saga, type="spinning"):
        @on(PurchaseRequested, starts=True)
        def start(self, event, ctx):
            self.spin(ctx)

        @deadline("spin", after="0s")
        def spin(self, ctx):
            ctx.schedule("spin")

    monkeypatch.setattr("sagalab.coordinator.testing.offline_sagas.FIRINGS_MAX", 100)
    with pytest.raises(SagalabError, match="more than 100 deadlines fired"):
        SagaFixture(Spinning).given(PurchaseRequested(), wait("1s"))
