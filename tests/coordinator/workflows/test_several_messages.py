"""A `receive` that waits for any of several messages."""

import pytest

from sagalab.coordinator import Flow, Workflow
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.lab.drill import orderings
from sagalab.lab.explore import explore
from sagalab.shared import Message, SagalabError


class Go(Message, type="go"):
    pass


class Pause(Message, type="pause"):
    pass


class End(Message, type="end"):
    pass


class NewCard(Message, type="new-card"):
    card: str = "visa"


def calling(function):
    class Waiting(Workflow, type="waiting", version=1):
        request: Go
        receives = (Pause, End, NewCard)

        async def run(self, flow: Flow) -> str:
            return repr(await function(flow))

    return Waiting


async def either(flow):
    return await flow.receive("news", (NewCard, End), timeout="1d")


@pytest.mark.parametrize("message", [End(), NewCard(card="amex")])
def test_each_of_its_messages_ends_the_wait_and_no_other(message):
    saga = SagaFixture(calling(either)).given(Go())
    saga.when(Pause()).then(waiting_for=["news"], scheduled=["timer.news"])
    saga.when(message).then(result=repr(message), scheduled=[])


def test_time_can_run_out():
    SagaFixture(calling(either)).given(Go()).when(wait("1d")).then(result="None")


@pytest.mark.parametrize("messages", [[End(), NewCard()], [NewCard(), End()]])
def test_early_messages_are_taken_oldest_first_and_keep_their_class_in_later_runs(messages):
    async def twice(flow):
        await flow.sleep("before", "1s")
        taken = [await flow.receive(key, (NewCard, End)) for key in "ab"]
        await flow.sleep("after", "1s")
        return taken

    saga = SagaFixture(calling(twice)).given(Go(), Pause(), *messages)
    saga.when(wait("2s")).then(result=repr(messages))


def test_a_deploy_may_reorder_the_classes_but_not_change_them():
    def waiting_for(*classes):
        return calling(lambda flow: flow.receive("news", classes))

    saga = SagaFixture(waiting_for(NewCard, End)).given(Go())
    saga.deploy(waiting_for(End, NewCard)).when(End()).then(result="End()")
    saga = SagaFixture(waiting_for(NewCard, End)).given(Go())
    with pytest.raises(SagalabError, match="was receive end or new-card"):
        saga.deploy(waiting_for(Pause, End))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda flow: flow.receive("k", NewCard | End), "a class of message, or a tuple of them"),
        (lambda flow: flow.receive("k", ()), "a class of message, or a tuple of them"),
        (lambda flow: flow.receive("k", End()), "a class of message, or a tuple of them"),
        (lambda flow: flow.receive("k", (End, Go)), "Go is not in the class's `receives`"),
        (lambda flow: flow.latest("k", (End, Pause)), "latest takes one class of message"),
    ],
)
def test_a_wrong_argument_is_named(call, error):
    SagaFixture(calling(call)).when(Go()).then(parked=error)


def test_the_explorer_tries_each_order_in_the_inbox():
    async def looks_first(flow):
        await flow.sleep("before", "1s")
        card = await flow.latest("card", NewCard)
        await flow.sleep("later", "1s")
        return bool(card), type(await either(flow)).__name__

    # This needs an `End` that came before the card, although nothing read it at that time.
    assert "(True, 'End')" in explore(calling(looks_first)).results


def test_the_drill_derives_an_ordering_for_each_message():
    # Two messages and the timer, each before and after the timeout.
    assert len(orderings(calling(either))) == 6


def test_a_setting_names_keys_by_their_beginning_and_the_longest_wins():
    async def naps(flow):
        for key in ("retry-1", "month-1"):
            await flow.sleep(key, "30d")

    saga = SagaFixture(calling(naps), deadlines={"retry-*": "1s", "timer.*": "1h"}).given(Go())
    saga.when(wait("1s")).then(waiting_for=["month-1"])
    saga.when(wait("1h")).then(status="completed")


def test_a_pattern_does_not_lengthen_a_wait_of_no_time():
    definition = calling(either).definition
    assert [definition.wait_s("s", "timer.look", times, {"timer.*": 60}) for times in (0, 5)] == [
        0,
        60,
    ]


def test_the_drill_refuses_to_list_orderings_without_end():
    async def listens(flow):
        for number in range(9000):
            await flow.receive(f"pause-{number}", Pause)

    with pytest.raises(SagalabError, match="too many orderings"):
        orderings(calling(listens))
