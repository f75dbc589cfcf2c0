"""Taking messages from a consumer as they arrive.

`fetch` in nats-py can sit on a part of a batch and costs two tasks a message, so this keeps
a pull request standing and lets the server deliver into a buffer.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from .broker import OUTAGE, Broker
from .names import Channel

RENEW_S = 4.0
_REFUSED_RETRY_S = 0.5
QUEUE_CONSUMER = "workers"
# How long a message that a dead process had taken waits before another gets it.
ACK_WAIT_S = 3.0
_QUEUE_CHECK_S = 10.0


class Delivery(NamedTuple):
    """What JetStream says about a message in its reply subject."""

    sequence: int
    consumer_sequence: int
    time_us: int
    pending: int

    @classmethod
    def of(cls, message: Msg) -> "Delivery":
        tokens = message.reply.split(".")
        first = 5 if len(tokens) == 9 else 7  # Newer servers may add a domain and an account.
        sequence, consumer_sequence, time_ns, pending = map(int, tokens[first : first + 4])
        return cls(sequence, consumer_sequence, time_ns // 1000, pending)


class Alarm:
    """An event that can be awaited with a limit, and is cleared by the wait."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.ring = self._event.set

    async def wait(self, limit_s: float) -> None:
        if not self._event.is_set():
            timer = asyncio.get_running_loop().call_later(limit_s, self.ring)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self._event.clear()


class Pull:
    """At most a few `window`s of messages, asked for ahead of need."""

    def __init__(self, broker: Broker, window: int, on_arrival: Callable[[], object]) -> None:
        self.buffer: deque[Msg] = deque()
        # Why the broker delivers nothing, with the remedy, for as long as it refuses to.
        self.problem: str | None = None
        self._broker = broker
        self._window = window
        self._on_arrival = on_arrival
        self._inbox = broker.client.new_inbox()
        self._asked = 0
        self._renew_at = 0.0
        self._retry: asyncio.TimerHandle | None = None
        self._close: Callable[[], Awaitable[None]] | None = None

    async def open(self) -> None:
        self._close = (await self._broker.client.subscribe(self._inbox, cb=self._take)).unsubscribe
        self._broker.on_reconnect.add(self.ask_anew)

    async def close(self) -> None:
        self._broker.on_reconnect.discard(self.ask_anew)
        if self._close:
            with suppress(*OUTAGE):
                await self._close()

    async def ask(self, stream: str, consumer: str) -> None:
        """Keep a request standing. Call it after taking messages, and each `RENEW_S`."""
        now = time.monotonic()
        if now >= self._renew_at:
            self._asked, self._renew_at = 0, now + 0.9 * RENEW_S
        wanted = self._window - len(self.buffer) - self._asked
        if 2 * wanted >= self._window and self._broker.client.is_connected:
            self._asked += wanted
            request = b'{"batch":%d,"expires":%d}' % (wanted, 2.5e9 * RENEW_S)
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
            await self._broker.client.publish(subject, request, reply=self._inbox)

    def ask_anew(self) -> None:
        self._renew_at, self._retry = 0.0, None
        self._on_arrival()

    async def _take(self, message: Msg) -> None:
        if message.reply:
            self.buffer.append(message)
            self._asked = max(0, self._asked - 1)
            self._on_arrival()
        elif (message.headers or {}).get("Status") != "408" and not self._retry:
            # Not "your request has expired" but a refusal, such as from a consumer with no leader.
            self._retry = asyncio.get_running_loop().call_later(_REFUSED_RETRY_S, self.ask_anew)


class WorkQueue:
    """A stream whose messages each go to one of its readers, until one acknowledges it."""

    def __init__(self, broker: Broker, channel: Channel, pull: Pull) -> None:
        self.buffer = pull.buffer
        self._broker = broker
        self._channel = channel
        self._pull = pull
        self._check_at = 0.0
        self._reconnects = broker.reconnects

    @property
    def problem(self) -> str | None:
        return self._pull.problem

    async def ensure(self) -> None:
        await self._broker.ensure(self._channel)
        config = api.ConsumerConfig(
            durable_name=QUEUE_CONSUMER, ack_wait=ACK_WAIT_S, max_ack_pending=20_000
        )
        await self._broker.js.add_consumer(self._channel.stream, config)
        self._pull.ask_anew()

    async def ask(self) -> None:
        """Keep messages coming, also from a broker that has lost the queue."""
        now, client = time.monotonic(), self._broker.client
        due = now >= self._check_at or self._reconnects != self._broker.reconnects
        if due and client.is_connected:
            self._check_at = now + _QUEUE_CHECK_S
            with suppress(*OUTAGE):
                try:
                    await self.undelivered()
                except NotFoundError:
                    await self.ensure()
                self._reconnects = self._broker.reconnects
        await self._pull.ask(self._channel.stream, QUEUE_CONSUMER)

    def take(self, count: int) -> list[Msg]:
        taken = [self.buffer.popleft() for _ in range(min(count, len(self.buffer)))]
        if taken:
            self._check_at = time.monotonic() + _QUEUE_CHECK_S
        return taken

    async def undelivered(self) -> int:
        info = await self._broker.js.consumer_info(self._channel.stream, QUEUE_CONSUMER)
        return info.num_pending or 0

    async def unacknowledged(self) -> int:
        info = await self._broker.js.consumer_info(self._channel.stream, QUEUE_CONSUMER)
        return info.num_ack_pending or 0

    async def answer(self, messages: list[Msg], verb: bytes = b"") -> None:
        """Acknowledge, or with `verb` refuse. A lost answer only causes a redelivery."""
        with suppress(*OUTAGE):
            for message in messages:
                await self._broker.client.publish(message.reply, verb)


@asynccontextmanager
async def work_queue(
    broker: Broker, channel: Channel, on_arrival: Callable[[], object]
) -> AsyncIterator[WorkQueue]:
    pull = Pull(broker, 2 * broker.settings.batch_size, on_arrival)
    await pull.open()
    try:
        yield WorkQueue(broker, channel, pull)
    finally:
        await pull.close()
