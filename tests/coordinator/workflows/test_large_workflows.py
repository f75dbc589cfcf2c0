"""A record costs what it changes, and a saga in memory decides just as one from the store does."""

import sys
from random import Random

import pytest
from apps.workflows import HIRE, Festival, FestivalPlanned, Thing

from sagalab.coordinator import Abort, Flow, StepRefused, Workflow
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.state import SagaState, changes_in, changes_text
from sagalab.coordinator.processing.offline import envelope
from sagalab.coordinator.storage.history import instance_text
from sagalab.shared import Message

ANSWERS = {"succeeded": 12, "failed": 1}


def events_after(state, asked, dice):
    """Any reply to anything that was sent, any armed deadline, or an operator's word."""
    command, roll = dice.choice(asked), dice.random()
    if roll < 0.04 and (armed := state.deadlines()):
        name = dice.choice(sorted(armed))
        return envelope(name, "s", {}, arming=armed[name].number)
    if roll < 0.07:
        outcome, key = (
            dice.choice(["succeeded", "failed", "confirmed"]),
            command.operation_id.split("/")[2],
        )
        return envelope("resolve", "s", {"step": key, "outcome": outcome, "evidence": str(roll)})
    if roll > 0.1 and len(asked) > 1:
        asked.remove(command)
    if command.undoes:
        return envelope(f"{command.type}.confirmed", "s", {}, operationid=command.operation_id)
    name = command.data["command"] if command.type == "inquire" else command.type
    (outcome,) = dice.choices(list(ANSWERS), ANSWERS.values())
    data = {"value": "done"} if name.startswith("child") and outcome == "succeeded" else {}
    return envelope(f"{name}.{outcome}", "s", data, operationid=command.operation_id)


@pytest.mark.parametrize("seed", range(60))
def test_a_saga_that_is_evicted_at_random_decides_the_same(seed):
    dice = Random(seed)
    things = [f"thing-{n}" for n in range(dice.randint(1, 7))]
    request = FestivalPlanned(things=things, performers=["ada", "bo"])
    message, asked = envelope("festival.planned", "s", dict(request)), []
    kept, evicted, stored = SagaState(), SagaState(), SagaState()
    for _ in range(40):
        expected = decide(Festival, "s", kept, message, 1)
        if dice.random() < 0.5:
            evicted = stored.copy()
        assert decide(Festival, "s", evicted, message, 1) == expected
        assert kept.instance.failure is None
        stored.apply(expected.instance, changes_in(changes_text(expected.changes)))
        asked += [command for command in expected.commands if "release" not in command.type]
        message = events_after(kept, asked, dice)


class Shaped(Message, type="shaped"):
    shape: str
    size: int


class Memo(Message, type="memo"):
    text: str


class Large(Workflow, type="large"):
    request: Shaped
    operations = (HIRE,)
    receives = (Memo,)

    async def run(self, flow: Flow) -> None:
        shape, each = self.request.shape, range(self.request.size)

        def hire(key):
            return flow.step(key, HIRE, Thing(name=key), timeout="1h")

        if shape == "fan":
            await flow.all(hire(f"s-{n}") for n in each)
        if shape == "timers":
            await flow.all(flow.sleep(f"t-{n}", "1s") for n in each)
        if shape == "inbox":
            await flow.sleep("rest", "1s")
        for n in each if shape == "refusals" else ():
            try:
                await flow.all([hire(f"refused-{n}"), hire(f"s-{n}")])
            except StepRefused:
                continue
        if shape == "undo":
            for n in each:
                await hire(f"s-{n}")
            raise Abort("none of it is wanted")


def cost_of(shape, size):
    """How many functions it calls from its start to its end, and how much it stores."""
    state, calls, stored = SagaState(), 0, 0
    messages = [envelope("shaped", "s", {"shape": shape, "size": size})]
    if shape == "inbox":
        messages += [envelope("memo", "s", {"text": f"{n:3000}"}) for n in range(size)]

    def count(*_):
        nonlocal calls
        calls += 1

    for message in messages:
        sys.setprofile(count)
        decision = decide(Large, "s", state, message, 1)
        sys.setprofile(None)
        stored += len(changes_text(decision.changes)) + len(instance_text(decision.instance))
        for command in decision.commands:
            outcome = "failed" if "refused" in command.operation_id else "succeeded"
            kind = "unhire.confirmed" if command.undoes else f"hire.{outcome}"
            messages.append(envelope(kind, "s", {}, operationid=command.operation_id))
        timers = (
            name for name, arming in decision.deadlines.items() if arming and "timer." in name
        )
        messages += [envelope(name, "s", {}, arming=1) for name in timers]
    assert state.instance.ended
    return calls, stored


@pytest.mark.parametrize(
    ("shape", "size"), [("fan", 40), ("undo", 40), ("refusals", 20), ("timers", 40), ("inbox", 10)]
)
def test_ten_times_the_size_costs_at_most_twelve_times_as_much(shape, size):
    for small, large in zip(cost_of(shape, size), cost_of(shape, 10 * size), strict=True):
        assert large <= 12 * small
