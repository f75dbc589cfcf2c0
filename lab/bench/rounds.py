"""A late round of a workflow against an early one. They should cost the same."""

import time
from collections import Counter
from collections.abc import Callable

from ...coordinator import Flow, Workflow
from ...coordinator.core.decide import open_engine
from ...coordinator.storage import history
from ...shared import Message, Question, SagalabError
from ...shared.database import reading
from ...shared.partitions import PARTITIONS_MAX
from ...shared.values import Json
from ..scenarios.idle import wait_until_idle
from ..scenarios.launch import RunningLab, wait_ready
from .shapes import TICK, Tick, clerk
from .usage import cpu_s, stored_bytes

EARLY = 10
# The two take turns, so that other work on the machine weighs on both alike.
_TURNS_MAX, _ROUNDS_A_TURN = 30, 10
_LOADS_A_TURN = 20


class Subscribed(Message, type="subscription.begun"):
    # It goes through the rounds before this one without being asked.
    waits_from: int


class Renew(Question[int], type="subscription.renew"):
    pass


class Subscription(Workflow, type="subscription"):
    request: Subscribed
    operations = (TICK,)
    receives = (Renew,)

    async def run(self, flow: Flow) -> None:
        await flow.step("bill", TICK, Tick())
        await flow.commit("billed")
        if flow.round >= self.request.waits_from:
            flow.reply(await flow.receive("renewal", Renew), flow.round)
        await flow.continue_as_new(self.request)


app = [Subscription, clerk]


async def rounds(lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]) -> Json:
    """`sagas` is the number of the late round. Each turn of the early one has a new saga."""
    turns, coordinator = min(_TURNS_MAX, 1 + sagas // 100), lab.spec.coordinators[0]
    say(f"living through {sagas:,} rounds")
    first_rounds = {f"early-{turn}": EARLY for turn in range(turns + 1)} | {"late": sagas}
    for saga_id, first in first_rounds.items():
        await lab.client.start(Subscription, Subscribed(waits_from=first), id=saga_id)
        await lab.client.ask(Subscription, saga_id, Renew(), timeout_s=None)
    # The new coordinator has none of them in memory.
    await lab.supervisor.stop([coordinator])
    await lab.supervisor.start(lab.supervisor.children[coordinator])
    await wait_ready(lab.spec, lab.client.broker)
    await _turn(lab, f"early-{turns}", EARLY + 1)

    say("measuring")
    early, late = Counter[str](), Counter[str]()
    for turn in range(turns):
        early.update(await _turn(lab, f"early-{turn}", EARLY + 1))
        late.update(await _turn(lab, "late", sagas + 1 + turn * _ROUNDS_A_TURN))
    return {
        name: {
            "early": round(early[name] / turns, 2),
            "late": round(late[name] / turns, 2),
            "times": round(late[name] / early[name], 2) if early[name] else None,
        }
        for name in early
    }


async def _turn(lab: RunningLab, saga_id: str, first: int) -> dict[str, float]:
    coordinator, client = lab.spec.coordinators[0], lab.client
    cpu_before, bytes_before = cpu_s(lab)[coordinator], stored_bytes(lab, "subscription")
    began = time.perf_counter()
    for number in range(first, first + _ROUNDS_A_TURN):
        renewal = client.ask(Subscription, saga_id, Renew(), message_id=f"renewal-{number}")
        if (answer := await renewal) != number:
            raise SagalabError(f"round {answer} has answered for {number}, so the figures are void")
    used_s, used_cpu_s = time.perf_counter() - began, cpu_s(lab)[coordinator] - cpu_before
    # The last answer comes before the next round's bill, and the state is larger after that.
    await wait_until_idle(lab.view, settled=False)
    return {
        "ms_a_round": 1000 * used_s / _ROUNDS_A_TURN,
        "cpu_ms_a_round": 1000 * used_cpu_s / _ROUNDS_A_TURN,
        "bytes_a_round": (stored_bytes(lab, "subscription") - bytes_before) / _ROUNDS_A_TURN,
        **_after_eviction(lab, saga_id),
    }


def _after_eviction(lab: RunningLab, saga_id: str) -> dict[str, float]:
    """What a coordinator has to read and rebuild for a saga that has left its cache."""
    copies = (lab.directory.stores("subscription", number) for number in range(PARTITIONS_MAX))
    for store in (store for stores in copies for store in stores):
        with reading(store) as db:
            if history.state_of(db, saga_id).has_started:
                began = time.process_time()
                for _ in range(_LOADS_A_TURN):
                    state = history.state_of(db, saga_id)
                    open_engine(Subscription, saga_id, state).close()
                used_us = 1e6 * (time.process_time() - began) / _LOADS_A_TURN
                return {"loaded_bytes": state.length, "cpu_us_a_load": used_us}
    raise SagalabError(f"no store has {saga_id}, so the figures are void")
