"""The connection to NATS, and the streams on it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import nats.errors
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from ..errors import SagalabError, describe
from ..host import this_host
from ..settings import Settings
from ..wire.subjects import Channel, Names
from .access import access_options, is_refused_login, server_urls, unreachable
from .context import JetStream
from .nats_client import MessageTooLarge as MessageTooLarge
from .nats_client import NatsClient
from .nats_client import heeding_cancellation as heeding_cancellation
from .permissions import NotPermitted as NotPermitted
from .stream_checks import check_keeps_messages

T = TypeVar("T")

# What any call can raise while the broker is down or choosing a leader.
OUTAGE = (nats.errors.Error, TimeoutError)
REQUEST_TIMEOUT_S = 2.0
# Longer than a cluster takes to replace a leader.
PATIENCE_S = 20.0
RETRY_S = 0.1
# A frozen node keeps its connections open. It is left after this many unanswered pings.
PING_S, PINGS_UNANSWERED_MAX = 1, 3
_ATOMIC_BATCHES_SINCE = (2, 12)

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


class Broker:
    def __init__(self, client: NatsClient, settings: Settings) -> None:
        self.client = client
        self.js = JetStream(client, timeout=REQUEST_TIMEOUT_S)
        self.names = Names(settings.namespace)
        self.settings = settings
        self.closed = asyncio.Event()
        self.on_reconnect: dict[Callable[[], object], None] = {}
        self._pid = this_host().pid()
        self._loop = asyncio.get_running_loop()

    def check_caller(self) -> None:
        """The connection works only in the process and the event loop that opened it."""
        if this_host().pid() != self._pid:
            raise SagalabError("this client was connected before a fork: connect in each worker")
        if asyncio.get_running_loop() is not self._loop:
            raise SagalabError(
                "this client was connected in another event loop, so nothing was sent: connect in "
                "this one, or hand the call to the client's with asyncio.run_coroutine_threadsafe"
            )

    @property
    def reconnects(self) -> int:
        return self.client.stats["reconnects"]

    @property
    def uses_atomic_batches(self) -> bool:
        is_wanted = self.settings.atomic_batches
        return is_wanted and self.client.server_is_at_least(_ATOMIC_BATCHES_SINCE)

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
            allow_atomic=self.uses_atomic_batches or None,
        )
        await self.ensure_lasting(config)

    async def info(self, channel: Channel) -> api.StreamInfo:
        """A stream that the broker has lost is made anew, so that its reader finds it empty."""
        try:
            return await self.js.stream_info(channel.stream)
        except NotFoundError:
            await self.ensure(channel)
            return await self.js.stream_info(channel.stream)

    async def ensure_lasting(self, config: api.StreamConfig) -> None:
        """Create a stream that is missing, and refuse one that would forget its messages."""
        if found := await self.ensure_stream(str(config.name), lambda: self.js.add_stream(config)):
            check_keeps_messages(found)

    async def ensure_stream(
        self, stream: str, create: Callable[[], Awaitable[object]]
    ) -> api.StreamConfig | None:
        """Returns the stream's configuration if it was there already."""
        try:
            return (await self.js.stream_info(stream)).config
        except NotFoundError:
            if not self.settings.create_schema:
                raise SagalabError(
                    f"stream {stream} does not exist, and create_schema is off; "
                    "start once with it on"
                ) from None
            await create()
            return None

    async def wait_closed(self) -> None:
        """Fails when the server has ended the connection for good, so that the process ends."""
        await self.closed.wait()
        if self.client.last_error is None:
            raise SagalabError("the connection to the broker is closed")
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
    return isinstance(error, MessageTooLarge | NotPermitted)


def broker_says(error: BaseException) -> str:
    if isinstance(error, APIError):
        if remedy := _REMEDIES.get(error.err_code or 0):
            return f"{error.description}; {remedy}"
        return error.description or "JetStream does not answer; is it enabled?"
    if isinstance(error, MessageTooLarge | NotPermitted):
        return str(error)
    return "the broker does not answer" if isinstance(error, TimeoutError) else describe(error)


@asynccontextmanager
async def connect(settings: Settings, name: str = "client") -> AsyncIterator[Broker]:
    """Fails at once if the broker is unreachable; once connected, reconnects without end."""
    urls = server_urls(settings)
    broker = await _open(urls, settings, name)
    if isinstance(broker, Exception):
        raise unreachable(urls, broker, settings)
    try:
        yield broker
    finally:
        await _close(broker.client)


async def _open(urls: list[str], settings: Settings, name: str) -> Broker | Exception:
    """The connection, or the reason why there is none."""
    client = NatsClient()
    broker = Broker(client, settings)
    trouble: Exception | None = None
    was_connected = False

    async def on_error(error: Exception) -> None:
        nonlocal trouble
        if client.denials.note(str(error)):
            return
        if was_connected and (trouble is None or str(error) != str(trouble)):
            log.info("broker: %s", describe(error))
        # While first connecting, a refused login is more useful to report than a node that is down.
        if was_connected or not (trouble and is_refused_login(trouble)):
            trouble = error

    async def on_reconnect() -> None:
        log.info("broker: reconnected")
        client.trust_announced_limits()
        for callback in list(broker.on_reconnect):
            callback()

    async def on_close() -> None:
        broker.closed.set()

    try:
        with heeding_cancellation():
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
    except asyncio.CancelledError:
        if client.is_connected:
            await _close(client)
        raise
    client.options["max_reconnect_attempts"], was_connected = -1, True
    try:
        await _check_inbox(client)  # After its round trip, `max_payload` is the account's.
    except NotPermitted as error:
        await _close(client)
        return SagalabError(str(error))
    except OUTAGE:
        pass  # It reconnects.
    except asyncio.CancelledError:
        await _close(client)
        raise
    return broker


async def _check_inbox(client: NatsClient) -> None:
    """A user who may not subscribe to an inbox would never get an answer to anything."""
    inbox = f"{client.new_inbox()}.*"
    async with client.denials.interrupting(inbox):
        await (await client.subscribe(inbox)).unsubscribe()
        with heeding_cancellation():
            await client.flush(int(REQUEST_TIMEOUT_S))


async def _close(client: NatsClient) -> None:
    with suppress(*OUTAGE, OSError):
        await asyncio.wait_for(client.close(), REQUEST_TIMEOUT_S)
