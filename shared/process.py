"""What every serving process has: a broker connection, a tracer and a fault injector."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import Any

from .faults.injector import Injector
from .jetstream.broker import Broker, connect
from .settings import Settings
from .tracing.tracer import Tracer


@dataclass(frozen=True)
class Process:
    name: str
    settings: Settings
    broker: Broker
    tracer: Tracer
    injector: Injector

    async def run(self, *coroutines: Coroutine[Any, Any, object]) -> None:
        await together(*coroutines, self.broker.wait_closed())


@asynccontextmanager
async def open_process(settings: Settings, service: str, name: str) -> AsyncIterator[Process]:
    with closing(Tracer(service, enabled=settings.trace)) as tracer:
        async with connect(settings, name) as broker:
            yield Process(name, settings, broker, tracer, Injector(settings.faults, name, tracer))


async def together(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run coroutines concurrently.

    The first to fail cancels the others, and its error is raised by itself, not in an
    ExceptionGroup.
    """
    try:
        async with asyncio.TaskGroup() as tasks:
            for coroutine in coroutines:
                tasks.create_task(coroutine)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def stopping_cleanly(
    coroutine: Coroutine[Any, Any, object], wind_down: Callable[[], Awaitable[object]]
) -> None:
    """Run a coroutine.

    When cancelled, first await `wind_down`, and only then cancel the coroutine. A second
    cancellation stops it at once.
    """
    task = asyncio.create_task(coroutine)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        winding_down = asyncio.ensure_future(wind_down())
        try:
            await asyncio.wait([task, winding_down], return_when=asyncio.FIRST_COMPLETED)
        finally:
            winding_down.cancel()
            task.cancel()
            await asyncio.wait([task, winding_down])
        raise
    task.result()
