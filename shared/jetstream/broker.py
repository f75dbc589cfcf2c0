"""The connection to NATS, and the streams on it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import unquote

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from ..errors import SagalabError, describe
from ..settings import Settings
from ..wire.subjects import Channel, Names
from .access import access_options, is_refused_login, server_urls, unreachable

T = TypeVar("T")

# What any call can raise while the broker is down or choosing a leader.
OUTAGE = (nats.errors.Error, TimeoutError)
REQUEST_TIMEOUT_S = 2.0
# Longer than a cluster takes to replace a leader.
PATIENCE_S = 20.0
RETRY_S = 0.1
# A frozen node keeps its connections open. It is left after this many unanswered pings.
PING_S, PINGS_UNANSWERED_MAX = 1, 3
# A server closes the connection over a protocol line of more than 4,096 bytes.
_SUBJECTS_LENGTH_MAX = 4000

# Remedies by JetStream's error code: first for permanent errors, then for those that may pass.
_LASTING_REFUSALS = {
    10074: "set replicas to 1, or name a cluster in nats_url",
    10113: "give each stream a size with --stream-bytes-max",
    10122: "lower --stream-bytes-max",
}
_REMEDIES = _LASTING_REFUSALS | {
    10026: "raise the account's max_consumers",
    10027: "raise the account's max_streams",
    10047: "lower --stream-bytes-max, or give JetStream more storage",
}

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


class _Client(Client):
    """nats-py's client, with fixes for the cases in which it would hang or be disconnected for
    good.
    """

    decodes_login = True
    _announced_payload_max: int | None = None

    @property
    def max_payload(self) -> int:
        return self._announced_payload_max or super().max_payload

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        """An account's own limit is announced after the greeting, where nats-py ignores it."""
        if not initial_connection and info.get("max_payload", 0) > 0:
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
            lines = "".join([f"{key}: {value}\r\n" for key, value in headers.items()])
            size += len(f"NATS/1.0\r\n{lines}\r\n".encode())
        if size > self.max_payload:
            raise MessageTooLarge(size, self.max_payload)
        if len(subject.encode()) + len(reply) > _SUBJECTS_LENGTH_MAX:
            raise nats.errors.BadSubjectError
        await super().publish(subject, payload, reply, headers)

    async def request(self, *arguments: Any, **options: Any) -> Msg:
        with heeding_cancellation():
            return await super().request(*arguments, **options)

    async def _attempt_reconnect(self) -> None:
        """nats-py first waits for the old socket to drain, which a frozen node never lets it."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        await super()._attempt_reconnect()

    def _setup_server_pool(self, connect_url: list[str]) -> None:
        """nats-py sends a URL's user and password without undoing their percent-encoding."""
        super()._setup_server_pool(connect_url)
        for server in self._server_pool:
            if self.decodes_login and server.url_credentials:
                user, password = server.url_credentials
                server.url_credentials = unquote(user), password and unquote(password)


class Broker:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client
        self.js = client.jetstream(timeout=REQUEST_TIMEOUT_S)
        self.names = Names(settings.namespace)
        self.settings = settings
        self.closed = asyncio.Event()
        self.on_reconnect: set[Callable[[], object]] = set()

    @property
    def reconnects(self) -> int:
        return self.client.stats["reconnects"]

    async def ensure(self, channel: Channel) -> None:
        """Create a stream that is missing. One that exists keeps what its operator has set."""
        config = api.StreamConfig(
            name=channel.stream,
            subjects=[channel.subject],
            retention=api.RetentionPolicy.WORK_QUEUE if channel.is_queue else None,
            storage=api.StorageType.FILE,
            num_replicas=self.settings.replicas,
            max_bytes=self.settings.stream_bytes_max,
            discard=api.DiscardPolicy.NEW,  # A full stream must refuse, not forget.
        )
        await self.ensure_stream(channel.stream, lambda: self.js.add_stream(config))

    async def ensure_stream(self, stream: str, create: Callable[[], Awaitable[object]]) -> None:
        try:
            await self.js.stream_info(stream)
        except NotFoundError:
            if not self.settings.create_schema:
                raise SagalabError(
                    f"stream {stream} does not exist, and create_schema is off"
                ) from None
            await create()

    async def wait_closed(self) -> None:
        """Fails when the server has ended the connection for good, so that the process ends."""
        await self.closed.wait()
        raise SagalabError(f"the broker closed the connection: {self.client.last_error}")


