"""A large workflow stays in memory and stores patches. It must decide just as a small one does."""

import json
from dataclasses import replace
from random import Random

import pytest
from apps.workflows import Festival, FestivalPlanned, Inventory, Stocktaking

from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.state_patches import whole
from sagalab.coordinator.processing.offline import envelope
from sagalab.coordinator.workflows import state

ANSWERS = {"succeeded": 12, "failed": 1}


def events_after(instance, asked, dice):
    """Any reply to anything that was sent, any armed deadline, or an operator's word."""
    command, roll = dice.choice(asked), dice.random()
    if roll < 0.04 and instance.deadlines:
        name = dice.choice(sorted(instance.deadlines))
        return envelope(name, "s", {}, arming=instance.armings[name])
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
def test_in_memory_and_from_the_top_come_to_the_same(seed, monkeypatch):
    dice = Random(seed)
    things = [f"thing-{n}" for n in range(dice.randint(1, 7))]
    request = FestivalPlanned(things=things, performers=["ada", "bo"])
    message, small, large, asked = envelope("festival.planned", "s", dict(request)), None, None, []
    for _ in range(40):
        monkeypatch.setattr(state, "SMALL_CALLS_MAX", 10**6)
        expected = decide(Festival, "s", small, message, 1)
        monkeypatch.setattr(state, "SMALL_CALLS_MAX", 0)
        if large and dice.random() < 0.2:
            large = replace(large, in_memory=None)  # As after a restart.
        found = decide(Festival, "s", large, message, 1)
        small, large = expected.instance, found.instance

        assert found._replace(instance=None) == expected._replace(instance=None)
        assert replace(large, state=None) == replace(small, state=None)
        assert Festival.restore("s", large.state, 1) == Festival.restore("s", small.state, 1)
        assert small.failure is None
        asked += [command for command in expected.commands if "release" not in command.type]
        message = events_after(small, asked, dice)


@pytest.mark.parametrize("in_parallel", [False, True])
def test_the_function_runs_once_and_a_record_stores_little(in_parallel, monkeypatch):
    runs, run = [], Stocktaking.run
    monkeypatch.setattr(Stocktaking, "run", lambda *both: runs.append(1) or run(*both))
    start = envelope("inventory", "s", dict(Inventory(count=400, in_parallel=in_parallel)))
    decision = decide(Stocktaking, "s", None, start, 1)
    asked, stored = list(decision.commands), len(decision.instance.state)
    for command in asked:
        before = decision.instance
        answer = envelope("hire.succeeded", "s", {}, operationid=command.operation_id)
        decision = decide(Stocktaking, "s", before, answer, 1)
        asked += decision.commands
        stored += len(decision.instance.state.removeprefix(before.state))
        assert len(decision.instance.standing.waiting_for) <= 21
    assert json.loads(whole(decision.instance.state))["returned"] == {"value": 400}
    assert len(runs) <= state.SMALL_CALLS_MAX + 1
    assert stored < 400 * 1000
