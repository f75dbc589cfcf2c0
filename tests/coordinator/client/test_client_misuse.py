"""A client that is used from another event loop, or after it is closed, refuses at once."""

import asyncio

import pytest
from harness import PATIENCE_S, until

from sagalab.coordinator import Cancel, Client
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.contracts.transfer import TransferRequested


def calls_of(client):
    checkpoints = client.checkpoints(Purchase)
    return [
        lambda: client.wait(Purchase, "p-1"),
        lambda: client.start(Purchase, PurchaseRequested(), timeout_s=None),
        lambda: client.start(Transfer, TransferRequested(transfer_id="t-1")),
        lambda: client.run(Purchase, PurchaseRequested()),
        lambda: client.send(Purchase, "p-1", Cancel(), message_id="m"),
        lambda: client.cancel(Purchase, "p-1"),
        lambda: client.get(Purchase, "p-1", timeout_s=None),
        lambda: client.result(Purchase, "p-1"),
        lambda: client.preview(Purchase, [("p-1", Cancel())]),
        lambda: checkpoints.show(),
        lambda: checkpoints.repartition(2, reason=""),
    ]


async def each_is_refused(calls, words):
    for call in calls:
        with pytest.raises(SagalabError, match=words):
            await asyncio.wait_for(call(), PATIENCE_S)


async def test_each_call_from_another_event_loop_is_refused_and_sends_nothing(nats):
    async with Client.connect(await nats()) as client:
        sent = await client.broker.client.subscribe("sagalab.>")
        await asyncio.to_thread(
            asyncio.run, each_is_refused(calls_of(client), "another event loop")
        )
        await client.broker.client.flush()
        assert sent.pending_msgs == 0


async def test_closing_ends_the_calls_under_way_and_refuses_later_ones(nats):
    async with Client.connect(await nats()) as client:
        calls, checkpoints = calls_of(client), client.checkpoints(Transfer)
        silent = await client.broker.client.subscribe(client.broker.names.ask_saga("transfer"))
        under_way = [checkpoints.trim(reason=""), *(calls[n]() for n in (0, 1, 3, 6, 7))]
        ending = asyncio.gather(*under_way, return_exceptions=True)
        await until(lambda: silent.pending_msgs)
    for error in await asyncio.wait_for(ending, PATIENCE_S):
        assert isinstance(error, SagalabError), error
    await each_is_refused(calls, "closed$")
