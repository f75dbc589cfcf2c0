"""A replay guards a change of a workflow's function, which no check at start-up can see."""

from datetime import UTC, datetime

import pytest
from apps.changed_acts import GreetingNewcomers
from apps.workflows import (
    HIRE,
    PAY,
    PRINT,
    TELL,
    Act,
    Arrival,
    Engagement,
    Festival,
    FestivalPlanned,
    Inventory,
    Stocktaking,
    Thing,
)
from stores import differences, refusal, write_fixture, write_store

from sagalab.coordinator import Flow, Key
from sagalab.coordinator.sagas import Purchase, WorkflowPurchase
from sagalab.coordinator.testing import SagaFixture, replay, to, wait
from sagalab.shared.contracts.purchase import PurchaseRequested


class Greeting(Act):
    async def run(self, flow: Flow) -> str:
        await flow.step("flowers", HIRE, Thing(name="flowers"))
        return await Act.run(self, flow)


class Faulty(Act):
    async def run(self, flow: Flow) -> str:
        await flow.step("room", HIRE, Thing(name=self.request.performer))
        raise KeyError("oops")


@pytest.fixture
def acts(tmp_path):
    """One has completed through its business key, and one has only sent its first step."""
    saga = SagaFixture(Act, "done").given(Engagement(waits=True), HIRE.succeeded)
    saga.given(to(Key(performer="ada"), Arrival())).then(status="completed")
    return write_fixture(tmp_path, saga.about("open").given(Engagement()))["act"]


def kinds(path, saga, **options):
    found = differences(path, saga, **options)
    return {one.saga: [finding.kind for finding in one.findings] for one in found}


def test_a_change_under_a_new_version_passes(acts):
    report = replay(GreetingNewcomers, acts, seeds=1)
    report.check()
    assert (report.sagas, report.records) == (2, 9)


def test_a_change_for_every_saga_is_found_and_parking_cannot_be_ignored(acts):
    changed = ["commands", "state", "standing"]
    assert kinds(acts, Greeting) == {"done": changed, "open": [*changed, "parked"]}
    (*_, opened) = differences(acts, Greeting, ignore=[*changed, "deadlines"])
    assert "it is open, and its function would park" in str(opened)
    assert "the call 'room' (step hire), and this run of its function does not reach" in str(opened)


def test_another_command_would_park_an_open_workflow(acts):
    class Shouting(Act):
        async def run(self, flow: Flow) -> str:
            room = Thing(name=self.request.performer.upper())
            return (await flow.step("room", HIRE, room)).number

    (*_, opened) = differences(acts, Shouting, ignore=["commands", "state"])
    assert "'room' was {'name': 'ada'}, and this run of the function makes it" in str(opened)


def test_a_new_error_is_a_difference_and_a_mended_one_is_not(acts, tmp_path):
    assert kinds(acts, Faulty) == {"done": ["parked"]}
    (directory := tmp_path / "parked").mkdir()
    saga = SagaFixture(Faulty).given(Engagement(), HIRE.succeeded, wait("5s")).then(parked=True)
    path = write_fixture(directory, saga)["act"]
    assert kinds(path, Faulty) == kinds(path, Act) == {}
    assert kinds(path, Greeting)["s-1"][-1] == "parked"


def test_a_function_that_reads_the_clock_is_found(acts):
    class Hurried(Act):
        async def run(self, flow: Flow) -> str:
            datetime.now(UTC)
            return await Act.run(self, flow)

    assert "reads the clock; use flow.now" in str(differences(acts, Hurried)[0])


def test_parents_and_children_replay(tmp_path):
    paid = (HIRE.succeeded, HIRE.succeeded, PAY.failed, PAY.succeeded)
    saga = SagaFixture(Festival).given(FestivalPlanned(), *paid, HIRE.succeeded, PRINT.succeeded)
    saga.given(TELL.succeeded).about("s-2").given(FestivalPlanned(), *paid, "cancel", wait("3s"))
    paths = write_fixture(tmp_path, saga)
    for name, workflow in (("festival", Festival), ("act", Act)):
        assert (kinds(paths[name], workflow), refusal(paths[name], workflow)) == ({}, None)


@pytest.mark.parametrize("in_parallel", [False, True])
def test_a_large_workflow_replays_across_a_restart(tmp_path, in_parallel):
    class Miscounted(Stocktaking):
        async def run(self, flow: Flow) -> int:
            return await Stocktaking.run(self, flow) + 1

    saga = SagaFixture(Stocktaking).given(Inventory(count=40, in_parallel=in_parallel))
    messages = [entry.item.message for entry in saga.given(*[HIRE.succeeded] * 40).history]
    write_store(tmp_path, Stocktaking, messages[:25])
    path = write_store(tmp_path, Stocktaking, messages[25:])
    assert (kinds(path, Stocktaking), refusal(path, Stocktaking)) == ({}, None)
    (difference,) = differences(path, Miscounted)
    assert (difference.record, difference.findings[0].detail) == (
        41,
        "returned.value was 40, would be 41",
    )


def test_a_workflow_does_not_take_over_the_sagas_of_a_step_saga(tmp_path):
    path = write_fixture(tmp_path, SagaFixture(Purchase).given(PurchaseRequested()))["purchase"]
    assert "was run by a StepSaga" in refusal(path, WorkflowPurchase)
