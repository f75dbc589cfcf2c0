"""The registry's bucket is deleted while two saga types take the bank's events."""

import asyncio

import pytest
from harness import until

from sagalab.coordinator import Client, run_coordinator
from sagalab.coordinator.sagas import Transfer
from sagalab.coordinator.storage import queries
from sagalab.lab.reading.view import open_view
from sagalab.lab.status.status import process_status
from sagalab.shared import Settings
from sagalab.shared.contracts.transfer import TransferRequested


async def transfer(client, number):
    return await client.run(Transfer, TransferRequested(transfer_id=f"t-{number}"))


async def statements(lab):
    return (await lab.view.sagas(queries.sagas(), "statement"))["total"]


@pytest.mark.broker
async def test_it_is_rebuilt_and_publishers_wait_for_a_subscriber_that_is_down(lab):
    lab = await lab(app="parcels:banking", timing={"timeout": "1m"})
    broker, settings = lab.broker, lab.running.settings
    await broker.js.delete_key_value(broker.names.registry)
    async with Client.connect(settings) as client:
        assert await asyncio.gather(*(transfer(client, n) for n in range(5))) == ["completed"] * 5
    assert (await lab.settle())["verdict"] == "pass"
    assert await statements(lab) == 5

    # Now only transfer has a coordinator.
    await lab.stop("coordinator-1")
    await broker.js.delete_key_value(broker.names.registry)
    outside = Settings(nats_url=settings.nats_url, nats_token=settings.nats_token)
    async with open_view(outside) as view:
        assert (view.saga_types, view.participants) == (["statement", "transfer"], ["bank"])
    only_transfer = asyncio.create_task(run_coordinator([Transfer], settings))
    sixth = asyncio.create_task(transfer(lab.client, 5))

    async def waits_for_statement():
        problem = (await process_status(broker, "bank"))["problem"] or ""
        return "which events go to statement; start or restart a coordinator" in problem

    await until(waits_for_statement)
    assert await waits_for_statement() and not sixth.done()

    only_transfer.cancel()
    await asyncio.wait([only_transfer])
    await lab.start("coordinator-1")
    assert await sixth == "completed"
    assert (await lab.settle())["verdict"] == "pass"
    assert await statements(lab) == 6
    assert (await process_status(broker, "bank"))["problem"] is None
