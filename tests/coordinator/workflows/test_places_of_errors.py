"""A misuse of `flow` is reported at the line of the workflow that made it."""

import pytest

from sagalab.coordinator import Abort, Flow, Workflow
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.lab.explore import explore
from sagalab.shared import Message, Nothing, Operation

SEAL = Operation("notary", "seal", Nothing)


class Go(Message, type="go"):
    pass


def calling(function):
    class Mistaken(Workflow, type="mistaken", version=1):
        request: Go
        operations = (SEAL,)

        async def run(self, flow: Flow) -> None:
            await flow.step("first", SEAL, Nothing(), point_of_no_return=True)
            return await function(flow)

    return Mistaken


async def repeats_a_key(flow):
    await flow.sleep("first", "1s")


async def has_no_unit(flow):
    await flow.sleep("nap", "1")


async def notifies_with_a_wrong_command(flow):
    flow.notify("tell", SEAL, Go())


async def passes_a_second_point(flow):
    await flow.step("second", SEAL, Nothing(), point_of_no_return=True)


async def forgets_to_await(flow):
    flow.sleep("nap", "1s")


async def aborts_too_late(flow):
    raise Abort("no")


async def builds_a_bad_model(flow):
    Go.model_validate(1)


@pytest.mark.parametrize(
    "mistake",
    [
        repeats_a_key,
        has_no_unit,
        notifies_with_a_wrong_command,
        passes_a_second_point,
        forgets_to_await,
        aborts_too_late,
        builds_a_bad_model,
    ],
)
def test_the_traceback_and_the_explorer_name_the_line(mistake):
    name, line = mistake.__name__, mistake.__code__.co_firstlineno + 1
    saga = SagaFixture(calling(mistake)).given(Go(), SEAL.succeeded)
    assert f'"{__file__}", line {line}, in {name}' in saga.instance.failure.traceback
    detail = explore(calling(mistake)).violations[0].detail
    assert f"(in {name}, {__file__}, line {line})" in detail


def test_an_error_with_no_line_of_the_workflow_names_none():
    async def returns_a_number(flow):
        return 1

    detail = explore(calling(returns_a_number)).violations[0].detail
    assert "returned another type" in detail and ", line " not in detail


def test_a_failed_check_tells_long_times_in_days_and_hours():
    async def sleeps(flow):
        await flow.sleep("month", "30d")
        await flow.sleep("more", "7202s")

    story = SagaFixture(calling(sleeps)).given(Go(), SEAL.succeeded, wait("31d")).story()
    assert " 30d s-1 timer.month" in story
    assert " 30d 2h 2s s-1 timer.more" in story
