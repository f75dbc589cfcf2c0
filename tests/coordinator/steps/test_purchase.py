"""The purchase saga, row by row of its table, and then what follows an unknown outcome."""

import pytest

from sagalab.coordinator import Cancel, Resolve, Retry
from sagalab.coordinator.core.records import LoadedSagas
from sagalab.coordinator.processing import offline
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, Charge, PurchaseRequested, Reserve

PAID, DECLINED, REFUNDED = CHARGE.succeeded, CHARGE.failed, CHARGE.undone
HELD, SOLD_OUT, RELEASED = RESERVE.succeeded, RESERVE.failed, RESERVE.undone


def purchase(*given):
    return SagaFixture(Purchase).given(PurchaseRequested(), *given)


def resolve(step, outcome, evidence="the gateway's statement"):
    return Resolve(step=step, outcome=outcome, evidence=evidence, by="ann")


def seconds_of(saga, command):
    return [
        (entry.item.record.time_us - offline.EPOCH_US) / 1e6
        for entry in saga.history
        if command in [sent.type for sent in entry.decision.commands]
    ]


def test_a_request_sends_both_commands_and_sets_the_timeout():
    SagaFixture(Purchase).when(PurchaseRequested(amount_cents=700, quantity=2)).then(
        sent=[Reserve(quantity=2), Charge(amount_cents=700)],
        status="pending",
        scheduled=["timeout"],
        at_risk_cents=700,
    )


@pytest.mark.parametrize(
    ("given", "event", "verdict", "status", "sent"),
    [
        ([], "timeout", "applied", "cancelling", []),
        ([], Cancel(), "applied", "cancelling", []),
        ([HELD], "timeout", "applied", "cancelling", ["release"]),
        ([PAID], Cancel(), "applied", "cancelling", ["refund"]),
        ([HELD, PAID], "timeout", "rejected", "completed", []),
        ([HELD, PAID], Cancel(), "rejected", "completed", []),
        ([Cancel()], "timeout", "rejected", "cancelling", []),
        (["timeout"], Cancel(), "duplicate", "cancelling", []),
        ([SOLD_OUT, DECLINED], "timeout", "rejected", "cancelled", []),
        ([SOLD_OUT, DECLINED], Cancel(), "duplicate", "cancelled", []),
        ([], PAID, "applied", "pending", []),
        ([HELD], PAID, "applied", "completed", []),
        ([HELD], DECLINED, "applied", "cancelling", ["release"]),
        (["timeout"], PAID, "late", "cancelling", ["refund"]),
        ([DECLINED], HELD, "late", "cancelling", ["release"]),
        ([DECLINED], SOLD_OUT, "late", "cancelled", []),
        ([PAID], PAID, "duplicate", "pending", []),
        (["timeout", PAID], PAID, "duplicate", "cancelling", []),
        ([PAID], DECLINED, "conflict", "pending", []),
        ([DECLINED], PAID, "conflict", "cancelling", []),
        (["timeout", PAID], REFUNDED, "applied", "cancelling", []),
        ([SOLD_OUT, PAID], REFUNDED, "applied", "cancelled", []),
        ([SOLD_OUT, PAID, REFUNDED], REFUNDED, "duplicate", "cancelled", []),
        ([PAID], REFUNDED, "rejected", "pending", []),
        (["timeout"], RELEASED, "rejected", "cancelling", []),
        ([], PurchaseRequested(amount_cents=2500), "duplicate", "pending", []),
        ([], PurchaseRequested(amount_cents=1), "rejected", "pending", []),
        ([HELD, PAID], PurchaseRequested(), "duplicate", "completed", []),
    ],
)
def test_the_table(given, event, verdict, status, sent):
    saga = purchase(*given)
    before = dict(saga.stored.parts)
    saga.when(event).then(verdict=verdict, status=status, sent=sent)
    assert (saga.stored.parts == before) == (verdict in ("duplicate", "rejected"))


def test_an_outcome_under_a_compensations_id_is_no_evidence():
    known = LoadedSagas()
    offline.handle(Purchase, known, offline.envelope("purchase.requested", "p", {}))
    for answered in ("purchase/p/payment/undo", "purchase/other/payment", "purchase/p/reservation"):
        stray = offline.envelope("payment.failed", "p", {}, operationid=answered)
        assert offline.handle(Purchase, known, stray)[0].decision.verdict == "rejected"


def test_inquiries_back_off_and_ask_only_about_the_unknown():
    saga = purchase(SOLD_OUT).when(wait("13s"))
    assert seconds_of(saga, "inquire") == [1, 3, 7]
    assert {command.participant for command in saga.sent} == {"payment"}


def test_nothing_is_inquired_about_before_the_intent_or_after_the_end():
    purchase().when(wait("1999ms")).then(sent=[], status="pending")
    purchase("timeout", SOLD_OUT, DECLINED).when(wait("1h")).then(sent=[], scheduled=[])


