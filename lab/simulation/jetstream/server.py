"""The server as a process: what it does with each published message, and its own faults.

To crash, pause or cut off the broker, do that to the process that runs `serve`.
"""

import asyncio
from typing import Any

from pydantic_core import from_json, to_json

from ....shared.values import Json
from ..errors import SimulationError
from ..world import World
from .api import JetStream, find_message
from .core import Connection, Router
from .stream import Message, Stream
from .traffic import Traffic
from .wire import ApiError, NotModelled, overlap, parse_headers, status, timestamp

_API, _ACK = "$JS.API.", "$JS.ACK."
_PULL, _DIRECT_GET = "CONSUMER.MSG.NEXT.", "DIRECT.GET."
_NO_RESPONDERS = status("503")


class NatsServer:
    _router: Router

    def __init__(self, world: World) -> None:
        self.port = world.network.reserve_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.traffic = Traffic(world.scheduler)
        # Messages that are stored within one such tick get the same timestamp. With 0, none do.
        self.clock_tick_s = 0.0
        self._world = world
        self._dice = world.scheduler.dice("broker")
        self._jetstream = JetStream(lambda: world.running.time_ns())
        self._loop: asyncio.AbstractEventLoop | None = None
        self._has_leader = self._is_leading = True
        self._stamp_ns = 0
        # The atomic batches that have begun, by their ids.
        self._batches: dict[str, list[Message]] = {}
        # For each acknowledgement that is to be lost, the subjects that it may be for.
        self._acks_to_lose: list[str] = []

    async def serve(self) -> None:
        """One life of the server. The next finds what this one has stored."""
        self._loop = loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._fail)
        self._router = router = Router(self.traffic, self._dice, self._on_subscribe)
        self._batches.clear()
        self._jetstream.recover(router)
        self._is_leading = False
        self._follow_leadership()
        await loop.create_server(lambda: Connection(router, self._on_publish), port=self.port)
        await loop.create_future()

    def act_as_cluster(self, nodes: int) -> None:
        """Accept streams with that many replicas. It still keeps one copy."""
        self._jetstream.replicas_max = nodes

    def lose_leader(self) -> None:
        """As in a cluster's election: connections and core NATS work, and JetStream does not."""
        self._set_leader(False)

    def elect_leader(self) -> None:
        self._set_leader(True)

    def lose_acknowledgement(self, pattern: str = ">") -> None:
        """Store the next message on such a subject, and do not tell its publisher."""
        self._acks_to_lose.append(pattern)

    def lose_tail(self, stream: str, count: int) -> None:
        """Forget a stream's last messages, as a power failure does. Their sequences are reused.

        Call it while the server is down.
        """
        self._jetstream.streams[stream].lose_tail(count)
        for consumer in self._jetstream.consumers[stream].values():
            consumer.forget_lost_tail()

    def lose_writes_since(self, time_ns: int) -> None:
        """Likewise for every stream, as when the server does not sync each write."""
        for name, stream in self._jetstream.streams.items():
            lost = [at for at, message in stream.messages.items() if message.time_ns > time_ns]
            if lost:
                self.lose_tail(name, stream.last - min(lost) + 1)

    def _set_leader(self, has_leader: bool) -> None:
        self._has_leader = has_leader
        if self._loop:  # The consumers' timers must be set in the server's own process.
            self._loop.call_soon(self._follow_leadership)

    def _follow_leadership(self) -> None:
        if self._is_leading != self._has_leader:
            self._is_leading = self._has_leader
            for consumer in self._jetstream.all_consumers():
                if self._is_leading:
                    consumer.start(self._router)
                else:
                    consumer.stop("Leadership Change")

    def _fail(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception") or RuntimeError(context["message"])
        if isinstance(error, NotModelled):
            error = SimulationError(f"the simulated broker does not know {error}; use a real one")
        self._world.scheduler.fail(error)

    def _on_subscribe(self, pattern: str) -> None:
        for consumer in self._jetstream.all_consumers() if self._is_leading else ():
            if overlap(pattern, consumer.config.get("deliver_subject", "")):
                consumer.deliver()

    def _on_publish(self, subject: str, reply: str, head: bytes, body: bytes) -> None:
        self.traffic.record("in", subject, reply, head, body)
        try:
            is_heard = self._route(subject, reply, head, body)
        except ApiError as error:
            is_heard = self._answer(reply, error.answer)
        if reply and not is_heard:
            self._router.send(reply, head=_NO_RESPONDERS)

    def _route(self, subject: str, reply: str, head: bytes, body: bytes) -> bool:
        """Whether anything has taken the message."""
        if subject.startswith(_API):
            # Without a leader, a request is not refused. It only gets no answer.
            call = subject.removeprefix(_API)
            return not self._is_leading or self._call(call, reply, from_json(body or b"{}"))
        if subject.startswith(_ACK):
            return self._is_leading and self._acknowledge(subject, reply, body)
        if subject.startswith(("$JS.", "$SYS.")):
            raise NotModelled(f"the subject {subject}")
        is_heard = self._router.send(subject, body, head, reply)
        if subject.startswith("_INBOX.") or not (stream := self._jetstream.stream_of(subject)):
            return is_heard
        if not self._is_leading:  # A publisher sees either no stream or no answer.
            return is_heard or self._dice.random() < 0.5
        self._append(stream, subject, reply, head, body)
        return True

    def _answer(self, reply: str, answer: Json) -> bool:
        if reply:
            self._router.send(reply, to_json(answer))
        return True

    def _call(self, call: str, reply: str, request: Json) -> bool:
        if call.startswith(_PULL):
            stream, name = call.removeprefix(_PULL).split(".")
            if consumer := self._jetstream.consumers.get(stream, {}).get(name):
                self._jetstream.stream(stream)  # Expires what is too old to be delivered.
                consumer.pull(reply, request)
            return consumer is not None
        if call.startswith(_DIRECT_GET):
            stream, _, subject = call.removeprefix(_DIRECT_GET).partition(".")
            return self._get_directly(stream, {"last_by_subj": subject} | request, reply)
        return self._answer(reply, self._jetstream.answer(call, request))

    def _get_directly(self, name: str, request: Json, reply: str) -> bool:
        if name not in self._jetstream.streams:
            return False
        stream = self._jetstream.stream(name)
        if not stream.config["allow_direct"]:
            return False
        if sequence := find_message(stream, request):
            message = stream.messages[sequence]
            head = (message.head or b"NATS/1.0\r\n\r\n").removesuffix(b"\r\n") + (
                f"Nats-Stream: {name}\r\nNats-Subject: {message.subject}\r\n"
                f"Nats-Sequence: {sequence}\r\n"
                f"Nats-Time-Stamp: {timestamp(message.time_ns)}\r\n\r\n"
            ).encode()
            self._router.send(reply, message.body, head)
        else:
            self._router.send(reply, head=status("404 Message Not Found"))
        return True

    def _acknowledge(self, subject: str, reply: str, answer: bytes) -> bool:
        stream, name, _, sequence, *_ = subject.removeprefix(_ACK).split(".")
        if not (consumer := self._jetstream.consumers.get(stream, {}).get(name)):
            return False
        consumer.acknowledge(int(sequence), answer)
        if reply:
            self._router.send(reply)
        return True

    def _append(self, stream: Stream, subject: str, reply: str, head: bytes, body: bytes) -> None:
        headers = parse_headers(head).items() if head else ()
        orders = {name: value for name, value in headers if name.startswith("Nats-")}
        message = Message(subject, head, body, orders, self._stamp())
        if "Nats-Batch-Id" not in orders:
            ack = stream.append(message)
        elif batch := self._add_to_batch(stream, message):
            ack = stream.append_all(batch)
        else:
            if reply:
                self._router.send(reply)
            return
        if not subject.startswith("$KV."):  # Leases are renewed even when there is nothing to do.
            self._world.scheduler.note_progress()
        if lost := next((one for one in self._acks_to_lose if overlap(one, subject)), None):
            self._acks_to_lose.remove(lost)
        else:
            self._answer(reply, ack)
        for consumer in self._jetstream.consumers[stream.name].values():
            consumer.deliver()

    def _add_to_batch(self, stream: Stream, message: Message) -> list[Message] | None:
        """The whole batch, if this message commits it."""
        if not stream.config["allow_atomic"]:
            raise ApiError(400, 10174, "atomic publish is disabled")
        batch_id = message.orders["Nats-Batch-Id"]
        batch = self._batches.pop(batch_id, [])
        batch.append(message)
        if int(message.orders["Nats-Batch-Sequence"]) != len(batch):
            raise ApiError(400, 10176, "atomic publish batch is incomplete")
        if "Nats-Batch-Commit" in message.orders:
            return [one._replace(time_ns=self._stamp()) for one in batch]
        self._batches[batch_id] = batch
        return None

    def _stamp(self) -> int:
        now_ns = self._world.running.time_ns()
        if tick_ns := round(self.clock_tick_s * 1e9):
            return now_ns - now_ns % tick_ns
        # Storing takes no virtual time, but on a real server it takes some microseconds.
        is_same_moment = 0 <= self._stamp_ns - now_ns < 10**8
        self._stamp_ns = self._stamp_ns + 1000 if is_same_moment else now_ns
        return self._stamp_ns
