"""The client for code that has no event loop, such as a Django view or a Celery task.

Each method runs the async client's method of the same name, in a thread that each process starts
on first use. A new method of `Client` needs one line here, and a new keyword none.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from ...shared.errors import OutcomeUnknown
from ...shared.host import this_host
from ...shared.settings import Settings
from ..core.saga import Saga
from ..workflows.flow import Returns
from .checkpoints import Checkpoints
from .client import TIMEOUT_S, Client
from .views import SagaView

P = ParamSpec("P")
T = TypeVar("T")


class _Link:
    """One process's connection, and the thread whose event loop it belongs to."""

    def __init__(self, settings: Settings | None) -> None:
        self._settings = settings
        # Guards `_loop`, so that no call is handed to a loop that is ending.
        self._lock = threading.Lock()
        self._loop: _Loop | None = None

    def run(self, call: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        with self._lock:
            self._loop = loop = self._loop or _Loop(self._settings)
            future = asyncio.run_coroutine_threadsafe(loop.call(call), loop.events)
        try:
            return future.result()
        except CancelledError:
            raise OutcomeUnknown("the client was closed during this call") from None
        finally:
            future.cancel()  # After Ctrl-C, or a signal handler's exception.

    def close(self, *, wait: bool) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop:
            loop.stop(wait=wait)


class _Loop:
    def __init__(self, settings: Settings | None) -> None:
        self.events = asyncio.new_event_loop()
        self._settings = settings
        self._connection = AsyncExitStack()
        self._connecting: asyncio.Task[Client] | None = None
        self._is_stopping = asyncio.Event()
        self._has_stopped = threading.Event()
        this_host().start_thread("sagalab client", self._run)

    async def call(self, call: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        """Callers that come together share one attempt to connect, and its error."""
        if self._connecting is None or _has_failed(self._connecting):
            self._connecting = asyncio.create_task(self._connect())
        return await call(await asyncio.shield(self._connecting))

    def stop(self, *, wait: bool) -> None:
        self.events.call_soon_threadsafe(self._is_stopping.set)
        if wait:
            self._has_stopped.wait()

    async def _connect(self) -> Client:
        await self._connection.aclose()
        return await self._connection.enter_async_context(Client.connect(self._settings))

    def _run(self) -> None:
        async def stay_open() -> None:
            async with self._connection:
                await self._is_stopping.wait()

        try:
            with asyncio.Runner(loop_factory=lambda: self.events) as runner:
                runner.run(stay_open())
        finally:
            self._has_stopped.set()


def _has_failed(connecting: asyncio.Task[Client]) -> bool:
    if not connecting.done():
        return False
    return bool(connecting.exception() or connecting.result().broker.client.is_closed)


def _abandon(links: dict[int, _Link]) -> None:
    """For a client that was not closed. The garbage collector may call it in the loop's thread."""
    if link := links.get(this_host().pid()):
        link.close(wait=False)


class _Runs(Protocol):
    def _run(self, call: Callable[[Any], Coroutine[Any, Any, T]]) -> T: ...


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Runs, P], T]:
    @wraps(method)
    def blocking(self: _Runs, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._run(lambda target: method(target, *arguments, **keywords))

    return blocking


class SyncClient:
    """`Client`'s methods, without `await`. One instance serves all threads, and survives a fork.

    It connects on first use, so it can be made when a module is imported. If that fails, or the
    broker closes the connection for good, the next call connects again.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings
        # By pid, since a server that forks in C runs no fork hooks. A child never touches its
        # parent's link, whose socket they share, and keeps it so that no finalizer does.
        self._links: dict[int, _Link] = {}
        weakref.finalize(self, _abandon, self._links).atexit = False

    @classmethod
    def connect(cls, settings: Settings | None = None) -> Self:
        """Connect now: `with SyncClient.connect() as client: ...`"""
        client = cls(settings)
        try:
            client._run(lambda _: asyncio.sleep(0))
        except BaseException:
            client.close()
            raise
        return client

    def close(self) -> None:
        """End this process's connection and thread. A later call starts them again."""
        self._link().close(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    start = _blocking(Client.start)
    wait = _blocking(Client.wait)
    run = _blocking(Client.run)
    send = _blocking(Client.send)
    ask = _blocking(Client.ask)
    cancel = _blocking(Client.cancel)
    terminate = _blocking(Client.terminate)
    retry = _blocking(Client.retry)
    resolve = _blocking(Client.resolve)
    record = _blocking(Client.record)
    preview = _blocking(Client.preview)

    if TYPE_CHECKING:  # A ParamSpec cannot carry overloads.

        @overload
        def get(
            self, saga: type[Returns[T]], id: str, *, timeout_s: float | None = TIMEOUT_S
        ) -> SagaView[T] | None: ...
        @overload
        def get(
            self, saga: type[Saga], id: str, *, timeout_s: float | None = TIMEOUT_S
        ) -> SagaView[None] | None: ...
        def get(self, *arguments: Any, **keywords: Any) -> Any: ...

        @overload
        def result(
            self, saga: type[Returns[T]], id: str, *, timeout_s: float | None = None
        ) -> T: ...
        @overload
        def result(self, saga: type[Saga], id: str, *, timeout_s: float | None = None) -> None: ...
        def result(self, *arguments: Any, **keywords: Any) -> Any: ...

    else:
        get = _blocking(Client.get)
        result = _blocking(Client.result)

    def checkpoints(
        self, saga: type[Saga] | str, partition: int | None = None
    ) -> "SyncCheckpoints":
        return SyncCheckpoints(self, saga, partition)

    def _run(self, call: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        return self._link().run(call)

    def _link(self) -> _Link:
        return self._links.setdefault(this_host().pid(), _Link(self._settings))


class SyncCheckpoints:
    """`Checkpoints`' methods, without `await`."""

    def __init__(self, client: SyncClient, saga: type[Saga] | str, partition: int | None) -> None:
        # The name under which changes are recorded, if it is not that of this process's user.
        self.who: str | None = None
        self._client = client
        self._log = saga, partition

    show = _blocking(Checkpoints.show)
    skip = _blocking(Checkpoints.skip)
    unpark = _blocking(Checkpoints.unpark)
    skip_parked = _blocking(Checkpoints.skip_parked)
    preview_reset = _blocking(Checkpoints.preview_reset)
    reset = _blocking(Checkpoints.reset)
    rebase = _blocking(Checkpoints.rebase)
    trim = _blocking(Checkpoints.trim)
    prune = _blocking(Checkpoints.prune)
    repartition = _blocking(Checkpoints.repartition)
    resubmit = _blocking(Checkpoints.resubmit)

    def _run(self, call: Callable[[Checkpoints], Coroutine[Any, Any, T]]) -> T:
        async def on_checkpoints(client: Client) -> T:
            checkpoints = client.checkpoints(*self._log)
            checkpoints.who = self.who or checkpoints.who
            return await call(checkpoints)

        return self._client._run(on_checkpoints)
