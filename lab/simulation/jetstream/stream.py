"""A stream: its messages, its limits, and the checks that a publisher can ask for."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, NamedTuple

from ....shared.values import Json
from .wire import ApiError, NotModelled, check_options, overlap, timestamp

_DEFAULTS: Json = {
    "retention": "limits",
    "storage": "file",
    "discard": "old",
    "num_replicas": 1,
    "max_consumers": -1,
    "max_msgs": -1,
    "max_bytes": -1,
    "max_age": 0,
    "max_msgs_per_subject": -1,
    "max_msg_size": -1,
    "duplicate_window": 120 * 10**9,
    "sealed": False,
    "deny_delete": False,
    "deny_purge": False,
    "allow_rollup_hdrs": False,
    "allow_direct": False,
    "allow_atomic": False,
}
# nats-py allows a lifetime for each message in every bucket. The header that sets one is unknown.
_OPTIONS = {*_DEFAULTS, "name", "subjects", "description", "allow_msg_ttl"} - {"sealed"}
_HEADERS = {
    "Nats-Msg-Id",
    "Nats-Expected-Stream",
    "Nats-Expected-Last-Sequence",
    "Nats-Expected-Last-Subject-Sequence",
    "Nats-Rollup",
    "Nats-Batch-Id",
    "Nats-Batch-Sequence",
    "Nats-Batch-Commit",
}


class Message(NamedTuple):
    subject: str
    head: bytes
    body: bytes
    # The headers that are meant for the server.
    orders: dict[str, str]
    time_ns: int

    @property
    def stored_bytes(self) -> int:
        """As the server's file store counts them."""
        framing = 34 if self.head else 30
        return framing + len(self.subject) + len(self.head) + len(self.body)


def complete_config(given: Json) -> Json:
    check_options("a stream", given, _OPTIONS)
    config: Json = {**_DEFAULTS, "subjects": [given["name"]]}
    config |= {name: value for name, value in given.items() if value}
    if config["retention"] not in ("limits", "workqueue") or config["max_consumers"] > 0:
        raise NotModelled("a stream with interest retention or max_consumers")
    if config["max_age"] and not given.get("duplicate_window"):
        config["duplicate_window"] = min(config["duplicate_window"], config["max_age"])
    return config


