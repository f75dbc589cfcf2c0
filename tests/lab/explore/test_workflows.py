"""The explorer on workflows."""

import os
import sys

import pytest
from apps import planted_workflows as small
from apps.workflows import HIRE, PRINT, Permit, Thing, hall
from harness import REPOSITORY, TESTS

from sagalab.coordinator import Abort, Flow, StepRefused, StepSaga, Workflow, step
from sagalab.lab.app import load_saga
from sagalab.lab.explore import explore
from sagalab.lab.explore.reductions import REDUCTIONS
from sagalab.lab.explore.report import playable
from sagalab.lab.explore.scenario_export import to_scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import Settings


def only_violation(saga):
    (violation,) = explore(saga).violations
    return violation


def test_the_checkout_is_exhausted(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    report = explore(load_saga("checkout:Checkout", REPOSITORY / "examples"))
    report.check()
    assert (report.endings, report.reductions) == (["cancelled", "completed"], list(REDUCTIONS))
    assert {check["saga"] for check in report.as_json()["children"]} == {"shipment"}
    assert "waiting for approval" in report.diagram


@pytest.mark.slow
def test_a_fan_out_of_five_is_exhausted():
    class Five(small.Lines):
        example = small.Asked(count=5)

    report = explore(Five)
    report.check(every_line=True)
    assert report.results == [5]


def test_a_counterexample_names_each_step_by_its_key():
    violation = only_violation(small.FallsBackOnATimeout)
    assert violation.detail == "spare is sent in place of card, which can still take effect"
    assert violation.story == [
        "asked arrives (applied): the saga sends pay [card], and is pending",
        "timeout.card fires (applied): the saga sends pay [spare], and is pending",
    ]


@pytest.mark.parametrize(
    "saga", [small.LeavesALineUnreleased, small.FallsBackOnATimeout, small.ForgetsItsChild]
)
def test_a_planted_bug_makes_a_valid_scenario(saga, monkeypatch):
    report = explore(saga)
    violation = playable(report, report.violations[0])
    monkeypatch.setattr(small, "app", [saga, hall], raising=False)
    scenario = to_scenario(saga, violation, app="apps.planted_workflows:app")
    assert saga.definition.type in build_spec(scenario, Settings()).saga_types


def test_a_saved_counterexample_avoids_a_refusal_that_a_fault_cannot_aim():
    saga = small.LeavesALineUnreleased
    report = explore(saga)
    (shortest,) = report.violations
    assert "which may not be line-1" in to_scenario(saga, shortest).description
    faults = to_scenario(saga, playable(report, shortest)).fault
    assert {rule.do for rule in faults} == {"hold"}


def test_a_parked_function_is_reported_with_its_error_and_its_place():
    detail = only_violation(small.Parks).detail
    assert detail.startswith(f"KeyError: 't-1' (in run, {small.__file__}, line ")


def test_a_command_that_depends_on_the_order_is_named():
    detail = only_violation(small.TellsWhoWasFirst).detail
    assert "in the order tortoise, hare, ceremony, the call 'winner' was" in detail


def test_a_parent_gets_the_reasons_for_which_its_child_gives_up():
    class Picky(small.Room):
        async def run(self, flow: Flow) -> str:
            await flow.step("room", HIRE, Thing())
            raise Abort("too small")

    class Curious(Workflow, type="curious"):
        request: small.Asked
        children = (Picky,)

        async def run(self, flow: Flow) -> str:
            try:
                return await flow.child("guest", Picky, small.Asked())
            except StepRefused as refusal:
                return refusal.reason

    assert {"too small", "room timed out"} <= set(explore(Curious).results)


def test_a_child_may_be_irreversible_once_its_parent_is():
    class Committed(Workflow, type="committed"):
        request: small.Asked
        operations = (PRINT,)
        children = (small.Posters,)

        async def run(self, flow: Flow) -> str:
            await flow.step("contract", PRINT, Thing(), point_of_no_return=True)
            return await flow.child("guest", small.Posters, small.Asked())

    explore(Committed).check(every_line=True)


def test_each_example_is_one_message_and_a_scenario_sends_it():
    class Twice(Workflow, type="twice"):
        request: small.Asked
        receives = (Permit,)

        async def run(self, flow: Flow) -> None:
            await flow.receive("first", Permit)
            await flow.receive("second", Permit)

    class WithTwo(Twice):
        example_events = (Permit(), Permit())

    assert "list one for each receive" in explore(Twice).violations[0].detail
    explore(WithTwo).check()

    def waits_for_the_first(now):
        return "first" in now.standing.waiting_for or now.standing.status != "pending"

    (ended,) = explore(WithTwo, invariants=[waits_for_the_first]).violations
    (sending,) = to_scenario(WithTwo, ended).send
    assert (sending.message, sending.data) == ("permit", {"granted": True})


def test_a_long_workflow_is_explored():
    class Long(Workflow, type="long"):
        request: small.Asked

        async def run(self, flow: Flow) -> int:
            return len([await flow.sleep(f"nap-{number}", "1s") for number in range(20)])

    report = explore(Long)
    report.check()
    assert report.results == [20]


def test_a_steps_own_timeout_is_explored():
    class Patient(StepSaga, type="patient"):
        request: small.Asked

        @step(HIRE, timeout="1h")
        def room(self):
            return Thing()

    explore(Patient).check()
    assert "timeout.room" in explore(Patient).diagram


async def test_a_bug_in_a_child_is_saved_with_its_real_parent_and_fails_a_run(cli):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    env, module = {"PYTHONPATH": path}, "apps.planted_workflows"
    saga, app = f"{module}:TourWithAHastyChild", f"{module}:hasty"
    ran = await cli(
        "explore", saga, "--app", app, "--save", "bug.toml", "--no-reduce", "remarks", env=env
    )
    assert ran.code == 1
    assert "child-outlives-parent" in ran.out and "Found in room" in ran.out
    assert "late-reactions" in ran.out and "remarks" not in ran.out

    ran = await cli("run", "bug.toml", "--json", env=env)
    assert ran.code == 1
    shown = await cli("show", "tour-1", "--json", env=env)
    events = [row["event"] for row in shown.json["history"]]
    assert events[:3] == ["asked", "cancel", "child.room.succeeded"]
    assert "child.room.cancel.confirmed" in events
