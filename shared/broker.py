"""The connection to NATS, and the streams on it."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from .errors import SagalabError, describe
from .names import Channel, Names
from .settings import Settings

T = TypeVar("T")

# What any call can raise while the broker is down or choosing a leader.
OUTAGE = (nats.errors.Error, TimeoutError)
REQUEST_TIMEOUT_S = 2.0
# Longer than a cluster takes to replace a leader.
PATIENCE_S = 20.0
RETRY_S = 0.1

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


class _Client(Client):
    async def request(self, *arguments: Any, **options: Any) -> Msg:
        with heeding_cancellation():
            return await super().request(*arguments, **options)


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
    """Repeat a call through a leader election or a restart; `what` words the final error."""
    give_up_at = asyncio.get_running_loop().time() + PATIENCE_S
    while True:
        try:
            return await call()
        except OUTAGE as error:
            if asyncio.get_running_loop().time() > give_up_at:
                raise SagalabError(f"cannot {what}: {broker_says(error)}") from None
            await asyncio.sleep(RETRY_S)


def broker_says(error: BaseException) -> str:
    if isinstance(error, APIError):
        return error.description or "JetStream does not answer; is it enabled?"
    return "the broker does not answer" if isinstance(error, TimeoutError) else describe(error)


@asynccontextmanager
async def connect(settings: Settings, name: str = "client") -> AsyncIterator[Broker]:
    """Fails at once if the broker is unreachable; once connected, reconnects without end."""
    if not settings.nats_url:
        raise SagalabError("no broker: give --nats-url, or start a lab with `sagalab up`")
    servers = [url.strip() for url in settings.nats_url.split(",")]
    client = _Client()
    broker = Broker(client, settings)
    troubles: list[Exception] = []
    was_connected = False

    async def on_error(error: Exception) -> None:
        is_new = not troubles or str(error) != str(troubles[0])
        if is_new and was_connected:  # Before that, it becomes the error of `connect` itself.
            log.info("broker: %s", describe(error))
        troubles[:] = [error]

    async def on_reconnect() -> None:
        log.info("broker: reconnected")
        for callback in list(broker.on_reconnect):
            callback()

    async def on_close() -> None:
        broker.closed.set()

    try:
        await client.connect(
            servers,
            name=f"sagalab {name}",
            error_cb=on_error,
            reconnected_cb=on_reconnect,
            closed_cb=on_close,
            max_reconnect_attempts=1,
            ping_interval=5,
            **_connect_options(settings),
        )
    except (*OUTAGE, OSError, ValueError) as error:
        cause = describe(troubles[0] if troubles else error)
        where = ", ".join(_without_secret(url) for url in servers)
        raise SagalabError(f"cannot reach the broker at {where}: {cause}") from None
    client.options["max_reconnect_attempts"], was_connected = -1, True
    try:
        yield broker
    finally:
        with suppress(*OUTAGE, OSError):
            await asyncio.wait_for(client.close(), REQUEST_TIMEOUT_S)


def _connect_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "reconnect_time_wait": RETRY_S,
        "skip_subject_validation": True,  # Every subject is made of names that are checked.
    }
    for path in (settings.nats_creds, settings.tls_ca, settings.tls_cert, settings.tls_key):
        if path and not path.is_file():
            raise SagalabError(f"cannot reach the broker: there is no file {path}")
    if settings.nats_token:
        options["token"] = settings.nats_token.get_secret_value()
    if settings.nats_creds:
        options["user_credentials"] = str(settings.nats_creds)
    if settings.tls_ca or settings.tls_cert:
        options["tls"] = ssl.create_default_context(cafile=settings.tls_ca)
        if settings.tls_cert:
            options["tls"].load_cert_chain(settings.tls_cert, settings.tls_key)
    return options


def _without_secret(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return url.rpartition("@")[2]
