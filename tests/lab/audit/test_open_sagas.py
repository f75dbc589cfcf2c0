"""The audit of sagas that are open, have committed or were terminated."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from itertools import count

import pytest
from apps.memberships import BILL, SEND_BOX, Leave, Membership, Terms
from apps.small_workflows import Go, hire, no, no_return, ok, ruling, started, workflow
from apps.workflows import PRINT
from stores import write_fixture

from sagalab.coordinator import Cancel, StepRefused, Terminate
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.storage import history, pruning, queries
from sagalab.coordinator.storage.queries import rounds
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.lab.audit.rules import Ledgers, judge
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, PurchaseRequested

PAID = (BILL.succeeded, SEND_BOX.succeeded)
STOP = Terminate(reason="in court")
NO_KEPT_EFFECT = "a step is kept without exactly one effect"
UNDOES = {"credit": "bill", "recall-box": "send-box", "unhire": "hire", "refund": "charge"}


@pytest.fixture
def read(tmp_path):
    """The claims of a fixture's sagas as they are now. `change` gets each store first."""
    numbers = count()

    def read(saga, change=None):
        (directory := tmp_path / str(next(numbers))).mkdir()
        paths = write_fixture(directory, saga)
        for path in paths.values() if change else ():
            with closing(sqlite3.connect(path)) as db, db:
                change(db)
        return {name: queries.run(path, queries.claims()) for name, path in paths.items()}

    return read


def member(months):
    saga = SagaFixture(Membership)
    saga.given(Terms(next_due=saga.now + timedelta(days=30)), *PAID)
    for _ in range(months - 1):
        saga.given(wait("30d"), *PAID)
    return saga


def effect(step, kind="bill", cents=1500, saga="monthly-box/s-1"):
    return (f"{saga}/{step}", kind, cents, None, 0)


def paid(*rounds):
    suffixes = [f"@r{round}" if round > 1 else "" for round in rounds]
    return [effect(f"bill{one}") for one in suffixes] + [
        effect(f"box{one}", "send-box", None) for one in suffixes
    ]


def hired(*steps, saga="w/s-1"):
    return [effect(step, "hire", None, saga) for step in steps]


def audit(claims, effects, later=None, unseen=()):
    """One ledger has all effects. Each command has been decided, unless its step is `unseen`."""
    commands = {
        operation: command
        for of_type in claims.values()
        for claim in of_type["sagas"].values()
        for operation, command in claim["commands"].items()
    }
    decided = {one: ("", "failed") for one in commands if one.split("/")[2] not in unseen}
    empty = {"effects": [], "undoes": UNDOES, "operations": {}, "broken": []}
    books = {command["to"]: empty for command in commands.values()}
    books["all"] = empty | {"effects": effects, "operations": decided}
    return judge(claims, Ledgers(books), later or claims, set(), {})


def rules(*arguments, **options):
    return [violation["rule"] for violation in audit(*arguments, **options)["violations"]]


def test_an_open_saga_that_has_committed_everything_passes_with_nothing_at_risk(read):
    findings = audit(read(member(3)), paid(1, 2, 3))
    assert (findings["verdict"], findings["exposure"]) == ("pass", "0.00")
    assert (findings["open"], findings["committed"]) == (1, 1)


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (paid(1, 3), [NO_KEPT_EFFECT] * 2),
        (paid(1, 2), [NO_KEPT_EFFECT] * 2),
        ([*paid(1, 2, 3), effect("bill@r2", "credit")], [NO_KEPT_EFFECT]),
        ([*paid(1, 2, 3), effect("bill@r2~2")], [NO_KEPT_EFFECT]),
        ([*paid(1, 2, 3), effect("tip@r2")], ["an effect belongs to no step"]),
        (
            [effect("bill@r3", cents=1), *paid(3)[1:], *paid(1, 2)],
            ["an effect differs from its command"],
        ),
    ],
)
def test_the_ledger_must_have_each_kept_step_of_each_round(read, effects, expected):
    assert rules(read(member(3)), effects) == expected


