import re
import sys

import pytest
from apps import planted
from apps.solved_exercise import Solved
from harness import REPOSITORY, TESTS
from pydantic import BaseModel

from sagalab.coordinator import Saga, Standing, StepSaga, deadline, on, step
from sagalab.coordinator.sagas import NaivePurchase, Purchase, Transfer
from sagalab.lab.app import load_saga
from sagalab.lab.explore import Bounds, explore
from sagalab.lab.explore.checking import Checking
from sagalab.lab.explore.reductions import default_reductions
from sagalab.lab.explore.rules import RULES, WORKFLOW_RULES
from sagalab.lab.explore.scenario_export import to_scenario
from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import Message, Operation, SagalabError, Settings
from sagalab.shared.contracts.purchase import CHARGE, Charge, PurchaseRequested

APPS = {"PYTHONPATH": str(TESTS / "apps")}

# Each bug, a rule that it breaks, and the shortest way there after the start.
PLANTED = {
    "ClosesWhenNothingIsDue": ("settled-with-unknown-outcome", "timeout"),
    "NoRefundForALateSuccess": (
        "success-not-compensated",
        "reserve reservation.failed charge payment.succeeded",
    ),
    "TimeoutCancelsACompletedPurchase": (
        "settlement-changed",
        "reserve reservation.succeeded charge payment.succeeded timeout",
    ),
    "RefundsBlindly": ("compensation-without-success", "timeout"),
    "NeverInquires": ("cannot-settle", "timeout"),
    "TakesAFailedRefundForDone": (
        "success-not-compensated",
        "reserve reservation.failed charge payment.succeeded refund refund.failed",
    ),
    "RaisesOnADuplicate": ("handler-error", "reserve reservation.succeeded reservation.succeeded"),
    "CompletesOnAnyOutcome": (
        "completed-without-effect",
        "reserve reservation.failed charge payment.succeeded",
    ),
    "ChargesAgainUnderANewId": ("effect-twice", "timeout charge charge"),
    "CancelSkipsTheRefund": (
        "success-not-compensated",
        "reserve reservation.failed charge payment.succeeded cancel",
    ),
}


class Approved(Message):
    order: str
    by: str


class Awaiting(Saga, type="awaiting"):
    @on(PurchaseRequested, starts=True)
    def start(self, event, ctx):
        pass

    @on(Approved, by="order")
    def approved(self, event, ctx):
        ctx.end()


class ChargesOnce(Saga, type="once"):
    operations = (CHARGE,)

    @on(PurchaseRequested, starts=True)
    def start(self, event, ctx):
        ctx.send(CHARGE, Charge(amount_cents=1))

    @on(CHARGE.succeeded)
    @on(CHARGE.failed)
    def outcome(self, event, ctx):
        ctx.end("completed" if ctx.message.type == "payment.succeeded" else "cancelled")


class Empty(BaseModel):
    pass


class Shipping(StepSaga, type="shipping"):
    request: PurchaseRequested

    @step(CHARGE, point_of_no_return=True)
    def payment(self):
        return Charge(amount_cents=1)

    @step(Operation("carrier", "ship", Empty), after="payment")
    def parcel(self):
        return Empty()


