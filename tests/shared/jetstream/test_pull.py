"""Taking messages from brokers with limits, and from consumers that an operator has changed."""

import asyncio
import dataclasses
import json
import logging
import time
from contextlib import AsyncExitStack

import pytest
from harness import until
from nats.js import api

from sagalab.shared import SagalabError
from sagalab.shared.alarm import Alarm
from sagalab.shared.jetstream.broker import connect
from sagalab.shared.jetstream.pull import Delivery, Pull
from sagalab.shared.jetstream.work_queue import work_queue


class Queue:
    """A participant's command queue, with the test as its operator and its reader."""

    def __init__(self, broker, queue):
        self.broker, self.queue = broker, queue
        self.channel = broker.names.commands("shop")

    async def fill(self, count, size=10):
        for _ in range(count):
            await self.broker.js.publish(self.channel.subject, b"x" * size)

    async def set_consumer(self, **config):
        await self.broker.ensure(self.channel)
        config = {"durable_name": "workers", "ack_policy": "explicit", **config}
        request = json.dumps({"stream_name": self.channel.stream, "config": config}).encode()
        subject = f"$JS.API.CONSUMER.CREATE.{self.channel.stream}.workers"
        assert b'"error"' not in (await self.broker.client.request(subject, request, 10)).data

    async def consumer(self):
        return await self.broker.js.consumer_info(self.channel.stream, "workers")

    async def until(self, condition):
        """Go on asking, as a reader does."""

        async def holds():
            await self.queue.ask()
            return condition()

        return await until(holds)

    async def drain(self, count):
        """The sequences of the next `count` messages, which are acknowledged."""
        sequences = []
        while len(sequences) < count:
            taken = await self.until(lambda: self.queue.take(count))
            sequences += [Delivery.of(message).sequence for message in taken]
            await self.queue.answer(taken)
        return sequences


@pytest.fixture
async def open_queue():
    async with AsyncExitStack() as stack:

        async def open_one(settings):
            broker = await stack.enter_async_context(connect(settings))
            reading = work_queue(broker, broker.names.commands("shop"), lambda: None)
            return Queue(broker, await stack.enter_async_context(reading))

        yield open_one


@pytest.mark.broker
async def test_messages_that_wait_for_a_slow_handler_are_delivered_once(nats, open_queue):
    shop = await open_queue(await nats(batch_size=4))
    await shop.queue.ensure()
    await shop.fill(6)
    await shop.until(lambda: len(shop.queue.buffer) == 6)
    taken = shop.queue.take(4)
    await shop.queue.ask()
    await asyncio.sleep(4)  # The handler, which takes longer than the broker waits for an answer.
    await shop.queue.answer(taken)
    assert (await shop.drain(2))[:2] == [5, 6]
    assert (await shop.consumer()).delivered.consumer_seq == 6


@pytest.mark.parametrize("fate", ["hung", "dropped"])
async def test_a_batch_that_is_never_answered_goes_to_another_reader(nats, open_queue, fate):
    settings = await nats(dispatch_timeout="1s" if fate == "hung" else "1h")
    first, second = await open_queue(settings), await open_queue(settings)
    await first.set_consumer(ack_wait=500_000_000)
    await first.fill(1)
    await first.until(lambda: first.queue.take(1))
    if fate == "dropped":
        assert not first.queue.take(1)
    assert await second.drain(1) == [1]


@pytest.mark.broker
async def test_a_backlog_of_large_messages_arrives_in_order_on_one_connection(nats):
    """The backlog is more than the server will hold for one client."""
    async with connect(await nats(server={"max_pending": 12_000_000})) as broker:
        log, alarm, sequences = broker.names.log("big"), Alarm(), []
        await broker.ensure(log)
        for _ in range(150):
            await broker.js.publish(log.subject, b"x" * 240_000)
        config = api.ConsumerConfig(ack_policy=api.AckPolicy.NONE, inactive_threshold=600)
        consumer = await broker.js.add_consumer(log.stream, config)
        pull = Pull(broker, 512, alarm.ring)
        await pull.open()
        await pull.ask(log.stream, consumer.name)
        await asyncio.sleep(0)  # The request leaves,
        time.sleep(1)  # and the process is too busy to read.

        async def has_all():
            await pull.ask(log.stream, consumer.name)
            sequences.extend(Delivery.of(message).sequence for message in pull.buffer)
            pull.buffer.clear()
            return len(sequences) >= 150 or broker.reconnects or broker.closed.is_set()

        await until(has_all)
        assert (sequences, broker.reconnects) == (list(range(1, 151)), 0)


@pytest.mark.broker
async def test_requests_keep_to_the_limits_of_the_server_and_of_the_consumer(nats, open_queue):
    shop = await open_queue(await nats(server={"jetstream": {"limits": {"max_request_batch": 8}}}))
    await shop.set_consumer(max_expires=1_500_000_000, max_bytes=5000, ack_wait=60 * 10**9)
    before = (await shop.consumer()).config
    await shop.queue.ensure()
    await shop.fill(20)
    await shop.fill(1, size=6000)
    await shop.fill(1)
    assert await shop.drain(22) == list(range(1, 23))
    assert shop.queue.problem is None
    assert dataclasses.asdict((await shop.consumer()).config) == dataclasses.asdict(before)


