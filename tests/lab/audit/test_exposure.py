"""The audit's exposure is the money of the steps concerned, each counted once."""

import sqlite3
from contextlib import closing

import pytest

from sagalab.lab.audit.rules import Ledgers, judge


def saga(key, status, steps, *, parent=None, children=()):
    """A workflow that has sent a payout of 100.00 for each of `steps`."""
    step = {"participant": "bank", "command": "pay", "harmless": False, "since_us": 0}
    command = {"to": "bank", "type": "pay", "data": {"amount_cents": 100_00}}
    plan = dict.fromkeys(steps, step)
    for child in children:
        its = {"type": "run", "id": child, "earlier_ids": []}
        plan[child] = step | {"child": its, "refused": False}
    claim = {
        "head": 1,
        "since_us": 1,
        "status": status,
        "settled": status != "pending",
        "parent": parent and f"run/{parent}/{key}",
        "steps": plan,
        "commands": {f"run/{key}/{name}": command for name in steps},
    }
    return {key: claim}


def paid(step, cents=100_00, kind="pay"):
    return (f"run/{step}", kind, cents, None, 0)


def audit(sagas, effects, state="succeeded"):
    claims = {"run": {"sagas": sagas, "steps": {}, "replaying": False, "generation": 0}}
    sent = [operation for claim in sagas.values() for operation in claim["commands"]]
    operations = dict.fromkeys(sent, ("", state))
    books = {"effects": effects, "undoes": {"repay": "pay"}, "operations": operations, "broken": []}
    return judge(claims, Ledgers({"bank": books}), claims, set(), {})


def test_a_missing_effect_does_not_carry_its_whole_saga():
    steps = [f"pay-{n}" for n in range(1411)]
    findings = audit(saga("a", "completed", steps), [paid(f"a/{step}") for step in steps[8:]])
    assert [violation["amount"] for violation in findings["violations"]] == ["100.00"] * 8
    assert findings["exposure"] == "800.00"


CANCELLED, COMPLETED, OPEN = (saga("a", s, ["x"]) for s in ("cancelled", "completed", "pending"))
FAMILY = saga("b", "completed", ["x"], parent="a", children=["c"])
FAMILY |= saga("c", "completed", ["x"], parent="b")
CASES = {
    "the only effect is missing": (COMPLETED, [], "100.00"),
    "it was undone": (COMPLETED, [paid("a/x"), paid("a/x", kind="repay")], "100.00"),
    "it stands, and differs": (CANCELLED, [paid("a/x", 120_00)], "120.00"),
    "it differs": (COMPLETED, [paid("a/x", 120_00)], "20.00"),
    "its repeat was undone": (COMPLETED, [*[paid("a/x")] * 2, paid("a/x", kind="repay")], "0.00"),
    "it was never done, and undone twice": (CANCELLED, [paid("a/x", kind="repay")] * 2, "200.00"),
    "it stands twice": (CANCELLED, [paid("a/x")] * 2, "200.00"),
    "an open saga's stands twice": (OPEN, [paid("a/x")] * 2, "200.00"),
    "a child and its child live on": (
        saga("a", "cancelled", [], children=["b"]) | FAMILY,
        [paid("b/x"), paid("c/x")],
        "200.00",
    ),
    "an open child lives on": (
        saga("a", "cancelled", [], children=["b"]) | saga("b", "pending", ["x"], parent="a"),
        [paid("b/x")],
        "100.00",
    ),
    "a child has no parent": (FAMILY, [paid("b/x"), paid("c/x")], "200.00"),
    "a child was cancelled": (
        saga("a", "completed", [], children=["b"]) | saga("b", "cancelled", ["x"], parent="a"),
        [paid("b/x"), paid("b/x", kind="repay")],
        "100.00",
    ),
}


@pytest.mark.parametrize(("sagas", "effects", "exposure"), CASES.values(), ids=CASES)
def test_each_kind_of_violation_counts_its_own_money_once(sagas, effects, exposure):
    findings = audit(sagas, effects)
    assert (findings["verdict"], findings["exposure"]) == ("fail", exposure)


def test_an_effect_that_stands_and_is_still_under_way_counts_once():
    findings = audit(CANCELLED, [paid("a/x")], state="under way")
    assert (len(findings["violations"]), findings["exposure"]) == (2, "100.00")


@pytest.mark.simulated
async def test_the_command_gives_the_amounts_of_charges_that_the_provider_lacks(lab):
    lab = await lab({"policy": "workflow"})
    await lab.purchase(3)
    assert (await lab.settle())["verdict"] == "pass"
    with closing(sqlite3.connect(lab.dir / "gateway.db")) as db, db:
        db.execute("DELETE FROM entries WHERE reference NOT LIKE '%/p-1/%'")
    assert (await lab.cli("audit", "--json")).json["exposure"] == "50.00"
