"""A consumer: which of a stream's messages go to whom, and which go again."""

import asyncio
import json
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

from ....shared.values import Json
from .core import Router
from .stream import Message, Stream
from .wire import ApiError, NotModelled, check_options, overlap, status, timestamp

_DEFAULTS: Json = {
    "deliver_policy": "all",
    "ack_policy": "none",
    "replay_policy": "instant",
    "max_deliver": -1,
    "num_replicas": 0,
}
_OPTIONS = {
    *_DEFAULTS,
    *("name", "durable_name", "description", "opt_start_seq", "filter_subject", "mem_storage"),
    *("ack_wait", "max_ack_pending", "inactive_threshold"),
    *("max_waiting", "max_batch", "max_bytes", "max_expires"),
    *("deliver_subject", "idle_heartbeat", "flow_control"),
}
_MODELLED = {
    "deliver_policy": ("all", "new", "by_start_sequence"),
    "ack_policy": ("none", "explicit"),
    "replay_policy": ("instant",),
}


def complete_config(given: Json) -> Json:
    check_options("a consumer", given, _OPTIONS)
    config = dict(_DEFAULTS)
    if given.get("ack_policy") == "explicit":
        config |= {"ack_wait": 30 * 10**9, "max_ack_pending": 1000}
    if not given.get("deliver_subject"):
        config["max_waiting"] = 512
    if not given.get("durable_name"):
        config["inactive_threshold"] = 5 * 10**9
    config |= {name: value for name, value in given.items() if value}
    for name, modelled in _MODELLED.items():
        if config[name] not in modelled:
            raise NotModelled(f"a consumer with the {name} {config[name]}")
    if config["deliver_policy"] == "by_start_sequence" and "opt_start_seq" not in config:
        problem = "is deliver by start sequence, but optional start sequence is not set"
        raise ApiError(400, 10094, f"consumer delivery policy {problem}")
    return config


@dataclass(eq=False, slots=True)
class _Pull:
    inbox: str
    messages_left: int
    # None if the request has no limit.
    bytes_left: int | None
    expiry: asyncio.TimerHandle | None = None


@dataclass(slots=True)
class _Unacknowledged:
    deliveries: int
    timer: asyncio.TimerHandle


