import asyncio
from datetime import timedelta

from apps.memberships import app

from sagalab.coordinator.cluster.holder import Holder
from sagalab.coordinator.cluster.lease import LeaseLost
from sagalab.lab.simulation import simulate


def test_a_node_stops_although_it_loses_its_lease_at_that_moment(monkeypatch):
    run, losses = Holder.run, [LeaseLost()]

    async def losing_it_once(self):
        try:
            await run(self)
        except asyncio.CancelledError:
            if losses:
                raise losses.pop() from None
            raise

    async def story(lab):
        began = lab.now
        await lab.restart("coordinator")
        return lab.now - began

    monkeypatch.setattr(Holder, "run", losing_it_once)
    assert simulate(app, story) < timedelta(seconds=5) and not losses
