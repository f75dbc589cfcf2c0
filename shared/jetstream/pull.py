"""Taking messages from a consumer as they arrive.

`fetch` in nats-py can sit on a part of a batch and costs two tasks a message, so this keeps
a pull request open and lets the server deliver into a buffer.
"""

import asyncio
import logging
import math
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError
from pydantic_core import to_json

from ..errors import SagalabError
from ..wire.subjects import Channel
from .broker import OUTAGE, Broker, broker_says

RENEW_S = 4.0
_EXPIRES_S = 3.0
# A pull request counts as lost if the broker has not confirmed its expiry this much later. The time
# is short because nats-server 2.9 says nothing when a request expires just as a message arrives,
# and that message then waits for the next request while its saga's timeout runs.
_CONFIRMATION_S_MAX = 0.2
# A server drops a client for which it has too much waiting to be sent: 64 MiB by default.
_REQUEST_BYTES_MAX = 4 * 1024 * 1024
_REFUSED_RETRY_S = 0.5
# Pulls fail briefly whenever a consumer changes its leader. Only longer failures are reported.
_FAILING_S_MAX = 3.0
_LIMIT = re.compile(r"Exceeded MaxRequest(Batch|MaxBytes|Expires) of (\S+)")
_UNIT_NS = {"ms": 1e6, "s": 1e9}

QUEUE_CONSUMER = "workers"
# How long a message that a dead process had taken waits before another gets it.
ACK_WAIT_S = 3.0
_ACK_PENDING_MAX = 20_000
_ACK_PENDING_REFUSED = 10121
_IN_PROGRESS = b"+WPI"
_QUEUE_CHECK_S = 10.0
# A timer that is earlier than this would wake an idle process for nothing.
_TIMER_EARLY_S_MAX = 0.5