@pytest.mark.broker
async def test_a_refusal_is_named_until_deliveries_work_again(nats, open_queue, caplog):
    shop = await open_queue(await nats())
    await shop.set_consumer(max_waiting=1)
    rival = await shop.broker.client.subscribe("rival")
    subject = f"$JS.API.CONSUMER.MSG.NEXT.{shop.channel.stream}.workers"
    await shop.broker.client.publish(subject, b'{"batch":1}', reply="rival")

    problem = await shop.until(lambda: shop.queue.problem)
    assert "Exceeded MaxWaiting" in problem and "raise its max_waiting" in problem

    await shop.fill(2)
    await (await rival.next_msg(60)).ack()
    assert await shop.drain(1) == [2]
    assert shop.queue.problem is None
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 1


async def test_pulls_that_the_user_may_not_send_are_named(nats, open_queue):
    denied = {"publish": {"deny": ["$JS.API.CONSUMER.MSG.NEXT.>"]}}
    users = [{"user": "u", "password": "p", "permissions": denied}]
    settings = await nats(server={"authorization": {"users": users}})
    settings.nats_url = settings.nats_url.replace("//", "//u:p@")
    shop = await open_queue(settings)
    problem = await shop.until(lambda: shop.queue.problem)
    assert "may not publish to $JS.API.CONSUMER.MSG.NEXT.>" in problem


@pytest.mark.broker
async def test_with_create_schema_off_a_missing_consumer_is_named_and_not_made(
    nats, open_queue, caplog
):
    shop = await open_queue(await nats(create_schema=False, poll_interval="100ms"))
    await shop.broker.js.add_stream(name=shop.channel.stream, subjects=[shop.channel.subject])
    with pytest.raises(SagalabError, match=r"consumer workers .* create_schema is off"):
        await shop.queue.ensure()
    assert "create_schema is off" in await shop.until(lambda: shop.queue.problem)
    assert not await shop.broker.js.consumers_info(shop.channel.stream)

    await shop.set_consumer()
    await shop.fill(1)
    assert await shop.drain(1) == [1]
    await shop.until(lambda: shop.queue.problem is None)
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) <= 2


async def test_a_consumer_that_would_abandon_messages_is_refused(nats, open_queue):
    shop = await open_queue(await nats())
    await shop.set_consumer(max_deliver=5)
    with pytest.raises(SagalabError, match="max_deliver"):
        await shop.queue.ensure()


@pytest.mark.broker
async def test_a_reader_is_woken_when_its_request_ends_without_a_word(nats, monkeypatch):
    """nats-server 2.9 sends no status for a request that expires just as a message arrives."""
    monkeypatch.setattr(Pull, "_on_request_end", lambda pull, headers: unsaid.append(headers))
    unsaid, woken = [], asyncio.Event()
    async with (
        connect(await nats()) as broker,
        work_queue(broker, broker.names.commands("shop"), woken.set) as queue,
    ):
        await queue.ask()
        woken.clear()
        await until(lambda: unsaid)
        await Queue(broker, queue).fill(1)

        async def has_message():
            if woken.is_set():
                woken.clear()
                await queue.ask()
            return queue.buffer

        await until(has_message)
        assert (len(queue.buffer), queue.problem) == (1, None)


async def test_a_distant_broker_is_not_said_to_be_silent(nats, open_queue, monkeypatch):
    """The end of each request arrives only after the reader has given it up and asked again."""
    take, ends = Pull._take, []

    def take_late(pull, message):
        ends.append(message)
        asyncio.get_running_loop().call_later(0.5, take, pull, message)

    monkeypatch.setattr(Pull, "_take", take_late)
    shop = await open_queue(await nats())
    await shop.until(lambda: len(ends) == 3 or shop.queue.problem)
    assert shop.queue.problem is None


@pytest.mark.parametrize(("pending_max", "is_held"), [(20_000, True), (1, False)])
async def test_an_acknowledgement_is_held_back_only_where_that_holds_up_nothing(
    nats, open_queue, monkeypatch, pending_max, is_held
):
    monkeypatch.setattr("sagalab.shared.jetstream.work_queue.ACK_DELAY_S", 3600)
    shop = await open_queue(await nats())
    await shop.set_consumer(max_ack_pending=pending_max)
    await shop.queue.ensure()
    await shop.fill(2)
    for _ in range(2):
        shop.queue.acknowledge_soon(await shop.until(lambda: shop.queue.take(1)))
    if is_held:
        assert await shop.queue.unacknowledged() == 2
        shop.queue.close()

    async def all_are_acknowledged():
        return not await shop.queue.unacknowledged()

    await until(all_are_acknowledged)
