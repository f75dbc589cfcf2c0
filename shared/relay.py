"""Publishes committed messages: in order for each key, pipelined across keys, until acked."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from nats.aio.msg import Msg
from pydantic_core import from_json

from .broker import OUTAGE, Broker
from .outbox import Outgoing
from .pull import Alarm

ACK_TIMEOUT_S = 2.0
RETRY_S = 0.2
IN_FLIGHT_MAX = 1024
# Past this many unsent messages, a process takes on no new work.
BACKLOG_MAX = 20_000

log = logging.getLogger("sagalab.relay")


class Relay:
    def __init__(
        self,
        broker: Broker,
        on_acked: Callable[[Outgoing], object],
        on_refused: Callable[[Outgoing, str], bool] = lambda message, reason: True,
    ) -> None:
        """`on_refused` hears why the broker would not store a message, and says: try again?"""
        self.backlog = 0
        self.problem: str | None = None
        self._broker = broker
        self._on_acked = on_acked
        self._on_refused = on_refused
        # Only the head of a key's queue is ever ready or in flight.
        self._queues: dict[str, deque[Outgoing]] = {}
        self._ready: deque[Outgoing] = deque()
        self._in_flight: dict[str, tuple[Outgoing, float]] = {}
        self._alarm = Alarm()

    def submit(self, messages: Iterable[Outgoing]) -> None:
        for message in messages:
            self.backlog += 1
            if queue := self._queues.get(message.key):
                queue.append(message)
            else:
                self._queues[message.key] = deque((message,))
                self._make_ready(message)

    async def run(self) -> None:
        client, numbers = self._broker.client, itertools.count()
        inbox = client.new_inbox()
        subscription = await client.subscribe(f"{inbox}.*", cb=self._on_answer)
        self._broker.on_reconnect.add(self._resend_all)
        try:
            while True:
                await self._alarm.wait(RETRY_S if self.backlog else 3600)
                now = time.monotonic()
                self._resend_sent_before(now - ACK_TIMEOUT_S)
                while self._ready and client.is_connected and len(self._in_flight) < IN_FLIGHT_MAX:
                    message, reply = self._ready.popleft(), f"{inbox}.{next(numbers)}"
                    self._in_flight[reply] = message, now
                    headers = {"Nats-Msg-Id": message.message_id}
                    if message.traceparent:
                        headers["traceparent"] = message.traceparent
                    try:
                        await client.publish(message.subject, message.body, reply, headers)
                    except OUTAGE as error:
                        self.problem = f"cannot publish to {message.subject}: {error}"
        finally:
            self._broker.on_reconnect.discard(self._resend_all)
            with suppress(*OUTAGE):
                await subscription.unsubscribe()

    def _make_ready(self, message: Outgoing) -> None:
        self._ready.append(message)
        self._alarm.ring()

    def _resend_all(self) -> None:
        self._resend_sent_before(time.monotonic())
        self._alarm.ring()

    def _resend_sent_before(self, moment: float) -> None:
        """No ack means unknown. The same message id lets the broker drop a second copy."""
        oldest_first = self._in_flight.items()
        for reply, _ in list(itertools.takewhile(lambda i: i[1][1] <= moment, oldest_first)):
            self._ready.append(self._in_flight.pop(reply)[0])

    async def _on_answer(self, answer: Msg) -> None:
        if not (flight := self._in_flight.pop(answer.subject, None)):
            return
        message = flight[0]
        if answer.data and b'"error":' not in answer.data:
            self.problem = None
            self._advance(message)
            self._on_acked(message)
            return
        reason = from_json(answer.data)["error"]["description"] if answer.data else "no stream"
        problem = f"the broker refuses {message.subject}: {reason}"
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
        if self._on_refused(message, reason):
            asyncio.get_running_loop().call_later(RETRY_S, self._make_ready, message)
        else:
            self._advance(message)

    def _advance(self, message: Outgoing) -> None:
        self.backlog -= 1
        queue = self._queues[message.key]
        queue.popleft()
        if queue:
            self._ready.append(queue[0])
        else:
            del self._queues[message.key]
        if self._ready:
            self._alarm.ring()