async def patiently(what: str, call: Callable[[], Awaitable[T]]) -> T:
    """Retry a call during a leader election or a restart. `what` names it in the final error."""
    give_up_at = asyncio.get_running_loop().time() + PATIENCE_S
    while True:
        try:
            return await call()
        except OUTAGE as error:
            if _is_lasting(error) or asyncio.get_running_loop().time() > give_up_at:
                raise SagalabError(f"cannot {what}: {broker_says(error)}") from None
            await asyncio.sleep(RETRY_S)


def _is_lasting(error: BaseException) -> bool:
    if isinstance(error, APIError):
        return error.err_code in _LASTING_REFUSALS
    return isinstance(error, MessageTooLarge)


def broker_says(error: BaseException) -> str:
    if isinstance(error, APIError):
        if remedy := _REMEDIES.get(error.err_code or 0):
            return f"{error.description}; {remedy}"
        return error.description or "JetStream does not answer; is it enabled?"
    if isinstance(error, MessageTooLarge):
        return str(error)
    return "the broker does not answer" if isinstance(error, TimeoutError) else describe(error)


@asynccontextmanager
async def connect(settings: Settings, name: str = "client") -> AsyncIterator[Broker]:
    """Fails at once if the broker is unreachable; once connected, reconnects without end."""
    urls = server_urls(settings)
    broker = await _open(urls, settings, name, decodes_login=True)
    is_refused = isinstance(broker, Exception) and is_refused_login(broker)
    if is_refused and any(unquote(url) != url for url in urls):
        # Release 0.1.0 sent a password as it was written, so one with a literal % must still work.
        broker = await _open(urls, settings, name, decodes_login=False)
    if isinstance(broker, Exception):
        raise unreachable(urls, broker, settings)
    try:
        yield broker
    finally:
        await _close(broker.client)


async def _open(
    urls: list[str], settings: Settings, name: str, *, decodes_login: bool
) -> Broker | Exception:
    """The connection, or the reason why there is none."""
    client = _Client()
    client.decodes_login = decodes_login
    broker = Broker(client, settings)
    trouble: Exception | None = None
    was_connected = False

    async def on_error(error: Exception) -> None:
        nonlocal trouble
        if was_connected and (trouble is None or str(error) != str(trouble)):
            log.info("broker: %s", describe(error))
        # While first connecting, a refused login is more useful to report than a node that is down.
        if was_connected or not (trouble and is_refused_login(trouble)):
            trouble = error

    async def on_reconnect() -> None:
        log.info("broker: reconnected")
        for callback in list(broker.on_reconnect):
            callback()

    async def on_close() -> None:
        broker.closed.set()

    try:
        await client.connect(
            urls,
            name=f"sagalab {name}",
            error_cb=on_error,
            reconnected_cb=on_reconnect,
            closed_cb=on_close,
            max_reconnect_attempts=1,
            reconnect_time_wait=RETRY_S,  # type: ignore[arg-type]
            ping_interval=PING_S,
            max_outstanding_pings=PINGS_UNANSWERED_MAX,
            skip_subject_validation=True,  # Every subject is made of names that are checked.
            **access_options(settings),
        )
    except (*OUTAGE, OSError, ValueError) as error:
        return trouble or error
    client.options["max_reconnect_attempts"], was_connected = -1, True
    try:
        with suppress(*OUTAGE), heeding_cancellation():
            await client.flush(int(REQUEST_TIMEOUT_S))  # By then `max_payload` is the account's.
    except asyncio.CancelledError:
        await _close(client)
        raise
    return broker


async def _close(client: Client) -> None:
    with suppress(*OUTAGE, OSError):
        await asyncio.wait_for(client.close(), REQUEST_TIMEOUT_S)
