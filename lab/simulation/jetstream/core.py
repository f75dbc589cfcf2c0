"""Core NATS: clients' connections, their subscriptions, and who gets a message."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import cast

from .traffic import Traffic
from .wire import NotModelled, overlap

PAYLOAD_BYTES_MAX = 1024 * 1024
_LINE_BYTES_MAX = 4096
_INFO = {
    "server_id": "SIMULATED",
    "server_name": "broker",
    "version": "2.12.0",
    "proto": 1,
    "headers": True,
    "jetstream": True,
    "max_payload": PAYLOAD_BYTES_MAX,
}

# Takes the subject, the reply subject, the headers and the body.
OnPublish = Callable[[str, str, bytes, bytes], None]


@dataclass(eq=False, slots=True)
class _Subscription:
    connection: "Connection"
    id: str
    subject: str
    queue: str
    received: int = 0
    received_max: int | None = None


class Router:
    """The subscriptions of one life of the server."""

    def __init__(self, traffic: Traffic, dice: Random, on_subscribe: Callable[[str], None]) -> None:
        self._traffic = traffic
        self._dice = dice
        self._on_subscribe = on_subscribe
        # By the part of the subject before any wildcard, which is quick to look up.
        self._by_prefix: dict[str, list[_Subscription]] = {}

    def add(self, subscription: _Subscription) -> None:
        self._by_prefix.setdefault(_prefix(subscription.subject), []).append(subscription)
        self._on_subscribe(subscription.subject)

    def remove(self, subscription: _Subscription) -> None:
        del subscription.connection.subscriptions[subscription.id]
        prefix = _prefix(subscription.subject)
        self._by_prefix[prefix].remove(subscription)
        if not self._by_prefix[prefix]:
            del self._by_prefix[prefix]

    def listeners(self, subject: str) -> list[_Subscription]:
        found = [one for one in self._by_prefix.get(subject, ()) if one.subject == subject]
        prefix = subject
        while prefix:
            prefix = prefix.rpartition(".")[0]
            for one in self._by_prefix.get(prefix, ()):
                if one.subject != prefix and overlap(one.subject, subject):
                    found.append(one)
        return found

    def send(
        self, to: str, body: bytes = b"", head: bytes = b"", reply: str = "", subject: str = ""
    ) -> bool:
        """Whether anyone listens. A stream's message goes `to` an inbox under its own `subject`."""
        receivers, queues = [], dict[str, list[_Subscription]]()
        for one in self.listeners(to):
            if one.queue:
                queues.setdefault(one.queue, []).append(one)
            else:
                receivers.append(one)
        receivers += map(self._dice.choice, queues.values())
        for one in receivers:
            self._traffic.record("out", to, reply, head, body)
            one.connection.deliver(one.id, subject or to, reply, head, body)
            one.received += 1
            if one.received == one.received_max:
                self.remove(one)
        return bool(receivers)


def _prefix(pattern: str) -> str:
    tokens = pattern.split(".")
    wild = (index for index, token in enumerate(tokens) if token in ("*", ">"))
    return ".".join(tokens[: next(wild, None)])


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, router: Router, on_publish: OnPublish) -> None:
        self.subscriptions: dict[str, _Subscription] = {}
        self._router = router
        self._on_publish = on_publish
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(f"INFO {json.dumps(_INFO)}\r\n".encode())

    def connection_lost(self, exc: Exception | None) -> None:
        for subscription in list(self.subscriptions.values()):
            self._router.remove(subscription)

    def deliver(self, sid: str, subject: str, reply: str, head: bytes, body: bytes) -> None:
        address = f"{subject} {sid} {reply}" if reply else f"{subject} {sid}"
        if head:
            line = f"HMSG {address} {len(head)} {len(head) + len(body)}\r\n"
        else:
            line = f"MSG {address} {len(body)}\r\n"
        self._transport.write(b"".join((line.encode(), head, body, b"\r\n")))

    def data_received(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        while (end := data.find(b"\r\n", start)) >= 0:
            verb, *words = data[start:end].decode().split()
            if end - start > _LINE_BYTES_MAX:
                return self._hang_up("maximum control line exceeded")
            end += 2
            if verb in ("PUB", "HPUB"):
                size = int(words.pop())
                if size > PAYLOAD_BYTES_MAX:
                    return self._hang_up("Maximum Payload Violation")
                if len(data) < end + size + 2:
                    break
                body_at = end + (int(words.pop()) if verb == "HPUB" else 0)
                reply = words[1] if len(words) > 1 else ""
                self._on_publish(words[0], reply, data[end:body_at], data[body_at : end + size])
                end += size + 2
            else:
                self._obey(verb, words)
            start = end
        self._unread = data[start:]

    def _obey(self, verb: str, words: list[str]) -> None:
        match verb, words:
            case "PING", _:
                self._transport.write(b"PONG\r\n")
            case (("CONNECT" | "PONG"), _):
                pass
            case "SUB", [subject, *queue, sid]:
                if sid not in self.subscriptions:
                    self.subscriptions[sid] = _Subscription(self, sid, subject, "".join(queue))
                    self._router.add(self.subscriptions[sid])
            case "UNSUB", [sid, *limit]:
                if subscription := self.subscriptions.get(sid):
                    subscription.received_max = int(limit[0]) if limit else 0
                    if subscription.received >= subscription.received_max:
                        self._router.remove(subscription)
            case _:
                raise NotModelled(f"the verb {verb}")

    def _hang_up(self, reason: str) -> None:
        self._transport.write(f"-ERR '{reason}'\r\n".encode())
        self._transport.close()
