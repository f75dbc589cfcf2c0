"""The figures of a sweep, from stores that the coordinator's own code has written."""

import pytest
from apps.workflows import HIRE, PAY, Festival, FestivalPlanned, Permit
from stores import write_fixture

from sagalab.coordinator import Cancel, Saga, deadline, on
from sagalab.coordinator.sagas import NaivePurchase, Purchase
from sagalab.coordinator.storage import queries
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.lab.sweeps.measures import measures_of
from sagalab.lab.terminal.sweep import HEADINGS, figures
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, Charge, PurchaseRequested
from sagalab.shared.faults.board import Firing

RESULT = {"sagas": {"completed": 0}, "events": {"late": 0}, "not_accepted": 0, "ended": 100.0}
FENCE = reply(CHARGE.failed, CHARGE.failed.model(reason="never received"))
TIMED_OUT = (PurchaseRequested(), RESERVE.succeeded, wait("2s"), RESERVE.undone)
PAID = (HIRE.succeeded, HIRE.succeeded, PAY.succeeded)
UNPAID = (PAY.undone, HIRE.undone, HIRE.undone)


def firing(do, message, saga="s-1"):
    return Firing(
        number=1, do=do, rule="", process="", pid=0, time_us=0, saga=saga, message=message
    )


@pytest.fixture
def measured(tmp_path):
    def measure(saga, *happenings, firings=()):
        stores = write_fixture(
            tmp_path,
            SagaFixture(saga, deadlines={"timeout": "2s"})
            .given(*happenings)
            .then(status="cancelled"),
        )
        operations = (CHARGE, RESERVE, HIRE, PAY)
        outcomes = {
            "successes": [operation.succeeded.message_type for operation in operations],
            "failures": [operation.failed.message_type for operation in operations],
        }
        courses = {
            (saga_type, course["id"]): course
            for saga_type, path in stores.items()
            for course in queries.run(path, queries.courses(**outcomes))
        }
        return measures_of(courses, firings, RESULT)

    return measure


class PlainPayment(Saga, type="plain"):
    operations = (CHARGE,)

    @on(PurchaseRequested, starts=True)
    def start(self, event, ctx):
        ctx.send(CHARGE, Charge(amount_cents=500))
        ctx.schedule("timeout")

    @deadline("timeout", after="2s")
    def give_up(self, ctx):
        ctx.undo(CHARGE)

    @on(CHARGE.succeeded)
    def paid(self, event, ctx):
        pass

    @on(CHARGE.undone)
    def refunded(self, event, ctx):
        ctx.end("cancelled")


CASES = {
    "a late success": (1, Purchase, *TIMED_OUT, CHARGE.succeeded, CHARGE.undone),
    "an overtaken command": (1, Purchase, *TIMED_OUT, FENCE),
    "a late refusal": (0, Purchase, *TIMED_OUT, CHARGE.failed),
    "a refusal": (
        0,
        Purchase,
        PurchaseRequested(),
        RESERVE.failed,
        CHARGE.succeeded,
        CHARGE.undone,
    ),
    "a cancellation": (
        *(0, Purchase, PurchaseRequested(), RESERVE.succeeded, Cancel(), RESERVE.undone),
        *(CHARGE.succeeded, CHARGE.undone),
    ),
    "naive, and then a success": (1, NaivePurchase, *TIMED_OUT, CHARGE.succeeded),
    "naive, and never an answer": (0, NaivePurchase, *TIMED_OUT),
    "a plain saga": (
        1,
        PlainPayment,
        PurchaseRequested(),
        wait("2s"),
        CHARGE.succeeded,
        CHARGE.undone,
    ),
    "a child's timeout": (
        *(2, Festival, FestivalPlanned(), *PAID, wait("2s"), HIRE.succeeded, HIRE.undone, *UNPAID),
    ),
    "a child's refusal": (0, Festival, FestivalPlanned(), *PAID, HIRE.failed, *UNPAID),
    "a parent's timer": (
        *(2, Festival, FestivalPlanned(needs_permit=True), *PAID, HIRE.succeeded, wait("3d")),
        *(HIRE.undone, *UNPAID),
    ),
    "a parent's decision": (
        *(0, Festival, FestivalPlanned(needs_permit=True), *PAID, HIRE.succeeded, wait("1m")),
        *(Permit(granted=False), HIRE.undone, *UNPAID),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_a_timeout_with_nothing_else_wrong_cancels_needlessly(measured, case):
    count, *story = CASES[case]
    assert measured(*story)["needlessly_cancelled"] == count


def test_a_lost_command_would_not_have_succeeded(measured):
    lost = [firing("drop", "charge")]
    assert measured(Purchase, *TIMED_OUT, FENCE, firings=lost)["needlessly_cancelled"] == 0


def test_compensations_count_once_each_and_only_those_of_participants(measured):
    found = measured(*CASES["a parent's timer"][1:], HIRE.undone)
    assert found["compensations_by_name"] == {"repay": 1, "unhire": 3}
    assert found["typical"] == {"type": "festival", "id": "s-1", "status": "cancelled"}


def purchase(number, started, settled, *, answered=None, cents=100):
    charge = {
        "type": "charge",
        "moves_money": True,
        "sent": started,
        "answered": answered or settled,
    }
    charge |= {"outcome": "succeeded", "reply": "payment.succeeded"}
    slow_reserve = charge | {"type": "reserve", "moves_money": False, "answered": started + 50}
    return ("purchase", f"p-{number}"), {
        "id": f"p-{number}",
        "status": "completed" if settled else "pending",
        "started": started,
        "settled": settled,
        "parent": None,
        "commands": [charge, slow_reserve],
        "compensations": [],
        "at_risk": [(started, cents), *([(settled, -cents)] if settled else [])],
        "gave_up_on": None,
    }


def test_money_at_risk_is_the_sum_at_its_highest_moment():
    # The third begins in the commit that settles the first, so those two never overlap.
    sagas = [purchase(3, 5, 9, cents=400), purchase(1, 1, 5), purchase(2, 2, 8, cents=20)]
    found = measures_of(dict(sagas), [], RESULT)
    assert (found["most_at_risk_cents"], found["longest_unknown_s"]) == (420, 6)


def test_times_to_settle_and_the_typical_saga():
    sagas = dict(purchase(number, 1, 1 + number) for number in range(1, 201))
    found = measures_of(sagas, [], RESULT)
    assert (found["settle_p50_s"], found["settle_p99_s"]) == (100, 198)
    assert found["typical"]["id"] == "p-100"


def test_sagas_that_never_settled_are_not_left_out_of_the_times():
    sagas = dict([purchase(1, 1, 2), purchase(2, 1, 3), purchase(3, 10, None)])
    shown = dict(zip(HEADINGS, figures(measures_of(sagas, [], RESULT)), strict=True))
    assert (shown["settled p50"], shown["settled p99"]) == (["2.0 s"], ["open"])
    assert shown["longest unknown"] == ["over 90.0 s"]
    assert measures_of(sagas, [], RESULT | {"not_accepted": 2})["settle_p50_s"] is None


def test_the_machines_share_leaves_out_what_a_fault_struck():
    firings = [firing("slow", "reserve", "p-1"), firing("delay", "payment.succeeded", "p-2")]
    sagas = dict([purchase(1, 1, 4), purchase(2, 1, 2)])
    assert measures_of(sagas, firings, RESULT)["unstruck_p50_s"] == 3