log = logging.getLogger("sagalab.pull")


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
    """An event that one task at a time awaits with a timeout, and that each wait clears.

    Most waits end early, and setting a timer costs as much as the rest of a wait. So a timer that
    is only a little too early is left running, and is set again if it goes off.
    """

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.ring = self._event.set
        self._timer: asyncio.TimerHandle | None = None
        # By the loop's clock: when the present wait times out.
        self._limit: float | None = None

    async def wait(self, limit_s: float) -> None:
        if not self._event.is_set():
            self._limit = limit = asyncio.get_running_loop().time() + limit_s
            if self._timer is None or not 0 <= limit - self._timer.when() < _TIMER_EARLY_S_MAX:
                self._set_timer(limit)
            try:
                await self._event.wait()
            except asyncio.CancelledError:
                self._set_timer(None)
                raise
            finally:
                self._limit = None
        self._event.clear()

    def _set_timer(self, when: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = None if when is None else loop.call_at(when, self._on_timer, when)

    def _on_timer(self, when: float) -> None:
        self._timer = None
        if self._limit is not None and self._limit <= when:
            self.ring()
        else:
            self._set_timer(self._limit)


class Pull:
    """Prefetches up to `window` messages into `buffer`.

    Only one pull request is open at a time, so its `max_bytes` bounds all the data in transit. Each
    request has its own reply subject, so that the late end of an earlier one is not mistaken for
    its end.
    """

    def __init__(self, broker: Broker, window: int, on_arrival: Callable[[], object]) -> None:
        self.buffer: deque[Msg] = deque()
        # Why the broker delivers nothing, with the remedy, for as long as it refuses to.
        self.problem: str | None = None
        # Since when every request has been refused or lost.
        self.failing_since: float | None = None
        self._broker = broker
        self._window = window
        self._on_arrival = on_arrival
        self._inbox = broker.client.new_inbox()
        self._stream = self._consumer = ""
        # What a request may ask for. The broker's refusals lower these.
        self._batch_max = window
        self._bytes_max = _REQUEST_BYTES_MAX
        self._expires_ns = int(_EXPIRES_S * 1e9)
        self._is_next_too_large = False
        # The open request: its number, how many messages it may still bring, and when it counts as
        # lost.
        self._request = 0
        self._awaited = 0
        self._lost_at = 0.0
        self._wake_when_lost: asyncio.TimerHandle | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._close: Callable[[], Awaitable[None]] | None = None

    async def open(self) -> None:
        self._close = await self._broker.client.listen(f"{self._inbox}.*", self._take)
        self._broker.on_reconnect.add(self.ask_anew)

    async def close(self) -> None:
        self._broker.on_reconnect.discard(self.ask_anew)
        for timer in (self._retry, self._wake_when_lost):
            if timer:
                timer.cancel()
        if self._close:
            with suppress(*OUTAGE):
                await self._close()

    async def ask(self, stream: str, consumer: str) -> None:
        """Keep a pull request open. Call it after taking messages, and every `RENEW_S` seconds."""
        self._stream, self._consumer = stream, consumer
        self._ask()

    def _ask(self) -> None:
        now, client = time.monotonic(), self._broker.client
        if self._retry or not client.is_connected or (self._awaited and now < self._lost_at):
            return
        if self._awaited and not self.buffer:
            self._fail("it does not answer", "check its health and this user's permissions")
        self._awaited, room = 0, self._window - len(self.buffer)
        if 2 * room < self._window:
            return
        request = {"batch": 1, "expires": self._expires_ns}
        if not self._is_next_too_large:
            request |= {"batch": min(room, self._batch_max), "max_bytes": self._bytes_max}
        self._request += 1
        lost_in_s = self._expires_ns / 1e9 + _CONFIRMATION_S_MAX
        self._awaited, self._lost_at = request["batch"], now + lost_in_s
        if self._wake_when_lost:
            self._wake_when_lost.cancel()
        self._wake_when_lost = asyncio.get_running_loop().call_later(lost_in_s, self._on_arrival)
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
        client.send(subject, to_json(request), reply=f"{self._inbox}.{self._request}")

    def ask_anew(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._awaited, self._retry = 0, None
        self._on_arrival()

    def _take(self, message: Msg) -> None:
        if message.reply:
            self.buffer.append(message)
            self.problem = self.failing_since = None
            self._is_next_too_large = False
            self._on_arrival()
            if self._awaited:
                self._awaited -= 1
                if not self._awaited:  # The buffer goes on filling while the reader is busy.
                    self._ask()
        elif self._awaited and message.subject == f"{self._inbox}.{self._request}":
            self._on_request_end(message.headers or {})
        elif (message.headers or {}).get("Status") == "408":
            self.problem = self.failing_since = None  # The broker answers, only slowly.

    def _on_request_end(self, headers: dict[str, str]) -> None:
        status, said = headers.get("Status"), headers.get("Description", "")
        if status == "408" or said == "Batch Completed":
            self.problem = self.failing_since = None
        elif said == "Message Size Exceeds MaxBytes":
            # If not even one message fitted, the next request is for that one, whatever its size.
            self._is_next_too_large = headers.get("Nats-Pending-Bytes") == str(self._bytes_max)
        elif not self._adopt_limit(said):
            if status == "503":
                self._fail("the consumer is missing or has no leader", "check the broker's nodes")
            else:
                remedy = "raise its max_waiting" if "MaxWaiting" in said else "check its settings"
                is_lasting = said.startswith("Exceeded")
                self._fail(f"the consumer answers {said!r}", remedy, at_once=is_lasting)
            self._awaited = 0
            self._retry = asyncio.get_running_loop().call_later(_REFUSED_RETRY_S, self.ask_anew)
            return
        self.ask_anew()

    def _adopt_limit(self, refusal: str) -> bool:
        """Whether the refusal names a limit, which the next request then keeps to."""
        match found.groups() if (found := _LIMIT.fullmatch(refusal)) else None:
            case "Batch", limit:
                self._batch_max = int(limit)
            case "MaxBytes", limit:
                self._bytes_max = int(limit)
            case "Expires", limit if duration := re.fullmatch(r"([\d.]+)(m?s)", limit):
                self._expires_ns = int(float(duration[1]) * _UNIT_NS[duration[2]])
            case _:
                return False
        return True

    def _fail(self, cause: str, remedy: str, *, at_once: bool = False) -> None:
        self.failing_since = self.failing_since or time.monotonic()
        if at_once or time.monotonic() - self.failing_since >= _FAILING_S_MAX:
            problem = (
                f"the broker delivers nothing from stream {self._stream} "
                f"to consumer {self._consumer}: {cause}; {remedy}"
            )
            if not self.problem:
                log.warning("%s", problem)
            self.problem = problem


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
        self._taken: list[Msg] = []

    @property
    def problem(self) -> str | None:
        return self._set_up_problem or self._pull.problem

    async def ensure(self) -> None:
        """Create what is missing. A consumer that exists keeps what its operator has set."""
        stream = self._channel.stream
        try:
            consumer = await self._broker.js.consumer_info(stream, QUEUE_CONSUMER)
        except NotFoundError:
            await self._broker.ensure(self._channel)
            consumer = await self._add_consumer()
            self._pull.ask_anew()
        if (consumer.config.max_deliver or 0) > 0:
            raise SagalabError(
                f"consumer {QUEUE_CONSUMER} of stream {stream} has max_deliver set, so it would "
                "abandon messages during an outage; remove that limit"
            )
        self._ack_wait_s = consumer.config.ack_wait or ACK_WAIT_S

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
        now = self._asked_at = time.monotonic()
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
            self._checked_at = time.monotonic()
        if problem and problem != self._set_up_problem:
            log.warning("%s", problem)
        self._set_up_problem, self._reconnects = problem, reconnects

    def take(self, count: int) -> list[Msg]:
        """Take buffered messages.

        This reader keeps them until it answers them or calls `take` again.
        """
        self._taken = [self.buffer.popleft() for _ in range(min(count, len(self.buffer)))]
        if self._taken:
            self._checked_at = time.monotonic()  # A queue that delivers needs no check.
        return list(self._taken)

    async def keep_alive(self) -> None:
        """Tell the broker that the messages held here are in progress, or it sends them again.

        They are left to other readers once this one has stopped asking, or has spent
        `dispatch_timeout` on one batch.
        """
        held_before: set[str] = set()
        while True:
            await asyncio.sleep(min(self._ack_wait_s, ACK_WAIT_S) / 4)
            self._taken = [message for message in self._taken if not message.is_acked]
            patience_s = self._broker.settings.dispatch_timeout if self._taken else RENEW_S
            held = [*self._taken, *self.buffer]
            if time.monotonic() - self._asked_at < patience_s and self._broker.client.is_connected:
                for message in held:
                    # Most messages are answered within one round, and need no notice.
                    if message.reply in held_before and not message.is_acked:
                        self._broker.client.send(message.reply, _IN_PROGRESS)
            held_before = {message.reply for message in held}

    async def undelivered(self) -> int:
        info = await self._broker.js.consumer_info(self._channel.stream, QUEUE_CONSUMER)
        return info.num_pending or 0

    async def unacknowledged(self) -> int:
        info = await self._broker.js.consumer_info(self._channel.stream, QUEUE_CONSUMER)
        return info.num_ack_pending or 0

    async def answer(self, messages: list[Msg], verb: bytes = b"") -> None:
        """Acknowledge, or send `verb` instead. A lost answer only causes a redelivery."""
        for message in messages:
            # The flag is kept on the message, since it may come from another queue.
            message._ackd = True
            self._broker.client.send(message.reply, verb)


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
        await pull.close()