def test_pending_establishes_nothing():
    saga = purchase("timeout").when(CHARGE.pending)
    saga.then(unknown=["payment", "reservation"], sent=[])
    saga.given(PAID).when(CHARGE.pending).then(verdict="rejected")


def test_a_refund_is_sent_again_under_one_id_until_it_is_confirmed():
    saga = purchase(SOLD_OUT).when(PAID, CHARGE.undo_failed, wait("8s")).then(due=["refund"])
    assert seconds_of(saga, "refund") == [0, 1, 3, 7]
    assert {command.operation_id for command in saga.sent} == {"purchase/s-1/payment/undo"}
    saga.when(REFUNDED, CHARGE.undo_failed, wait("1m")).then(status="cancelled", sent=[])


def test_retry_asks_now_and_starts_the_back_off_anew():
    saga = purchase("timeout", HELD, wait("8s"))
    saga.when(Retry()).then(sent=["release", "inquire"]).when(wait("4s"))
    assert seconds_of(saga, "inquire") == [1, 3, 7, 8, 9, 11]
    purchase().when(Retry()).then(verdict="rejected", sent=[])


def test_escalation_counts_from_the_intent_invents_nothing_and_clears():
    saga = purchase(HELD, wait("2s"), RELEASED, wait("29s")).then(escalated=False)
    saga.when(wait("1s")).then(escalated=True, unknown=["payment"], at_risk_cents=2500)
    saga.when(wait("33s")).then(status="cancelling", sent=["inquire"])
    saga.when(DECLINED).then(status="cancelled", escalated=False, at_risk_cents=0)


def test_a_dispute_escalates_at_once_and_delays_settling():
    saga = purchase(PAID, DECLINED).then(escalated=True, disputed=["payment"])
    saga.when(HELD).then(status="pending", waiting_for=["operator"])
    saga.when(resolve("payment", "succeeded")).then(status="completed", escalated=False)
    saga.when(DECLINED).then(verdict="duplicate", disputed=[])


@pytest.mark.parametrize(
    ("given", "opposite", "status"),
    [([HELD, PAID], DECLINED, "completed"), ([SOLD_OUT, DECLINED], PAID, "cancelled")],
)
def test_a_dispute_never_unsettles_an_archived_saga(given, opposite, status):
    purchase(*given).when(opposite).then(
        verdict="conflict", status=status, ended=True, escalated=True, at_risk_cents=2500, sent=[]
    )


def test_a_success_revealed_in_a_cancelled_purchase_is_refunded():
    saga = purchase(SOLD_OUT, DECLINED, PAID).when(resolve("payment", "succeeded"))
    saga.then(status="cancelling", ended=False, sent=["refund"])
    saga.when(DECLINED).then(verdict="duplicate")
    saga.when(REFUNDED).then(status="cancelled", ended=True, escalated=False)


def test_a_failure_revealed_in_a_completed_purchase_cancels_it():
    saga = purchase(HELD, PAID, DECLINED).when(resolve("payment", "failed"))
    saga.then(status="cancelling", sent=["release"]).when(RELEASED).then(status="cancelled")


def test_ruling_a_success_out_withdraws_its_refund():
    saga = purchase(SOLD_OUT, PAID, DECLINED).then(due=["refund"])
    saga.when(resolve("payment", "failed")).then(status="cancelled", due=[])


def test_resolving_to_failed_sets_the_intent_and_keeps_the_evidence():
    purchase(HELD).when(resolve("payment", "failed")).then(
        status="cancelling", sent=["release"], note="the gateway's statement (ann)"
    )


def test_an_attested_outcome_is_inquired_about_until_its_owner_answers():
    saga = purchase(SOLD_OUT, resolve("payment", "failed")).then(status="cancelled")
    saga.when(wait("3s")).then(sent=["inquire", "inquire"])
    saga.when(DECLINED).then(verdict="duplicate", scheduled=[])


def test_another_answer_than_the_attested_is_a_dispute_that_the_old_words_do_not_settle():
    saga = purchase(SOLD_OUT, resolve("payment", "failed"))
    saga.when(PAID).then(verdict="conflict", escalated=True)
    saga.when(resolve("payment", "failed")).then(verdict="duplicate", disputed=["payment"])
    saga.when(resolve("payment", "failed", "checked again")).then(disputed=[])


def test_an_operator_can_confirm_a_compensation_once():
    saga = purchase(SOLD_OUT, PAID).when(resolve("refund", "confirmed")).then(status="cancelled")
    saga.when(resolve("refund", "confirmed")).then(verdict="duplicate")


@pytest.mark.parametrize(
    ("resolution", "reason"),
    [
        (resolve("paymnt", "failed"), "did you mean 'payment'"),
        (resolve("payment", "failed"), "nobody disputes it"),
        (resolve("refund", "confirmed"), "no compensation is due"),
        (resolve("refund", "failed"), "can only be confirmed"),
    ],
)
def test_a_resolution_that_does_not_fit_is_rejected_with_the_reason(resolution, reason):
    saga = purchase(PAID).when(resolution).then(verdict="rejected", status="pending")
    assert reason in saga.observed()["note"]
