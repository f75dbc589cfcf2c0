"""Reading a queue that several processes share, and keeping its consumer in place."""

import asyncio
import logging
import math
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from nats.js import api
from nats.js.errors import APIError, NotFoundError

from ..errors import SagalabError
from ..host import monotonic
from ..wire.subjects import Channel
from .broker import OUTAGE, REQUEST_TIMEOUT_S, Broker, broker_says, heeding_cancellation
from .nats_client import Incoming
from .pull import RENEW_S, Pull

QUEUE_CONSUMER = "workers"
# How long a message that a dead process had taken waits before another gets it.
ACK_WAIT_S = 3.0
_ACK_PENDING_MAX = 20_000
_ACK_PENDING_REFUSED = 10121
# A broker that syncs spends more on an acknowledgement that empties its queue than on the message.
# Held back for this long, it does not compete with the work that the message has set going.
ACK_DELAY_S = 0.025
_ACKS_HELD_MAX = 32
_IN_PROGRESS = b"+WPI"
_QUEUE_CHECK_S = 10.0

log = logging.getLogger("sagalab.pull")


class WorkQueue:
    """A stream whose messages each go to one of its readers, until one acknowledges it."""

    def __init__(self, broker: Broker, channel: Channel, pull: Pull) -> None:
        self.buffer = pull.buffer
        self._broker = broker
        self._channel = channel
        self._pull = pull
        self._checked_at = self._asked_at = -math.inf
        self._reconnects = broker.reconnects
        self._set_up_problem: str | None = None
        self._ack_wait_s = ACK_WAIT_S
        self._taken: list[Incoming] = []
        self._held_acks: list[str] = []
        self._acks_held_max = 0
        self._ack_timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    @property
    def problem(self) -> str | None:
        return self._broker.client.denials.problem or self._set_up_problem or self._pull.problem

    async def ensure(self) -> None:
        """Create what is missing. A consumer that exists keeps what its operator has set."""
        stream = self._channel.stream
        await self._broker.ensure(self._channel)
        try:
            consumer = await self._broker.js.consumer_info(stream, QUEUE_CONSUMER)
        except NotFoundError:
            consumer = await self._add_consumer()
            self._pull.ask_anew()
        if (consumer.config.max_deliver or 0) > 0:
            raise SagalabError(
                f"consumer {QUEUE_CONSUMER} of stream {stream} has max_deliver set, so it would "
                "abandon messages during an outage; remove that limit"
            )
        self._ack_wait_s = consumer.config.ack_wait or ACK_WAIT_S
        # Under an operator's low limit, held acknowledgements would hold up the next messages.
        pending_max = consumer.config.max_ack_pending or 0
        self._acks_held_max = min(_ACKS_HELD_MAX, pending_max // 100)
        await self._check_may_acknowledge()

    async def _check_may_acknowledge(self) -> None:
        """Otherwise each message would come again for ever. No message has the sequence 0."""
        client = self._broker.client
        subject = f"$JS.ACK.{self._channel.stream}.{QUEUE_CONSUMER}.1.0.0.0.0"
        async with client.denials.interrupting(subject):
            client.send(subject, _IN_PROGRESS)
            with heeding_cancellation():
                await client.flush(int(REQUEST_TIMEOUT_S))

    async def _add_consumer(self) -> api.ConsumerInfo:
        stream, pending_max = self._channel.stream, _ACK_PENDING_MAX
        if not self._broker.settings.create_schema:
            raise SagalabError(
                f"consumer {QUEUE_CONSUMER} of stream {stream} does not exist, "
                "and create_schema is off"
            )
        while True:
            config = api.ConsumerConfig(
                durable_name=QUEUE_CONSUMER, ack_wait=ACK_WAIT_S, max_ack_pending=pending_max
            )
            try:
                return await self._broker.js.add_consumer(stream, config)
            except APIError as error:
                # The refusal names the server's limit, and the next one may name the account's.
                limit = re.search(r"\d+$", error.description or "")
                if error.err_code != _ACK_PENDING_REFUSED or not limit:
                    raise
                if int(limit[0]) >= pending_max:
                    raise
                pending_max = int(limit[0])

    async def ask(self) -> None:
        """Keep messages coming, and create the queue again if the broker has lost it."""
        now = self._asked_at = monotonic()
        is_doubtful = self._pull.failing_since or self._set_up_problem
        every_s = self._broker.settings.poll_interval if is_doubtful else _QUEUE_CHECK_S
        is_due = now >= self._checked_at + every_s or self._reconnects != self._broker.reconnects
        if is_due and self._broker.client.is_connected:
            await self._check()
        await self._pull.ask(self._channel.stream, QUEUE_CONSUMER)

    async def _check(self) -> None:
        problem, reconnects = None, self._broker.reconnects
        try:
            await self.ensure()
        except SagalabError as error:
            problem = str(error)
        except OUTAGE as error:
            if not isinstance(error, APIError) or error.code == 503:
                return  # If the outage lasts, the pull reports it.
            problem = f"cannot set up stream {self._channel.stream}: {broker_says(error)}"
        finally:
            self._checked_at = monotonic()
        if problem and problem != self._set_up_problem:
            log.warning("%s", problem)
        self._set_up_problem, self._reconnects = problem, reconnects

    def take(self, count: int) -> list[Incoming]:
        """Take buffered messages.

        This reader keeps them until it answers them or calls `take` again.
        """
        self._taken = [self.buffer.popleft() for _ in range(min(count, len(self.buffer)))]
        if self._taken:
            self._checked_at = monotonic()  # A queue that delivers needs no check.
        return list(self._taken)

    async def keep_alive(self) -> None:
        """Tell the broker that the messages held here are in progress, or it sends them again.

        They are left to other readers once this one has stopped asking, or has spent
        `dispatch_timeout` on one batch.
        """
        held_before: set[str] = set()
        while True:
            await asyncio.sleep(min(self._ack_wait_s, ACK_WAIT_S) / 4)
            self._taken = [message for message in self._taken if not message.is_answered]
            patience_s = self._broker.settings.dispatch_timeout if self._taken else RENEW_S
            held = [*self._taken, *self.buffer]
            if monotonic() - self._asked_at < patience_s and self._broker.client.is_connected:
                for message in held:
                    # Most messages are answered within one round, and need no notice.
                    if message.reply in held_before and not message.is_answered:
                        self._broker.client.send(message.reply, _IN_PROGRESS)
            held_before = {message.reply for message in held}

    async def undelivered(self) -> int:
        info = await self._broker.js.consumer_info(self._channel.stream, QUEUE_CONSUMER)
        return info.num_pending or 0

    async def unacknowledged(self) -> int:
        info = await self._broker.js.consumer_info(self._channel.stream, QUEUE_CONSUMER)
        return info.num_ack_pending or 0

    async def answer(self, messages: list[Incoming], verb: bytes = b"") -> None:
        """Acknowledge, or send `verb` instead. A lost answer only causes a redelivery."""
        for message in messages:
            # The flag is kept on the message, since it may come from another queue.
            message.is_answered = True
            self._broker.client.send(message.reply, verb)

    def acknowledge_soon(self, messages: list[Incoming]) -> None:
        for message in messages:
            message.is_answered = True
            self._held_acks.append(message.reply)
        if self._is_closed or len(self._held_acks) > self._acks_held_max:
            self._send_held_acks()
        elif self._held_acks and not self._ack_timer:
            loop = asyncio.get_running_loop()
            self._ack_timer = loop.call_later(ACK_DELAY_S, self._send_held_acks)

    def close(self) -> None:
        self._is_closed = True
        self._send_held_acks()

    def _send_held_acks(self) -> None:
        if self._ack_timer:
            self._ack_timer.cancel()
        for subject in self._held_acks:
            self._broker.client.send(subject)
        self._held_acks, self._ack_timer = [], None


@asynccontextmanager
async def work_queue(
    broker: Broker, channel: Channel, on_arrival: Callable[[], object]
) -> AsyncIterator[WorkQueue]:
    pull = Pull(broker, 2 * broker.settings.batch_size, on_arrival)
    await pull.open()
    queue = WorkQueue(broker, channel, pull)
    keeping_alive = asyncio.create_task(queue.keep_alive())
    try:
        yield queue
    finally:
        keeping_alive.cancel()
        queue.close()
        await pull.close()
