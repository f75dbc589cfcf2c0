"""Taking messages from a consumer as they arrive.

`fetch` in nats-py can sit on a part of a batch and costs two tasks a message, so this keeps
a pull request open and lets the server deliver into a buffer.
"""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import to_json

from ..host import monotonic
from .broker import OUTAGE, Broker
from .nats_client import Incoming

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

log = logging.getLogger("sagalab.pull")


class Delivery(NamedTuple):
    """What JetStream says about a message in its reply subject."""

    sequence: int
    consumer_sequence: int
    time_us: int
    pending: int

    @classmethod
    def of(cls, message: Incoming) -> "Delivery":
        tokens = message.reply.split(".")
        first = 5 if len(tokens) == 9 else 7  # Newer servers may add a domain and an account.
        sequence, consumer_sequence, time_ns, pending = map(int, tokens[first : first + 4])
        return cls(sequence, consumer_sequence, time_ns // 1000, pending)


class Pull:
    """Prefetches up to `window` messages into `buffer`.

    Only one pull request is open at a time, so its `max_bytes` bounds all the data in transit. Each
    request has its own reply subject, so that the late end of an earlier one is not mistaken for
    its end.
    """

    def __init__(self, broker: Broker, window: int, on_arrival: Callable[[], object]) -> None:
        self.buffer: deque[Incoming] = deque()
        # Why the broker delivers nothing, with the remedy, for as long as it refuses to.
        self.problem: str | None = None
        # Since when every request has been refused or lost.
        self.failing_since: float | None = None
        self.is_consumer_missing = False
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
        self._broker.on_reconnect[self.ask_anew] = None

    async def close(self) -> None:
        self._broker.on_reconnect.pop(self.ask_anew, None)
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
        now, client = monotonic(), self._broker.client
        if self._retry or not client.is_connected or (self._awaited and now < self._lost_at):
            return
        if self._awaited and not self.buffer:
            self._fail("it does not answer", "check its health")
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

    def _take(self, message: Incoming) -> None:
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
        self.is_consumer_missing = status == "503"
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
        self.failing_since = self.failing_since or monotonic()
        if at_once or monotonic() - self.failing_since >= _FAILING_S_MAX:
            problem = (
                f"the broker delivers nothing from stream {self._stream} "
                f"to consumer {self._consumer}: {cause}; {remedy}"
            )
            if not self.problem:
                log.warning("%s", problem)
            self.problem = problem
