"""nats-py's client, with fixes for the cases in which it would hang or be disconnected for good,
and with shorter ways in and out for the messages that make up nearly all traffic.

This is the only module that uses nats-py's private members, and pyproject.toml pins its minor
version for that reason. Of the shorter ways, `send` and `listen` each halve the CPU time of a
message: 8 microseconds in place of 16, for 400 bytes sent to oneself through a server.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import nats.errors
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, NO_RESPONDERS_STATUS, Client, Srv
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.aio.transport import TcpTransport

from .permissions import Denials, NotPermitted

# A server closes the connection over a protocol line of more than 4,096 bytes.
_SUBJECTS_LENGTH_MAX = 4000
_DRAIN_S_MAX = 0.5

log = logging.getLogger("sagalab.broker")


@contextmanager
def heeding_cancellation() -> Iterator[None]:
    """nats-py waits with `asyncio.wait_for`, which before Python 3.12 swallows a cancellation
    that comes together with the answer. A loop that was told to end would then run for ever."""
    task = asyncio.current_task()
    requests = task.cancelling() if task else 0
    try:
        yield
    finally:
        if task and task.cancelling() > requests:
            raise asyncio.CancelledError


class MessageTooLarge(nats.errors.MaxPayloadError):
    """Nothing was sent, and sending it again cannot help until the broker's limit is raised."""

    def __init__(self, size: int, limit: int) -> None:
        super().__init__(size, limit)

    def __str__(self) -> str:
        size, limit = self.args
        return (
            f"the message is {size:,} bytes with its headers, "
            f"and the broker's max_payload is {limit:,}; raise that limit"
        )


def encode_headers(headers: dict[str, str]) -> bytes:
    lines = "".join([f"{key}: {value}\r\n" for key, value in headers.items()])
    return f"NATS/1.0\r\n{lines}\r\n".encode()


class Incoming(Msg):
    """A message from `NatsClient.listen`."""

    # Whether its reader has acknowledged it or handed it back.
    is_answered = False


class _Socket(TcpTransport):
    """nats-py expects a write to a lost connection to do nothing, as it does in asyncio's own loop.

    uvloop raises a RuntimeError, which would end a reconnection or the process.
    """

    def __init__(self, connected: TcpTransport) -> None:
        vars(self).update(vars(connected))

    def write(self, payload: bytes) -> None:
        self.writelines([payload])

    def writelines(self, payload: Iterable[bytes]) -> None:
        if self._io_writer and not self._io_writer.is_closing():
            self._io_writer.writelines(payload)