def test_only_the_month_under_way_is_at_risk_and_its_success_must_be_in_the_ledger(read):
    claims = read(member(2).given(wait("30d"), BILL.succeeded))
    for box in ([], paid(3)[1:]):
        findings = audit(claims, [*paid(1, 2), effect("bill@r3"), *box])
        assert (findings["verdict"], findings["exposure"]) == ("undecided", "15.00")
    assert rules(claims, paid(1, 2)) == ["a step has succeeded without exactly one effect"]


def test_an_open_step_saga_is_judged_too(read):
    claims = read(SagaFixture(Purchase).given(PurchaseRequested(), CHARGE.succeeded))
    assert rules(claims, [effect("payment", "charge", None, "purchase/s-1")]) == []
    assert rules(claims, []) == ["a step has succeeded without exactly one effect"]


def test_what_it_did_while_the_ledgers_were_read_is_no_violation(read):
    saga = member(1)
    first, later = read(saga), read(saga.given(wait("30d"), *PAID))
    assert audit(first, paid(1), later)["verdict"] == "pass"
    assert audit(first, paid(1, 2), later)["verdict"] == "undecided"
    assert rules(first, paid(2), later) == [NO_KEPT_EFFECT] * 2

    first = read(saga.given(wait("30d"), BILL.succeeded))
    later = read(saga.given(SEND_BOX.failed))
    refunded = [*paid(1, 2), effect("bill@r3"), effect("bill@r3", "credit")]
    assert audit(first, refunded, later)["verdict"] == "undecided"
    assert audit(later, refunded)["verdict"] == "undecided"


def test_a_disputed_step_is_left_undecided(read):
    claims = read(member(2).given(reply(BILL.failed, step="bill@r1")))
    assert audit(claims, paid(2) + paid(1)[1:])["verdict"] == "undecided"


def test_a_cancelled_saga_keeps_what_it_committed_and_nothing_else(read):
    claims = read(member(2).given(wait("30d"), BILL.succeeded, SEND_BOX.failed, BILL.undone))
    third = [effect("bill@r3"), effect("bill@r3", "credit")]
    findings = audit(claims, paid(1, 2) + third)
    assert findings["verdict"] == "pass"
    assert findings["kept"] == {"s-1": ["bill", "box", "bill@r2", "box@r2"]}
    assert rules(claims, paid(1, 2) + third[:1]) == ["cancelled, but an effect stands"]
    assert rules(claims, [*paid(1, 2), effect("bill", "credit")]) == [NO_KEPT_EFFECT]


def test_a_completed_saga_answers_for_its_earlier_rounds(read):
    claims = read(member(2).given(Leave()))
    assert audit(claims, paid(1, 2))["verdict"] == "pass"
    assert rules(claims, paid(2)) == ["completed without exactly one of each effect"] * 2


def test_a_refusal_of_an_earlier_round_must_have_left_nothing(read):
    async def function(flow):
        try:
            await hire(flow, "a")
        except StepRefused:
            await flow.continue_as_new(Go())
        await flow.sleep("rest", "1d")

    claims = read(started(function).given(no("a"), ok("a")))
    assert rules(claims, hired("a@r2")) == []
    assert rules(claims, hired("a", "a@r2")) == ["a refused step has an effect"]
    assert rules(claims, hired("a@r2"), unseen=["a"]) == ["a refused step can still happen"]


def test_a_step_that_was_done_by_hand_is_excused_in_its_own_round_alone(read):
    async def function(flow):
        await no_return(flow)
        await hire(flow, "a")
        await flow.continue_as_new(Go())

    saga = started(function).given(PRINT.succeeded, ok("a"), PRINT.succeeded, no("a"))
    claims = read(saga.given(ruling("a", "succeeded")))
    printed = hired("print", "print@r2")
    assert rules(claims, printed + hired("a")) == []
    assert rules(claims, printed) == [NO_KEPT_EFFECT]


