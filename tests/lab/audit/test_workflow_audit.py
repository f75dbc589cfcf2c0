"""The audit of workflows, on stores that the coordinator's own code has written."""

import sqlite3
from contextlib import closing

import pytest
from apps.workflows import HIRE, PAY, PRINT, Act, Arrival, Festival, FestivalPlanned, Permit
from stores import write_fixture

from sagalab.coordinator import Key
from sagalab.coordinator.storage import history, queries
from sagalab.coordinator.storage.metadata import steps_of
from sagalab.coordinator.testing import SagaFixture, to
from sagalab.lab.audit.rules import Ledgers, judge

CHILD = "festival:s-1:ada"
STAGE, FEE, OWN_FEE, POSTERS, PRESS = (
    f"festival/s-1/{key}" for key in ("stage", "fee", "own-fee", "posters", "press")
)
ROOM = f"act/{CHILD}/room"
DONE = [(STAGE, "hire"), (OWN_FEE, "pay"), (ROOM, "hire")]
COMPLETED = [*DONE, (POSTERS, "print")]
UNDONE = [*DONE, (STAGE, "unhire"), (OWN_FEE, "repay"), (ROOM, "unhire")]


def festival():
    """Its first fee was refused, and its child has claimed a business key and returned."""
    return SagaFixture(Festival).given(
        FestivalPlanned(things=["stage"], waits=True, needs_permit=True),
        *(HIRE.succeeded, PAY.failed, PAY.succeeded, HIRE.succeeded),
        to(Key(performer="ada"), Arrival()),
    )


def claims_of(fixture, directory):
    paths = write_fixture(directory, fixture)
    return {name: queries.run(path, queries.claims()) for name, path in paths.items()}


@pytest.fixture
def completed(tmp_path):
    return claims_of(festival().given(Permit(), PRINT.succeeded), tmp_path)


@pytest.fixture
def cancelled(tmp_path):
    undone = (HIRE.undone, PAY.undone, HIRE.undone)
    return claims_of(festival().given(Permit(granted=False), *undone), tmp_path)


def audit(claims, effects, fee="failed"):
    ledger = {
        "effects": [(*effect, None, None, 0) for effect in effects],
        "undoes": {"unhire": "hire", "repay": "pay"},
        "operations": {FEE: ("", fee)} | {effect[0]: ("", "succeeded") for effect in effects},
        "broken": [],
    }
    return judge(claims, Ledgers({"hall": ledger}), claims, set(), {})


def rules(*arguments, **options):
    return [violation["rule"] for violation in audit(*arguments, **options)["violations"]]


def test_a_completed_workflow_is_judged_by_its_own_plan(completed):
    assert list(completed["act"]["sagas"]) == [CHILD]
    assert audit(completed, COMPLETED)["verdict"] == "pass"
    assert audit(completed, [*COMPLETED, (PRESS, "tell")])["verdict"] == "pass"
    assert rules(completed, [*COMPLETED, *[(PRESS, "tell")] * 2]) == ["an effect happened twice"]
    assert rules(completed, COMPLETED[1:]) == ["completed without exactly one of each effect"]
    assert rules(completed, [*COMPLETED, (FEE, "pay")]) == ["a refused step has an effect"]
    assert rules(completed, COMPLETED, fee="under way") == ["a refused step can still happen"]
    stray = ("festival/s-1/lights", "hire")
    assert rules(completed, [*COMPLETED, stray]) == ["an effect belongs to no step"]


def test_a_cancelled_workflow_leaves_nothing(cancelled):
    assert audit(cancelled, UNDONE)["verdict"] == "pass"
    assert rules(cancelled, UNDONE[:-1]) == ["cancelled, but an effect stands"]


def test_a_notification_does_not_count_against_a_cancelled_workflow(completed):
    completed["festival"]["sagas"]["s-1"]["status"] = "cancelled"
    completed["act"]["sagas"][CHILD]["status"] = "cancelled"
    (violation,) = audit(completed, [*UNDONE, (POSTERS, "print"), (PRESS, "tell")])["violations"]
    assert violation["detail"] == "print stands"


def test_a_child_must_not_outlive_its_cancelled_parent(cancelled):
    cancelled["act"]["sagas"][CHILD] |= {"status": "pending", "settled": False}
    assert rules(cancelled, UNDONE) == ["cancelled, but a child lives on"]


def test_parent_and_child_must_agree(completed):
    assert audit({"festival": completed["festival"]}, COMPLETED)["verdict"] == "not audited"
    alone = completed | {"festival": completed["festival"] | {"sagas": {}}}
    assert rules(alone, [(ROOM, "hire")]) == ["a child without a parent"]
    completed["act"]["sagas"][CHILD]["status"] = "cancelled"
    assert rules(completed, [*COMPLETED, (ROOM, "unhire")]) == ["completed, but a child has not"]


def test_a_pruned_workflow_is_checked_as_far_as_it_can_be(cancelled):
    del cancelled["festival"]["sagas"]["s-1"]["steps"]
    findings = audit(cancelled, [*UNDONE, (PRESS, "tell")])
    assert (findings["verdict"], findings["pruned_workflows"]) == ("pass", 1)
    assert rules(cancelled, [*UNDONE, (FEE, "pay")]) == ["cancelled, but an effect stands"]


def test_a_parked_function_is_open(tmp_path):
    class Faulty(Act):
        async def run(self, flow) -> str:
            raise KeyError

    saga = SagaFixture(Festival).deploy(Faulty).given(FestivalPlanned(things=[]), PAY.succeeded)
    findings = audit(claims_of(saga.then(parked=True), tmp_path), [(FEE, "pay")])
    assert (findings["verdict"], findings["open"]) == ("undecided", 2)


def test_inspection_gets_the_steps_by_key(tmp_path):
    path = write_fixture(tmp_path, festival().given(Permit(), PRINT.succeeded))["festival"]
    with closing(sqlite3.connect(path)) as db:
        steps = steps_of(db, history.state_of(db, "s-1"), 0, "s-1")
    assert [(key, step["kind"], step["outcome"]) for key, step in steps.items()] == [
        ("stage", "step", "succeeded"),
        ("fee", "step", "failed"),
        ("own-fee", "step", "succeeded"),
        ("ada", "child", "succeeded"),
        ("posters", "step", "succeeded"),
        ("press", "notify", None),
    ]
    assert steps["ada"]["child"] == {"type": "act", "id": CHILD, "earlier_ids": []}
