"""What needs both real durations and races between processes, under the default settings."""

import asyncio

import pytest
from claims import Bill, Billed, Ruling, treasury

from sagalab.coordinator import Key
from sagalab.coordinator.sagas import Purchase, WorkflowPurchase
from sagalab.lab.simulation import simulate
from sagalab.shared.contracts.purchase import PurchaseRequested

LOSSES = [
    # Not `key.message`: like any message that is sent to a saga, nobody sends it again.
    *({"do": "drop", "on": on, "probability": 0.3} for on in ("key.claim", "key.s*", "key.rel*")),
    {"do": "drop", "on": "timer.*", "probability": 0.3},
    {"do": "crash", "process": "coordinator", "point": "after-commit", "on": "timer.*", "times": 2},
]


@pytest.mark.parametrize(("seed", "faults"), [(0, []), (1, LOSSES)])
def test_a_message_by_key_wins_if_it_came_before_the_timer(seed, faults):
    ids = [f"b-{number}" for number in range(8)]

    async def story(lab):
        for one in ids:
            await lab.client.start(Bill, Billed(account=one), id=one)
        await lab.advance("59m")

        await lab.crash("coordinator", stays_down=True)
        for one in ids[2:]:
            await lab.client.send(Bill, Key(account=one), Ruling(), timeout_s=1)
        await lab.advance("2m")
        await lab.restart("coordinator")
        await lab.advance("3h")
        return [(await lab.client.get(Bill, one)).status for one in ids], await lab.audit()

    settings = {"partitions": {"bill": 2}}
    ends, audit = simulate([Bill, treasury], story, seed=seed, faults=faults, settings=settings)
    assert (ends, audit["verdict"]) == (["cancelled"] * 2 + ["completed"] * 6, "pass")


@pytest.mark.parametrize(
    ("saga", "process"), [(Purchase, "coordinator"), (WorkflowPurchase, "payment")]
)
def test_a_crash_amid_a_burst_of_healthy_orders_cancels_none(saga, process):
    async def story(lab):
        orders = asyncio.gather(
            *(lab.client.run(saga, PurchaseRequested(), id=f"p-{n}") for n in range(200))
        )
        await asyncio.sleep(0.15)
        assert not orders.done()
        await lab.crash(process)
        return await orders, await lab.audit()

    provider = {"do": "slow", "on": "charge", "by": "10ms", "jitter": "300ms"}
    ends, audit = simulate([saga], story, seed=1, faults=[provider])
    assert set(ends) == {"completed"}
    assert (audit["verdict"], audit["ledgers"]["charges"]) == ("pass", 200)
