"""Runs on release 0.1.0. It leaves sagas in each state, then makes purchases until told to stop."""

import asyncio
import itertools
from pathlib import Path

from sagalab.coordinator import Client
from sagalab.coordinator.sagas import Purchase
from sagalab.shared.contracts.purchase import PurchaseRequested


async def main():
    async with Client.connect() as client:
        assert await client.run(Purchase, PurchaseRequested(), id="trimmed") == "completed"
        for saga_id in ("held-open", "held-escalated"):
            await client.start(Purchase, PurchaseRequested(), id=saga_id, timeout_s=None)
        await client.cancel(Purchase, "held-escalated")
        assert (await client.checkpoints(Purchase).trim(reason="before the upgrade"))["removed"]
        numbers = itertools.count(1)

        async def buy():
            while not Path("stop").exists():
                saga_id = f"load-{next(numbers)}"
                print(
                    saga_id, await client.run(Purchase, PurchaseRequested(), id=saga_id), flush=True
                )
                await asyncio.sleep(0.1)

        await asyncio.gather(buy(), buy(), buy())


asyncio.run(main())