async def three(flow):
    for key in "abc":
        await hire(flow, key)


def test_a_terminated_saga_leaves_exactly_what_it_lists(read):
    claims = read(started(three).given(ok("a"), STOP, no("b")))
    findings = audit(claims, hired("a"))
    assert (findings["verdict"], findings["kept"]) == ("pass", {"s-1": ["a"]})
    assert rules(claims, []) == [NO_KEPT_EFFECT]
    assert rules(claims, hired("a", "b")) == ["a refused step has an effect"]
    claims["w"]["sagas"]["s-1"]["outcomes"]["listed"] = []
    assert rules(claims, hired("a")) == ["its list of kept steps is wrong"]


def test_what_was_undone_before_a_termination_must_be_gone(read):
    saga = member(1).given(wait("30d"), BILL.succeeded, SEND_BOX.failed, STOP, BILL.undone)
    claims, billed = read(saga), [*paid(1), effect("bill@r2")]
    assert audit(claims, [*billed, effect("bill@r2", "credit")])["verdict"] == "pass"
    assert rules(claims, billed) == ["terminated, but an effect stands"]


def test_a_terminated_step_saga_is_judged_alike(read):
    saga = SagaFixture(Purchase).given(PurchaseRequested(), CHARGE.succeeded, STOP, RESERVE.failed)
    charged = [effect("payment", "charge", None, "purchase/s-1")]
    assert audit(read(saga), charged)["kept"] == {"s-1": ["payment"]}
    assert rules(read(saga), []) == [NO_KEPT_EFFECT]
    assert rules(read(saga, prune), charged) == []


def test_kept_and_terminated_children_must_agree_with_their_parent(read):
    child = workflow(three, "child")

    async def function(flow):
        await flow.child("first", child, Go())
        await flow.commit("kept")
        await flow.child("second", child, Go())

    saga = started(function, children=(child,)).given(*(ok(f"first/{key}") for key in "abc"))
    effects = hired(*"abc", saga="child/w:s-1:first")
    claims = read(saga)
    assert rules(claims, effects) == []
    claims["child"]["sagas"]["w:s-1:first"] |= {"status": "cancelling", "settled": False}
    assert rules(claims, effects) == ["kept, but a child has not completed"]

    claims = read(saga.given(STOP, no("second/a")))
    assert audit(claims, effects)["verdict"] == "pass"
    claims["child"]["sagas"]["w:s-1:second"] |= {"status": "pending", "settled": False}
    assert rules(claims, effects) == ["terminated, but a child lives on"]


def prune(db):
    pruning.prune(db, [*history.heads(db, ["s-1"]).items()])


def prune_two_rounds(db):
    pruning.fold(db, [("s-1", rounds.find(db, "s-1", 3).rows.first)])


def test_pruned_rounds_are_neither_judged_nor_at_risk(read):
    saga = member(4)
    findings = audit(read(saga, prune_two_rounds), paid(1, 3, 4))
    assert (findings["verdict"], findings["exposure"]) == ("pass", "0.00")
    assert rules(read(saga, prune_two_rounds), paid(1, 2, 4)) == [NO_KEPT_EFFECT] * 2
    assert audit(read(saga.given(Cancel()), prune_two_rounds), paid(1, 3, 4))["verdict"] == "pass"


def test_what_a_pruned_saga_had_kept_is_no_violation(read):
    findings = audit(read(member(1).given(Cancel()), prune), paid(1))
    assert (findings["verdict"], findings["pruned_workflows"]) == ("pass", 1)


def test_a_harmless_step_of_unknown_outcome_may_outlast_a_cancellation(read):
    async def function(flow):
        await hire(flow, "look", harmless=True)

    claims = read(started(function).when(Cancel()).then(status="cancelled"))
    assert audit(claims, hired("look"), unseen=["look"])["verdict"] == "pass"
