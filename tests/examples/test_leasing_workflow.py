"""The leasing example's workflows, and what becomes of the deposit."""

import sys

import pytest
from harness import REPOSITORY

from sagalab.coordinator import Cancel, Key
from sagalab.coordinator.testing import SagaFixture, to, wait

sys.path.append(str(REPOSITORY / "examples"))
from leasing.contracts import (
    BOOK,
    CHARGE,
    END,
    OPEN,
    RETURN_DEPOSIT,
    SET_PLAN,
    ChangePlan,
    Charge,
    Deposit,
    Leave,
    Quote,
    Terms,
)
from leasing.workflows import Leasing

KEY = Key(lease="lease-1")
PAID = (CHARGE.succeeded, BOOK.succeeded)
DEPOSIT = Deposit(charge_id="charge_1", amount_cents=500_00)
REFUNDS_THE_DEPOSIT = (BOOK.undone, CHARGE.undone, OPEN.undone)


def in_second_month(**terms):
    saga = SagaFixture(Leasing, "lease-1").given(Terms(**terms), OPEN.succeeded, *PAID)
    return saga.given(*PAID, wait("30d"), *PAID)


@pytest.mark.parametrize(
    ("months", "events", "reason"),
    [
        (2, [wait("30d")], "the term is over"),
        (12, [to(KEY, Leave())], "the customer has left"),
        (12, [wait("30d"), CHARGE.failed], "rent"),
    ],
)
def test_the_deposit_is_returned_on_the_way_out_and_paid_months_are_kept(months, events, reason):
    saga = in_second_month(months=months).given(*events[:-1])
    saga.when(events[-1]).then(sent=[DEPOSIT])
    saga.when(RETURN_DEPOSIT.succeeded).then(sent=["end"])
    assert reason in saga.sent[0].data["reason"]
    saga.when(END.succeeded).then(status="completed", sent=[])


def test_a_declined_deposit_cancels_the_row():
    saga = SagaFixture(Leasing).given(Terms(), OPEN.succeeded)
    saga.when(CHARGE.failed, OPEN.undone).then(status="cancelled", sent=["cancel"])


def test_a_cancel_in_a_later_month_refunds_the_deposit_alone():
    saga = in_second_month().when(Cancel(), *REFUNDS_THE_DEPOSIT, wait("90d"))
    saga.then(status="cancelled", sent=["unbook", "refund", "cancel"])
    assert saga.sent[1].operation_id == "lease/lease-1/deposit/undo"


def test_a_cancel_also_refunds_a_rent_that_is_under_way():
    saga = in_second_month().given(wait("30d"), Cancel(), wait("1s"))
    saga.when(CHARGE.succeeded, CHARGE.undone, *REFUNDS_THE_DEPOSIT)
    saga.then(status="cancelled", sent=["refund", "unbook", "refund", "cancel"])


def test_a_cancel_on_the_way_out_gives_the_deposit_back_once():
    saga = in_second_month().given(to(KEY, Leave()), Cancel())
    saga.when(RETURN_DEPOSIT.succeeded, END.succeeded).then(status="completed", sent=["end"])
    saga = in_second_month().given(to(KEY, Leave()), Cancel())
    saga.when(RETURN_DEPOSIT.failed, *REFUNDS_THE_DEPOSIT)
    saga.then(status="cancelled", sent=["unbook", "refund", "cancel"])


def test_a_new_plan_is_answered_once_the_row_has_it_and_billed_from_the_next_month():
    saga = in_second_month()
    months = saga.child("months").when(ChangePlan(plan="car")).then(answers=[], sent=["set_plan"])
    months.when(SET_PLAN.succeeded).then(answers=[Quote(rent_cents=400_00, from_month=3)])
    saga.when(wait("29d")).then(sent=[])
    saga.when(wait("1d")).then(sent=[Charge(card="good", amount_cents=400_00)])


def test_the_plan_stays_in_the_last_month():
    in_second_month(months=2).child("months").when(ChangePlan()).then(answers=[None], sent=[])
