import asyncio

import pytest

from sagalab.coordinator import Flow, Workflow
from sagalab.lab.simulation import simulate
from sagalab.lab.simulation.errors import SimulationError
from sagalab.services.payment import payment
from sagalab.shared import Message
from sagalab.shared.contracts.purchase import CHARGE, Charge


class Signed(Message):
    months: int = 12


class Tenancy(Workflow, type="tenancy", version=1):
    request: Signed
    operations = (CHARGE,)

    async def run(self, flow: Flow) -> None:
        for month in range(self.request.months):
            await flow.sleep(f"month-{month}", "30d")
            await flow.step(f"rent-{month}", CHARGE, Charge(amount_cents=900))


@pytest.mark.parametrize("count", [1, 100])
def test_a_year_of_rent(count):
    async def story(lab):
        ids = [f"t-{number}" for number in range(count)]
        await asyncio.gather(*(lab.client.start(Tenancy, Signed(), id=id) for id in ids))
        await lab.advance("359d")
        before = await lab.client.get(Tenancy, "t-0")
        await lab.crash("coordinator-1")
        await lab.advance("6d")
        return before, await lab.client.get(Tenancy, "t-0"), await lab.audit()

    before, after, audit = simulate([Tenancy, payment], story, seed=1)
    assert (before.status, after.status) == ("pending", "completed")
    assert (audit["verdict"], audit["ledgers"]["charges"]) == ("pass", 12 * count)


def test_a_story_that_waits_for_a_month_without_advancing_is_told_so():
    async def story(lab):
        await lab.client.start(Tenancy, Signed(), id="t-1")
        await lab.client.result(Tenancy, "t-1")

    with pytest.raises(SimulationError, match=r"story \(test_stories.py:\d+\) > result "):
        simulate([Tenancy, payment], story)