class Stream:
    def __init__(self, config: Json, created_ns: int) -> None:
        self.name: str = config["name"]
        self.config = config
        self.messages: OrderedDict[int, Message] = OrderedDict()
        self.last = 0
        self._created_ns = created_ns
        self._last_ns = 0
        self._bytes = 0
        self._by_subject: dict[str, OrderedDict[int, None]] = {}
        # The sequence and the time of each `Nats-Msg-Id` in the duplicate window, oldest first.
        self._ids: OrderedDict[str, tuple[int, int]] = OrderedDict()

    @property
    def first(self) -> int:
        return next(iter(self.messages), self.last + 1 if self.last else 0)

    @property
    def is_work_queue(self) -> bool:
        return bool(self.config["retention"] == "workqueue")

    def takes(self, pattern: str) -> bool:
        return any(overlap(own, pattern) for own in self.config["subjects"])

    def subjects(self, pattern: str) -> dict[str, OrderedDict[int, None]]:
        """The sequences on each subject that fits."""
        if pattern in self._by_subject:
            return {pattern: self._by_subject[pattern]}
        return {name: its for name, its in self._by_subject.items() if overlap(pattern, name)}

    def last_on(self, pattern: str) -> int:
        return max((next(reversed(its)) for its in self.subjects(pattern).values()), default=0)

    def append(self, message: Message) -> Json:
        """The acknowledgement. The checks come in the server's order, which clients can tell."""
        self.expire(message.time_ns)
        self._check_orders(message)
        if seen := self._ids.get(message.orders.get("Nats-Msg-Id", "")):
            return {"stream": self.name, "seq": seen[0], "duplicate": True}
        self._check_expected(message, "Nats-Expected-Last-Sequence", self.last)
        self._check_room([message])
        self._store(message)
        return {"stream": self.name, "seq": self.last}

    def append_all(self, messages: list[Message]) -> Json:
        """Store an atomic batch, or none of it."""
        self.expire(messages[0].time_ns)
        ids = [id for message in messages if (id := message.orders.get("Nats-Msg-Id"))]
        if len(set(ids)) < len(ids) or any(id in self._ids for id in ids):
            raise ApiError(400, 10201, "atomic publish batch contains duplicate message id")
        for message in messages:
            if any(name.startswith("Nats-Expected") for name in message.orders):
                raise NotModelled("an expectation in an atomic batch")
            self._check_orders(message)
        self._check_room(messages)
        for message in messages:
            self._store(message)
        batch = messages[0].orders["Nats-Batch-Id"]
        return {"stream": self.name, "seq": self.last, "batch": batch, "count": len(messages)}

    def remove(self, sequences: Iterable[int]) -> None:
        for sequence in list(sequences):
            message = self.messages.pop(sequence)
            self._bytes -= message.stored_bytes
            del self._by_subject[message.subject][sequence]
            if not self._by_subject[message.subject]:
                del self._by_subject[message.subject]

    def expire(self, now_ns: int) -> None:
        """Nobody can tell that this happens when the stream is used, and not on a timer."""
        forget_ns = now_ns - self.config["duplicate_window"]
        while self._ids and next(iter(self._ids.values()))[1] <= forget_ns:
            self._ids.popitem(last=False)
        age_ns = self.config["max_age"]
        while age_ns and self.messages and self.messages[self.first].time_ns <= now_ns - age_ns:
            self.remove([self.first])

    def enforce_limits(self) -> None:
        """A lowered limit deletes the oldest messages even of a stream that discards new ones.

        The newest servers spare them. The model does what is worse for its clients.
        """
        count_max, bytes_max = self.config["max_msgs"], self.config["max_bytes"]
        while 0 < count_max < len(self.messages) or 0 < bytes_max < self._bytes:
            self.remove([self.first])

    def lose_tail(self, count: int) -> None:
        self.last = max(self.last - count, 0)
        self.remove(sequence for sequence in self.messages if sequence > self.last)

    def recover(self) -> None:
        """After a restart, the server knows only the ids of the messages that it still has."""
        self._ids.clear()
        for sequence, message in self.messages.items():
            self._note_id(sequence, message)

    def info(self, consumers: int, subjects_filter: str | None = None) -> Json:
        first = self.messages.get(self.first)
        state: dict[str, Any] = {
            "messages": len(self.messages),
            "bytes": self._bytes,
            "first_seq": self.first,
            "first_ts": timestamp(first.time_ns if first else 0),
            "last_seq": self.last,
            "last_ts": timestamp(self._last_ns),
            "consumer_count": consumers,
        }
        if subjects_filter and (found := self.subjects(subjects_filter)):
            state["subjects"] = {name: len(found[name]) for name in sorted(found)}
        return {"config": self.config, "created": timestamp(self._created_ns), "state": state}

    def _check_orders(self, message: Message) -> None:
        orders = message.orders
        if unknown := orders.keys() - _HEADERS:
            raise NotModelled(f"the header {min(unknown)}")
        if orders.get("Nats-Expected-Stream", self.name) != self.name:
            raise ApiError(400, 10060, "expected stream does not match")
        if "Nats-Expected-Last-Subject-Sequence" in orders:
            last = self.last_on(message.subject)
            self._check_expected(message, "Nats-Expected-Last-Subject-Sequence", last)
        if orders.get("Nats-Rollup", "sub") != "sub":
            raise NotModelled("the rollup of a whole stream")
        if "Nats-Rollup" in orders and not self.config["allow_rollup_hdrs"]:
            raise ApiError(500, 10111, "rollup not permitted")
        if 0 < self.config["max_msg_size"] < len(message.head) + len(message.body):
            raise ApiError(400, 10054, "message size exceeds maximum allowed")

    def _check_expected(self, message: Message, header: str, last: int) -> None:
        if int(message.orders.get(header, last)) != last:
            raise ApiError(400, 10071, f"wrong last sequence: {last}")

    def _check_room(self, messages: list[Message]) -> None:
        if self.config["discard"] != "new":
            return
        replaced = [self.messages[sequence] for sequence in self._replaced_by(messages[0])]
        if 0 < self.config["max_msgs"] < len(self.messages) + len(messages) - len(replaced):
            raise ApiError(503, 10077, "maximum messages exceeded")
        growth = sum(m.stored_bytes for m in messages) - sum(m.stored_bytes for m in replaced)
        if 0 < self.config["max_bytes"] < self._bytes + growth:
            raise ApiError(503, 10077, "maximum bytes exceeded")

    def _replaced_by(self, message: Message) -> list[int]:
        kept = 1 if "Nats-Rollup" in message.orders else self.config["max_msgs_per_subject"]
        if kept < 1:
            return []
        earlier = list(self._by_subject.get(message.subject, ()))
        return earlier[: max(len(earlier) + 1 - kept, 0)]

    def _store(self, message: Message) -> None:
        self.remove(self._replaced_by(message))
        self.last, self._last_ns = self.last + 1, message.time_ns
        self.messages[self.last] = message
        self._bytes += message.stored_bytes
        self._by_subject.setdefault(message.subject, OrderedDict())[self.last] = None
        self._note_id(self.last, message)
        self.enforce_limits()

    def _note_id(self, sequence: int, message: Message) -> None:
        if id := message.orders.get("Nats-Msg-Id"):
            self._ids[id] = sequence, message.time_ns
