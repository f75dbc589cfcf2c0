"""The drill, and the exercise that is graded on it."""

import json

import pytest
from apps import planted
from apps.small_workflows import Go, hire, workflow
from apps.solved_exercise import Solved
from apps.workflows import Act, Festival
from harness import TESTS

from sagalab.coordinator.sagas import NaivePurchase, Purchase, Transfer, WorkflowPurchase
from sagalab.lab.drill import Drill, HandlerFailed, orderings
from sagalab.lab.exercise import cases, grade
from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import SagalabError, Settings

LINES = (TESTS / "cases" / "purchase-drill.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def canonical(runs):
    return sorted(json.dumps(steps, sort_keys=True) for steps in runs)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("saga", [Purchase, WorkflowPurchase])
def test_the_drill_agrees_with_every_step(saga, case):
    drill = Drill(saga, [step["event"] for step in case["steps"]])
    assert [step.as_json() for step in drill.steps] == case["steps"]


async def test_all_derives_the_forty_orderings(cli):
    derived = [one["steps"] for one in (await cli("drill", "--all", "--json")).json["orderings"]]
    assert len(derived) == 40
    assert canonical(derived) == canonical(c["steps"] for c in CASES if c["kind"] == "ordering")


def test_the_workflow_has_the_same_forty_orderings():
    derived = [[step.as_json() for step in steps] for steps in orderings(WorkflowPurchase)]
    assert canonical(derived) == canonical(c["steps"] for c in CASES if c["kind"] == "ordering")


def test_a_workflows_events_name_keys_and_children():
    names = "hire.succeeded@stage hire.succeeded pay.succeeded timeout@ada hire.succeeded@ada/room"
    steps = Drill(Festival, names.split()).steps
    assert steps[0].standing.unknown == ("lights",)
    assert (steps[-1].verdict, steps[-1].sent) == ("late", ["unhire"])
    with pytest.raises(SagalabError, match="no child 'ada'; so far it has none"):
        Drill(Festival, ["timeout@ada"])


def test_a_workflows_orderings_include_its_waits_and_its_errors_are_reported():
    class Waiting(Act):
        async def run(self, flow) -> str:
            return (await flow.receive("guest", self.receives[0], timeout="1h")).gate

    class Patient(Act):
        async def run(self, flow) -> str:
            return str(await flow.receive("guest", Act.receives[0], timeout="1h"))

    runs = {tuple(s.event for s in steps if s.event != "timeout") for steps in orderings(Patient)}
    assert runs == {("arrival",), ("timer.guest",)}
    with pytest.raises(HandlerFailed, match=r"after timer\.guest, s-1 is parked: AttributeError"):
        Drill(Waiting, ["timer.guest"])


def test_each_attempt_of_a_step_gets_an_answer_of_its_own():
    drill = Drill(planted.ChargesAgainUnderANewId, ["timeout", "payment.failed@payment~2"])
    payments = [event for event in drill.awaited() if event.startswith("payment")]
    assert payments == ["payment.succeeded@payment~1", "payment.failed@payment~1"]


def test_the_orderings_of_sequential_steps_keep_their_sequence():
    runs = [
        [step.event for step in steps if step.event != "timeout"] for steps in orderings(Transfer)
    ]
    assert {tuple(run) for run in runs} == {
        ("TransferFailed",),
        ("DebitConfirmed", "payback.confirmed"),
        ("DebitConfirmed", "CreditConfirmed"),
        ("DebitConfirmed", "TransferFailed", "payback.confirmed"),
    }


async def test_the_command_takes_another_saga_and_any_case(cli):
    ran = await cli("drill", "--saga", "naive-purchase", "Timeout, payment.succeeded", "--json")
    assert [(s["verdict"], s["status"]) for s in ran.json["steps"]] == [
        ("applied", "cancelled"),
        ("rejected", "cancelled"),
    ]


async def test_a_mistyped_event_gets_a_suggestion(cli):
    assert "did you mean 'payment.succeeded'?" in (await cli("drill", "paymnt.succeded")).error
    assert "or --all" in (await cli("drill")).error


def test_the_exercise_is_graded_on_exactly_the_drill_cases():
    graded = [[step.as_json() for step in steps] for steps in cases()]
    assert canonical(graded) == canonical(case["steps"] for case in CASES)


@pytest.mark.parametrize("saga", [Purchase, Solved, WorkflowPurchase])
def test_a_right_saga_passes(saga):
    assert grade(saga) == (47, [])


@pytest.mark.parametrize(
    ("saga", "events", "problem", "why"),
    [
        (NaivePurchase, "timeout", "it is cancelled, not cancelling", "payment is unknown"),
        (planted.RefundsBlindly, "timeout", "it sent release", "only a success is compensated"),
        (
            planted.NoRefundForALateSuccess,
            "timeout payment.succeeded",
            "it did not send refund",
            "whichever of the two came first",
        ),
        (planted.RaisesOnADuplicate, "payment.failed payment.succeeded", "raised", "stalls"),
    ],
)
def test_the_shortest_failure_is_explained(saga, events, problem, why):
    failure = grade(saga).failures[0]
    assert failure.events == events.split()
    assert problem in failure.problem and why in failure.why


def test_a_scenario_takes_a_policy_that_lacks_some_of_its_deadlines():
    settings = Settings(policy="apps.solved_exercise:Solved")
    assert build_spec(load_scenario("late-payment"), settings).settings.deadlines == {
        "timeout": 0.3
    }


def test_only_a_purchase_can_be_graded():
    with pytest.raises(SagalabError, match="grades a purchase saga, not transfer"):
        grade(Transfer)


async def test_a_new_exercise_fails_its_check_and_is_never_overwritten(cli, tmp_path):
    spec = (await cli("new", "exercise", "--json")).json["saga"]
    checked = await cli("check", spec)
    assert checked.code == 1
    assert "after timeout, it is pending, not cancelling" in checked.out

    (tmp_path / "exercise.py").write_text("my work")
    assert "exists" in (await cli("new", "exercise")).error
    assert (tmp_path / "exercise.py").read_text() == "my work"


def test_an_ordering_ends_with_its_round_and_a_later_round_can_be_played():
    async def loop(flow):
        await hire(flow, "a")
        await flow.continue_as_new(Go())

    events = [[step.event for step in one] for one in orderings(workflow(loop))]
    assert ["hire.succeeded"] in events
    played = Drill(workflow(loop), ["hire.succeeded", "hire.failed@a@r2"])
    assert played.steps[-1].standing.status == "cancelled"
