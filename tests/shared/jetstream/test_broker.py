import asyncio
import signal
from contextlib import suppress

import psutil
import pytest
import uvloop
from harness import until
from nats.errors import NoRespondersError

from sagalab.shared.jetstream import nats_client
from sagalab.shared.jetstream.broker import OUTAGE, connect
from sagalab.shared.jetstream.nats_client import NatsClient


async def test_a_cancellation_that_comes_together_with_the_answer_is_not_lost(nats):
    async with connect(await nats()) as broker:

        async def answer_and_cancel(question):
            (answered,) = broker.client._requests.values()
            answered.set_result(question)
            asking.cancel()

        await broker.client.subscribe("question", cb=answer_and_cancel)
        asking = asyncio.create_task(broker.client.request("question", timeout=60))
        with pytest.raises(asyncio.CancelledError):
            await asking


async def test_a_frozen_node_is_left_even_with_data_waiting_to_be_sent_to_it(nats):
    settings = await nats(3)
    async with connect(settings) as broker:
        port = broker.client.connected_url.port
        (node,) = [
            child
            for child in psutil.Process().children(recursive=True)
            if any(c.status == "LISTEN" and c.laddr.port == port for c in child.net_connections())
        ]
        node.send_signal(signal.SIGSTOP)
        try:
            # More than the sockets hold. The calls block until the node has been left.
            sending = [broker.client.publish("nobody", b"x" * 1_000_000) for _ in range(30)]
            sent = asyncio.gather(*sending, return_exceptions=True)
            await until(lambda: broker.reconnects)
            assert broker.client.connected_url.port != port
            await until(lambda: sent.done())
        finally:
            node.send_signal(signal.SIGCONT)


async def test_under_uvloop_a_write_to_a_lost_connection_is_an_outage(nats):
    """uvicorn picks uvloop wherever it is installed, and an application's client runs on that."""
    settings = await nats()

    async def lose_the_connection():
        async with connect(settings) as broker:
            broker.client._transport._io_writer.transport.abort()
            with suppress(*OUTAGE):
                await broker.client.flush(1)
            await until(lambda: broker.reconnects)
            await broker.client.flush()
            broker.client._transport._io_writer.transport.abort()
            broker.client.send("unsent", b"at the close")
        return broker.client.is_closed

    assert await asyncio.to_thread(uvloop.run, lose_the_connection())


@pytest.mark.broker
async def test_a_drain_that_a_reconnection_cuts_short_leaves_no_subscription(nats, monkeypatch):
    """The server would give it its share of a queue group's questions, which nobody answers."""
    monkeypatch.setattr(nats_client, "_DRAIN_S_MAX", 60)
    async with connect(await nats()) as broker:
        client = broker.client
        subscription = await client.subscribe("asked", "answerers")
        await client.flush()
        client._transport._io_writer.transport.pause_reading()
        draining = asyncio.create_task(client.drain_and_unsubscribe(subscription))
        await until(lambda: client._pongs and not client._pending)
        client._transport._io_writer.transport.abort()
        await until(lambda: broker.reconnects)
        await client.flush()
        draining.cancel()
        await asyncio.wait([draining])
        with pytest.raises(NoRespondersError):
            await client.request("asked", timeout=5)


@pytest.mark.broker
async def test_a_subscription_that_begins_and_ends_in_an_outage_is_not_left_behind(nats):
    async with connect(await nats()) as broker:
        client = broker.client
        await client.force_reconnect()
        assert client.is_reconnecting
        await (await client.subscribe("asked")).unsubscribe()
        await until(lambda: broker.reconnects)
        with pytest.raises(NoRespondersError):
            await client.request("asked", timeout=5)


async def test_a_cancellation_that_connecting_swallows_still_ends_the_task(nats, monkeypatch):
    """As when SIGTERM comes together with the broker's greeting."""
    settings, real_connect = await nats(), NatsClient.connect

    async def swallowing(client, *arguments, **options):
        await real_connect(client, *arguments, **options)
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1)

    async def serve():
        async with connect(settings):
            pass

    monkeypatch.setattr(NatsClient, "connect", swallowing)
    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(serve())