class Consumer:
    """Its timers run in the server's process, so they end with it. `start` sets them again."""

    _router: Router

    def __init__(
        self, stream: Stream, name: str, config: Json, created_ns: int, delete: Callable[[], object]
    ) -> None:
        self.stream = stream
        self.name = name
        self.config = config
        self._created_ns = created_ns
        self._delete = delete
        self._is_serving = False
        is_new = config["deliver_policy"] == "new"
        # The first sequence that has not been looked at.
        self._next: int = stream.last + 1 if is_new else config.get("opt_start_seq", 1)
        self._deliveries = 0
        self._unacknowledged: dict[int, _Unacknowledged] = {}
        self._overdue: dict[int, None] = {}
        self._pulls: deque[_Pull] = deque()
        self._used_at = 0.0
        self._tick: asyncio.TimerHandle | None = None

    @property
    def survives_restart(self) -> bool:
        return not self.config.get("mem_storage")

    def start(self, router: Router) -> None:
        self._router, self._is_serving = router, True
        self._pulls.clear()
        for sequence, waiting in list(self._unacknowledged.items()):
            self._await_ack(sequence, waiting.deliveries, self.config["ack_wait"])
        self._used_at = asyncio.get_running_loop().time()
        self._tick_later()
        self.deliver()

    def stop(self, reason: str) -> None:
        self._is_serving = False
        if self._tick:
            self._tick.cancel()
        for pull in list(self._pulls):
            self._end(pull, f"409 {reason}")

    def forget_lost_tail(self) -> None:
        self._next = min(self._next, self.stream.last + 1)
        self._forget_removed()

    def pull(self, inbox: str, request: Json) -> None:
        check_options("a pull request", request, ("batch", "expires", "max_bytes", "no_wait"))
        loop = asyncio.get_running_loop()
        self._used_at = loop.time()
        if refusal := self._refusal(request):
            self._router.send(inbox, head=status(f"409 {refusal}"))
            return
        pull = _Pull(inbox, request.get("batch") or 1, request.get("max_bytes") or None)
        self._pulls.append(pull)
        deliveries = self._deliveries
        self.deliver()
        if pull not in self._pulls:
            return
        if expires_ns := request.get("expires"):
            pull.expiry = loop.call_later(expires_ns / 1e9, self._end, pull, "408 Request Timeout")
        elif request.get("no_wait"):
            got_any = self._deliveries > deliveries
            self._end(pull, "408 Request Timeout" if got_any else "404 No Messages")

    def acknowledge(self, sequence: int, answer: bytes) -> None:
        verb, _, detail = answer.partition(b" ")
        if verb not in (b"", b"+ACK", b"+TERM", b"+WPI", b"-NAK"):
            raise NotModelled(f"the acknowledgement {verb.decode()}")
        if not (waiting := self._unacknowledged.get(sequence)):
            return
        if verb == b"+WPI":
            self._await_ack(sequence, waiting.deliveries, self.config["ack_wait"])
        elif verb == b"-NAK":
            self._await_ack(
                sequence, waiting.deliveries, json.loads(detail or "{}").get("delay", 0)
            )
        else:
            self._forget(sequence)
            if self.stream.is_work_queue and sequence in self.stream.messages:
                self.stream.remove([sequence])
            self.deliver()

    def deliver(self) -> None:
        """Send whatever can be sent now."""
        left = None
        while self._is_serving and (inbox := self._receiver()) and (sequence := self._due()):
            message, earlier = self.stream.messages[sequence], self._unacknowledged.get(sequence)
            left = self._count_undelivered() if left is None else left
            deliveries, left_after = (earlier.deliveries + 1, left) if earlier else (1, left - 1)
            reply = (
                f"$JS.ACK.{self.stream.name}.{self.name}.{deliveries}.{sequence}"
                f".{self._deliveries + 1}.{message.time_ns}.{left_after}"
            )
            size = len(message.subject) + len(reply) + len(message.head) + len(message.body)
            pull = self._pulls[0] if self._pulls else None
            if pull and pull.bytes_left is not None and size > pull.bytes_left:
                self._end(pull, "409 Message Size Exceeds MaxBytes")
                continue
            self._deliveries, left = self._deliveries + 1, left_after
            self._next = max(self._next, sequence + 1)
            if self.config["ack_policy"] == "explicit":
                self._await_ack(sequence, deliveries, self.config["ack_wait"])
            self._router.send(inbox, message.body, message.head, reply, message.subject)
            if pull:
                self._count_against(pull, size)

    def info(self) -> Json:
        self._forget_removed()
        self._receiver()
        floor = min(self._unacknowledged, default=self._next) - 1
        return {
            "stream_name": self.stream.name,
            "name": self.name,
            "created": timestamp(self._created_ns),
            "config": self.config,
            "delivered": {"consumer_seq": self._deliveries, "stream_seq": self._next - 1},
            "ack_floor": {"consumer_seq": min(floor, self._deliveries), "stream_seq": floor},
            "num_ack_pending": len(self._unacknowledged),
            "num_redelivered": sum(one.deliveries > 1 for one in self._unacknowledged.values()),
            "num_waiting": len(self._pulls),
            "num_pending": self._count_undelivered(),
        }

    def _refusal(self, request: Json) -> str | None:
        config = self.config
        if "deliver_subject" in config:
            return "Consumer is push based"
        if request.get("batch", 1) > config.get("max_batch", math.inf):
            return f"Exceeded MaxRequestBatch of {config['max_batch']}"
        if request.get("expires", 0) > config.get("max_expires", math.inf):
            ms = config["max_expires"] / 1e6
            return f"Exceeded MaxRequestExpires of {f'{ms:g}ms' if ms < 1000 else f'{ms / 1e3:g}s'}"
        if request.get("max_bytes", 0) > config.get("max_bytes", math.inf):
            return f"Exceeded MaxRequestMaxBytes of {config['max_bytes']}"
        self._receiver()
        return "Exceeded MaxWaiting" if len(self._pulls) >= config["max_waiting"] else None

    def _receiver(self) -> str | None:
        """Where the next message would go. Requests of clients that have left are dropped."""
        if inbox := self.config.get("deliver_subject"):
            return str(inbox) if self._router.listeners(inbox) else None
        while self._pulls and not self._router.listeners(self._pulls[0].inbox):
            self._end(self._pulls[0], None)
        return self._pulls[0].inbox if self._pulls else None

    def _due(self) -> int | None:
        """The sequence to send next. Messages that go again come first."""
        messages = self.stream.messages
        while self._overdue:
            sequence = next(iter(self._overdue))
            is_spent = 0 < self.config["max_deliver"] <= self._unacknowledged[sequence].deliveries
            if sequence in messages and not is_spent:
                return sequence
            self._forget(sequence)
        if 0 < self.config.get("max_ack_pending", 0) <= len(self._unacknowledged):
            return None
        for sequence in range(max(self._next, self.stream.first), self.stream.last + 1):
            if sequence in messages and self._wants(messages[sequence]):
                return sequence
            self._next = sequence + 1
        return None

    def _wants(self, message: Message) -> bool:
        wanted = self.config.get("filter_subject")
        return not wanted or overlap(wanted, message.subject)

    def _count_undelivered(self) -> int:
        stream, messages = self.stream, self.stream.messages
        ahead = range(max(self._next, stream.first), stream.last + 1)
        if "filter_subject" in self.config:
            return sum(one in messages and self._wants(messages[one]) for one in ahead)
        if len(messages) > stream.last - stream.first:
            return len(ahead)
        # The gaps are those of a work queue, which keeps few of the messages that are behind.
        return len(messages) - len(list(takewhile(lambda one: one < self._next, messages)))

    def _count_against(self, pull: _Pull, size: int) -> None:
        pull.messages_left -= 1
        if pull.bytes_left is not None:
            pull.bytes_left -= size
        if not pull.messages_left:
            self._end(pull, "409 Batch Completed" if pull.bytes_left else None)

    def _end(self, pull: _Pull, line: str | None) -> None:
        self._pulls.remove(pull)
        self._used_at = asyncio.get_running_loop().time()
        if pull.expiry:
            pull.expiry.cancel()
        if line:
            left = {
                "Nats-Pending-Messages": pull.messages_left,
                "Nats-Pending-Bytes": pull.bytes_left or 0,
            }
            self._router.send(pull.inbox, head=status(line, left))

    def _await_ack(self, sequence: int, deliveries: int, wait_ns: int) -> None:
        self._forget(sequence)
        timer = asyncio.get_running_loop().call_later(wait_ns / 1e9, self._on_overdue, sequence)
        self._unacknowledged[sequence] = _Unacknowledged(deliveries, timer)

    def _on_overdue(self, sequence: int) -> None:
        self._overdue[sequence] = None
        self.deliver()

    def _forget(self, sequence: int) -> None:
        self._overdue.pop(sequence, None)
        if waiting := self._unacknowledged.pop(sequence, None):
            waiting.timer.cancel()

    def _forget_removed(self) -> None:
        for sequence in [one for one in self._unacknowledged if one not in self.stream.messages]:
            self._forget(sequence)

    def _tick_later(self) -> None:
        if every_ns := self.config.get("idle_heartbeat") or self.config.get("inactive_threshold"):
            self._tick = asyncio.get_running_loop().call_later(every_ns / 1e9, self._on_tick)

    def _on_tick(self) -> None:
        """Send a push consumer's heartbeat, and delete a consumer that nobody uses any more."""
        now = asyncio.get_running_loop().time()
        if inbox := self._receiver():
            self._used_at = now
            if "idle_heartbeat" in self.config:
                last = {"Nats-Last-Consumer": self._deliveries, "Nats-Last-Stream": self._next - 1}
                self._router.send(inbox, head=status("100 Idle Heartbeat", last))
        if now - self._used_at >= self.config.get("inactive_threshold", math.inf) / 1e9:
            self._delete()
        else:
            self._tick_later()
