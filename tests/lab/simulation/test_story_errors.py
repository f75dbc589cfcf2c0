"""A story that cannot go on ends with the cause and the remedy, and never hangs."""

import asyncio
import socket
import subprocess
import sys
import threading
from datetime import datetime

import pytest
from tenancies import COLLECT, Rent, Signed, Tenancy, bank_of

from sagalab.coordinator import Flow
from sagalab.coordinator.sagas import Purchase
from sagalab.lab.simulation import SimulationError, simulate
from sagalab.services import Call, Participant
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested

APP = [Tenancy, bank_of()]


async def a_year(lab):
    await lab.client.start(Tenancy, Signed(), id="t-1")
    await lab.advance("365d")


def bank_that(does, *, is_external):
    bank = Participant("bank")

    def collect(rent: Rent, call: Call) -> None:
        does()

    async def call_out(rent: Rent, call: Call) -> None:
        does()

    bank.external(COLLECT)(call_out) if is_external else bank.action(COLLECT)(collect)
    return bank


def listen():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    ("does", "words"),
    [
        (listen, "bank opens a real socket.*in-process transport"),
        (lambda: threading.Thread().start(), "bank starts a thread.*asyncio.to_thread"),
        (lambda: subprocess.run([sys.executable, "-V"]), "bank starts .* program.*real processes"),
        (lambda: {}["iban"], "bank has (raised|failed 10 times at).* KeyError.*expects_errors"),
    ],
    ids=["socket", "thread", "program", "raises"],
)
def test_a_participant_that_cannot_work(does, words, is_external):
    with pytest.raises(SimulationError, match=words):
        simulate([Tenancy, bank_that(does, is_external=is_external)], a_year)


class Broken(Tenancy):
    async def run(self, flow: Flow) -> None:
        await flow.sleep("month-0", "30d")
        raise KeyError("iban")


class Stalling(Broken, on_error="stall"):
    pass


@pytest.mark.parametrize(("code", "state"), [(Broken, "t-1 is parked"), (Stalling, "is stalled")])
def test_a_workflow_that_raises_fails_the_story_unless_that_is_expected(code, state):
    async def story(lab):
        await lab.client.start(code, Signed(months=1), id="t-1")
        await lab.advance("30d1h")
        await lab.deploy([Tenancy])
        await lab.advance("1h")
        return await lab.client.get(Tenancy, "t-1")

    with pytest.raises(SimulationError, match=rf'(?s){state} on KeyError.*raise KeyError\("iban'):
        simulate([code, APP[1]], story)
    assert simulate([code, APP[1]], story, expects_errors=True).status == "completed"


def test_an_injected_error_is_no_error_of_the_app():
    async def story(lab):
        await lab.client.start(Tenancy, Signed(months=1), id="t-1")
        await lab.advance("30d1m")
        await lab.heal()
        return await lab.client.result(Tenancy, "t-1")

    simulate(APP, story, faults=[{"do": "raise", "on": "timer.*"}])


def test_a_saga_that_never_gets_its_answer_is_not_played_for_a_year():
    async def story(lab):
        await lab.client.start(Purchase, PurchaseRequested(), id="p-1")
        await lab.advance("365d")

    faults, slowly = [{"do": "drop", "on": "payment.*"}], {"inquire_after": "1h", "timeout": "1s"}
    with pytest.raises(SimulationError, match=r"p-1 has been escalated .* waits for payment"):
        simulate([Purchase], story, faults=faults, settings={"deadlines": slowly})


async def awaits_a_timer(lab):
    await lab.client.start(Tenancy, Signed(), id="t-1")
    await lab.client.result(Tenancy, "t-1")


async def awaits_a_dead_process(lab):
    await lab.crash("coordinator", stays_down=True)
    await lab.client.start(Tenancy, Signed(), id="t-1", timeout_s=None)


async def awaits_nothing(lab):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("story", "words"),
    [
        (awaits_a_timer, "next deadline of tenancy is in 29 days, .* at 2030-01-31"),
        (awaits_a_dead_process, "no coordinator answers"),
        (awaits_nothing, "No deadline is armed"),
    ],
)
def test_a_hopeless_wait(story, words):
    where = rf"{story.__name__} \(test_story_errors.py:\d+\)"
    with pytest.raises(SimulationError, match=rf"(?s){where}.*{words}.*lab\.advance"):
        simulate(APP, story, patience="20s")


def test_a_storys_own_error_comes_out_as_it_is():
    async def story(lab):
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        simulate(APP, story)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"faults": [{"do": "dorp", "on": "*"}]}, "did you mean 'drop'"),
        ({"faults": [{"do": "drop", "on": "colect"}]}, r"fault\[1\].*did you mean 'collect'"),
        ({"faults": {"do": "drop", "on": "*"}}, "give a list of rules"),
        ({"settings": {"nats_url": "nats://127.0.0.1:1"}}, "cannot set 'nats_url'"),
        ({"settings": {"lease": 5}}, "lease: 5 has no unit"),
        ({"begins": datetime(2030, 1, 1)}, "with a zone"),
        ({"patience": "soon"}, "patience: 'soon' is not a duration"),
        ({"app": [Tenancy, "bank"]}, "it holds 'bank'"),
        ({"app": [Tenancy]}, "bank has no handler for collect"),
        ({"app": []}, "holds no saga"),
        ({"story": lambda lab: None}, "write `async def`"),
        ({"story": lambda lab: lab.advance(30)}, 'advance: 30 has no unit: write "30s"'),
        ({"story": lambda lab: lab.advance("-1d")}, "advance: '-1d' is not a duration"),
        ({"story": lambda lab: lab.crash("bnak")}, "did you mean 'bank'"),
        ({"story": lambda lab: lab.fault({"do": "delay", "on": "*"})}, "delay needs `by`"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(SagalabError, match=words):
        simulate(**{"app": APP, "story": a_year, **arguments})