class NatsClient(Client):
    _announced_payload_max: int | None = None
    # A new connection's greeting has the server's limit, and the account's follows a moment later.
    # Until then the last connection's limit holds too.
    _last_payload_max: int | None = None

    def __init__(self) -> None:
        super().__init__()
        self.denials = Denials()
        # By the subscription's id.
        self._takers: dict[int, Callable[[Incoming], object]] = {}
        self._answer_inbox = ""
        self._numbers = itertools.count()
        # By the subject on which each awaits its answer.
        self._requests: dict[str, asyncio.Future[Msg | Exception]] = {}

    @property
    def max_payload(self) -> int:
        announced = self._announced_payload_max or super().max_payload
        return min(announced, self._last_payload_max or announced)

    def trust_announced_limits(self) -> None:
        """Call it once a new connection has made a round trip."""
        self._last_payload_max = None

    def server_is_at_least(self, release: tuple[int, int]) -> bool:
        version = self.connected_server_version
        return (version.major, version.minor) >= release

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        """An account's own limit is announced after the greeting, where nats-py ignores it."""
        if info.get("max_payload", 0) > 0:
            self._announced_payload_max = info["max_payload"]
        await super()._process_info(info, initial_connection)

    async def publish(
        self,
        subject: str,
        payload: bytes = b"",
        reply: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """The server counts the headers towards its limit, and nats-py does not."""
        size = len(payload)
        if headers is not None:
            size += len(encode_headers(headers))
        if size > self.max_payload:
            raise MessageTooLarge(size, self.max_payload)
        if len(subject.encode()) + len(reply) > _SUBJECTS_LENGTH_MAX:
            raise nats.errors.BadSubjectError
        await super().publish(subject, payload, reply, headers)

    def send(
        self, subject: str, payload: bytes = b"", reply: str = "", headers: bytes = b""
    ) -> None:
        """Publish a message whose subject and size the caller has checked, without waiting.

        `headers` come from `encode_headers`. After large messages, call `keep_up`.
        """
        if headers:
            line = f"HPUB {subject} {reply} {len(headers)} {len(headers) + len(payload)}\r\n"
        else:
            line = f"PUB {subject} {reply} {len(payload)}\r\n"
        self._write(b"".join((line.encode(), headers, payload, b"\r\n")))

    def _write(self, command: bytes) -> None:
        self._pending.append(command)
        self._pending_data_size += len(command)
        if self._flush_queue is not None and self._flush_queue.empty() and self.is_connected:
            self._flush_queue.put_nowait(asyncio.Future())

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """nats-py writes its PING ahead of what it has buffered, so that takes a second one."""
        if self._pending:
            await super().flush(timeout)
        await super().flush(timeout)

    async def keep_up(self) -> None:
        """Wait for the socket if more has been sent than nats-py would buffer."""
        if self._pending_data_size > self._max_pending_size:
            with heeding_cancellation():
                await self._flush_pending(force_flush=True)

    async def listen(
        self, subject: str, take: Callable[[Incoming], object]
    ) -> Callable[[], Awaitable[None]]:
        """Subscribe, and return the function that unsubscribes.

        `take` is called as each message is read, without nats-py's queue and task in between. A
        stream's message comes without its headers, which are slow to parse.
        """
        subscription = await self.subscribe(subject)
        self._takers[subscription._id] = take

        async def unsubscribe() -> None:
            self._takers.pop(subscription._id, None)
            await subscription.unsubscribe()

        return unsubscribe

    async def drain_and_unsubscribe(self, subscription: Subscription) -> None:
        """After a drain that has failed, nats-py would subscribe again when it reconnects."""
        try:
            if self.is_connected:
                with suppress(nats.errors.Error, TimeoutError):
                    async with asyncio.timeout(_DRAIN_S_MAX):
                        await subscription.drain()  # type: ignore[no-untyped-call]
        finally:
            subscription._stop_processing()
            self._remove_sub(subscription._id)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        """nats-py's own UNSUB is lost or left out around a reconnection, which may still subscribe.

        The server would go on giving such a subscription its share of a queue group's messages.
        """
        if self._subs.pop(sid, None):
            self._write(f"UNSUB {sid}\r\n".encode())

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if (take := self._takers.get(sid)) is None:
            return await super()._process_msg(sid, subject, reply, data, headers)
        parsed = await self._process_headers(headers) if headers and not reply else None
        try:
            take(Incoming(self, subject.decode(), reply.decode(), data, parsed))
        except Exception:  # It would otherwise end the task that reads the socket.
            log.exception("cannot take a message on %s", subject.decode())

    async def request(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float = 0.5,
        old_style: bool = False,
        headers: dict[str, Any] | None = None,
    ) -> Msg:
        """As nats-py's, but a refused subject ends it at once, and the answer wakes the caller
        without two other tasks in between.
        """
        if not self._answer_inbox:
            inbox = self.new_inbox()
            await self.listen(f"{inbox}.*", lambda answer: self._settle(answer.subject, answer))
            self._answer_inbox = inbox
        loop, reply = asyncio.get_running_loop(), f"{self._answer_inbox}.{next(self._numbers)}"

        def on_denial(denial: NotPermitted) -> None:
            if denial.subject == subject.lower():
                self._settle(reply, denial)

        self._requests[reply] = settled = loop.create_future()
        self.denials.listeners.add(on_denial)
        timer = loop.call_later(timeout, self._settle, reply, nats.errors.TimeoutError())
        try:
            with heeding_cancellation():
                await self.publish(subject, payload, reply, headers)
            outcome: Msg | Exception = await settled
        finally:
            timer.cancel()
            self.denials.listeners.discard(on_denial)
            del self._requests[reply]
        if isinstance(outcome, Exception):
            raise outcome
        if outcome.headers and outcome.headers.get("Status") == NO_RESPONDERS_STATUS:
            raise nats.errors.NoRespondersError
        return outcome

    def _settle(self, reply: str, outcome: Msg | Exception) -> None:
        if (settled := self._requests.get(reply)) and not settled.done():
            settled.set_result(outcome)

    async def _connect_to_server(self, s: Srv) -> None:
        await super()._connect_to_server(s)
        if isinstance(self._transport, TcpTransport):
            self._transport = _Socket(self._transport)

    async def _attempt_reconnect(self) -> None:
        """nats-py first waits for the old socket to drain, which a frozen node never lets it."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._last_payload_max = self.max_payload
        self.denials.forget()
        await super()._attempt_reconnect()

    def _setup_server_pool(self, connect_url: list[str]) -> None:
        """nats-py sends a URL's user and password without undoing their percent-encoding."""
        super()._setup_server_pool(connect_url)
        for server in self._server_pool:
            if server.url_credentials:
                user, password = server.url_credentials
                server.url_credentials = unquote(user), password and unquote(password)
