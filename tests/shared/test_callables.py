"""Handlers with decorators and defaults, and generic messages, as people write them."""

import functools
from typing import Generic, TypeVar

import pytest

from sagalab.coordinator import Saga, Workflow, deadline, on
from sagalab.coordinator.testing import SagaFixture
from sagalab.services import Participant
from sagalab.shared import Message, Nothing, Operation

T = TypeVar("T")
HOLD = Operation("seats", "hold", Nothing, undo="free")


def bare(function):
    return lambda *arguments, **options: function(*arguments, **options)


def with_a_clock(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments, "noon")

    return wrapper


def plain(command, call, retries=3, *, loud=False): ...


def needs_a_clock(command, call, clock): ...


async def calls_out(command, call, clock): ...


class Caller:
    async def __call__(self, command, call): ...


class Begin(Message):
    pass


@pytest.mark.parametrize("handler", [plain, bare(plain), with_a_clock(needs_a_clock)])
def test_a_participant_takes_any_handler_that_it_can_call(handler):
    assert Participant("seats").action(HOLD)(handler) is handler


@pytest.mark.parametrize("handler", [with_a_clock(calls_out), Caller()])
def test_so_it_does_for_a_provider(handler):
    assert Participant("seats").external(HOLD, lookup=handler)(handler) is handler


def test_a_saga_runs_such_handlers():
    class Noting(Saga, type="noting"):
        @on(Begin, starts=True)
        def begin(self, event, ctx, name="later"):
            ctx.schedule(name)

        @deadline("later", after="1s")
        @with_a_clock
        def later(self, ctx, clock):
            ctx.end(clock)

    SagaFixture(Noting).when(Begin(), "later").then(status="noon")


def test_a_workflow_runs_such_a_function():
    class Timed(Workflow, type="timed"):
        request: Begin

        @with_a_clock
        async def run(self, flow, clock, nap="1s") -> None:
            await flow.sleep(clock, nap)

    SagaFixture(Timed).when(Begin(), "timer.noon").then(status="completed")


def test_a_generic_message_has_its_type_whatever_it_holds():
    class Boxed(Message, Generic[T], type="boxed"):
        item: T

    class Counted(Boxed[int]):
        pass

    class Unboxing(Saga, type="unboxing"):
        @on(Boxed[int], starts=True)
        def begin(self, event, ctx):
            ctx.end(f"got-{event.item + 1}")

    assert (Boxed[str].message_type, Counted.message_type) == ("boxed", "Counted")
    SagaFixture(Unboxing).when(Boxed[int](item=4)).then(status="got-5")