@pytest.fixture
def trip(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    return load_saga("trip:Trip", REPOSITORY / "examples")


@pytest.mark.parametrize("saga", [Purchase, Transfer, Solved])
def test_a_sound_saga_exhausts_the_default_bounds(saga):
    report = explore(saga)
    assert (report.violations, report.gaps()) == ([], [])
    assert report.endings == ["cancelled", "completed"]


def test_the_trip_example_exhausts_the_default_bounds(trip):
    report = explore(trip)
    report.check()
    assert report.endings == ["cancelled", "completed"]


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found_by_a_shortest_way_that_makes_a_valid_scenario(bug, tmp_path):
    saga, (rule, events) = getattr(planted, bug), PLANTED[bug]
    report = explore(saga)
    found = {violation.rule: violation.events for violation in report.violations}
    assert found[rule] == ["purchase.requested", *events.split()]
    with pytest.raises(AssertionError, match=rule):
        report.check()

    saved = tmp_path / "saved.toml"
    for violation in (one for one in report.violations if one.trace):
        saved.write_text(to_scenario(saga, violation).to_toml())
        assert build_spec(load_scenario(str(saved)), Settings()).saga_types == ["purchase"]


def test_the_search_sees_all_that_one_without_its_short_cuts_does():
    def situations(reductions):
        model, _, search, *_ = Checking(Transfer, reductions, Bounds()).root
        return len(search.parents), {
            (
                getattr(model.family.state_of(number, model.family.root).instance, "state", None),
                *sorted(model.participants.states[participant_state].records.items()),
            )
            for number, participant_state, _ in search.parents
        }

    (few, reduced), (many, plain) = map(situations, (default_reductions(Transfer), frozenset()))
    assert many > few
    assert plain == reduced


def test_a_saga_that_always_cancels_is_told_so():
    (violation,) = explore(planted.CancelsFromTheStart).violations
    assert violation.rule == "completion-unreachable"


def test_the_planted_bugs_break_every_rule():
    tested_on_their_own = {"completion-unreachable", "terminated-unlisted"}
    assert {rule for rule, _ in PLANTED.values()} | tested_on_their_own == set(RULES)


def test_a_saga_that_never_asks_again_is_stuck_only_if_messages_get_lost():
    (stuck,) = explore(ChargesOnce).violations
    assert (stuck.rule, stuck.story[-1]) == ("cannot-settle", "charge gets lost")
    assert {"do": "drop", "on": "charge", "times": 1} in [
        rule.as_table() for rule in to_scenario(ChargesOnce, stuck).fault
    ]
    assert explore(ChargesOnce, bounds=Bounds(losses=False)).violations == []
    assert explore(ChargesOnce, ignore=["cannot-settle"]).violations == []


def test_an_invariant_may_return_false_or_assert():
    def paid_only_with_stock(snapshot):
        assert snapshot.saga.request.quantity == 1
        assert "payment" not in snapshot.effects or "reservation" in snapshot.effects, "no stock"

    def never_both(snapshot):
        return not (snapshot.ended and snapshot.standing.due)

    found = explore(Purchase, invariants=[planted.never_refunds, never_both]).violations
    assert [(one.rule, len(one.events)) for one in found] == [("never_refunds", 4)]
    (found,) = explore(Purchase, invariants=[paid_only_with_stock]).violations
    assert (found.detail, found.events[1:]) == ("AssertionError: no stock", ["charge"])


def test_retries_past_the_point_of_no_return_are_bounded_by_refusals():
    def under_four_attempts(snapshot):
        return all(progress.attempt < 4 for progress in snapshot.saga.steps.values())

    explore(Shipping, invariants=[under_four_attempts]).check()
    further = explore(Shipping, invariants=[under_four_attempts], bounds=Bounds(refusals=3))
    assert further.violations[0].events.count("carrier.failed") == 3


@pytest.mark.parametrize("bounds", [Bounds(depth=6), Bounds(states=50)])
def test_a_search_that_a_bound_ends_does_not_pass_as_exhaustive(bounds):
    report = explore(Purchase, bounds=bounds)
    assert not report.exhausted
    assert report.depth <= bounds.depth and report.states <= bounds.states
    report.check(exhaustive=False)
    with pytest.raises(AssertionError, match="not exhausted"):
        report.check()


def test_a_saga_that_counts_without_end_meets_the_bound_on_depth():
    class Counting(ChargesOnce):
        asked: int = 0

        def start(self, event, ctx):
            self.again(ctx)

        @deadline("again", after="1s")
        def again(self, ctx):
            self.asked += 1
            ctx.send(CHARGE, Charge(amount_cents=1))
            ctx.schedule("again")

    report = explore(Counting)
    assert (report.cut_by, report.violations) == ("depth", [])


def test_a_message_with_no_example_is_reported_and_one_with_an_example_is_explored():
    class WithExample(Awaiting):
        example_events = (Approved(order="o-7", by="ann"),)

    assert "needs a Approved in its `example_events`" in explore(Awaiting).gaps()[0]
    report = explore(WithExample)
    report.check()
    assert report.endings == ["completed"]


def test_an_operation_that_is_not_declared_is_named():
    class Undeclared(Awaiting):
        def start(self, event, ctx):
            ctx.send(CHARGE, Charge(amount_cents=1))

    with pytest.raises(SagalabError, match="sends charge, which is not among its `operations`"):
        explore(Undeclared)


def test_users_text_stays_text_in_the_diagram():
    class Odd(ChargesOnce):
        def outcome(self, event, ctx):
            ctx.establish("a;b", "<to_scenario>\n%% direction LR")
            ctx.end()

        def standing(self):
            return Standing(status='"} --> x')

    diagram = explore(Odd).diagram
    assert 'state "#34;#125; --#62; x" as s1' in diagram
    assert "a#59;b #60;to_scenario#62;#10;#37;#37; direction#32;LR" in diagram


def test_the_diagram_in_the_docs_is_current():
    page = (REPOSITORY / "docs" / "unknown-outcomes.md").read_text(encoding="utf-8")
    assert re.findall(r"```mermaid\n(.*?)```", page, re.S)[0] == explore(Purchase).diagram


def test_the_docs_list_every_rule():
    page = (REPOSITORY / "docs" / "explorer.md").read_text(encoding="utf-8")
    assert [rule for rule in RULES | WORKFLOW_RULES if f"| `{rule}` |" not in page] == []


async def test_the_command_reports_and_draws(cli, tmp_path):
    ran = await cli("explore", "purchase", "--json", "--diagram", "d.mmd", "--save", "s.toml")
    assert (ran.code, ran.json["violations"], ran.json["exhausted"]) == (0, [], True)
    assert ran.json["states"] == explore(Purchase).states
    assert (tmp_path / "d.mmd").read_text(encoding="utf-8") == explore(Purchase).diagram
    assert not (tmp_path / "s.toml").exists()

    ran = await cli("explore", "purchase", "--invariant", "planted:never_refunds", env=APPS)
    assert ran.code == 1 and "never_refunds: the invariant does not hold" in ran.out


def test_bad_bounds_and_rules_are_refused():
    with pytest.raises(SagalabError, match="depth must be at least 1"):
        Bounds(depth=0)
    with pytest.raises(SagalabError, match="did you mean 'cannot-settle'"):
        explore(NaivePurchase, ignore=["cannot_settle"])


async def test_saving_a_users_saga_asks_for_its_participants(cli):
    examples = {"PYTHONPATH": str(REPOSITORY / "examples")}
    ran = await cli("explore", "trip:Trip", "--save", "s.toml", env=examples)
    assert ran.error.startswith("--save needs --app")


async def test_the_naive_counterexample_fails_the_audit_and_the_careful_saga_survives_it(cli):
    ran = await cli("explore", "naive-purchase", "--save", "naive.toml", "--json")
    assert ran.code == 1
    assert ran.json["violations"][0]["events"] == ["purchase.requested", "timeout"]

    naive = await cli("run", "naive.toml", "--json")
    assert (naive.code, naive.json["audit"]["verdict"]) == (1, "fail")
    assert naive.json["audit"]["exposure"] == "25.00"
    careful = await cli("run", "naive.toml", "--policy", "careful", "--json")
    assert (careful.code, careful.json["sagas"]["cancelled"]) == (0, 1)


async def test_a_longer_counterexample_is_played_in_its_order(cli):
    """It takes a refusal, a late success, and a cancel while the refund is on its way."""
    await cli("explore", "planted:CancelSkipsTheRefund", "--save", "bug.toml", env=APPS)
    ran = await cli("run", "bug.toml", "--json", env=APPS)
    assert (ran.json["audit"]["verdict"], ran.json["audit"]["exposure"]) == ("fail", "25.00")
    shown = await cli("show", "p-1", "--json", env=APPS)
    assert [row["event"] for row in shown.json["history"]][:4] == [
        "purchase.requested",
        "reservation.failed",
        "payment.succeeded",
        "cancel",
    ]
