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

    async def run(self, *jobs: Coroutine[Any, Any, object]) -> None:
        await together(*jobs, self.broker.wait_closed())


@asynccontextmanager
async def open_process(settings: Settings, service: str, name: str) -> AsyncIterator[Process]:
    with closing(Tracer(service, enabled=settings.trace)) as tracer:
        async with connect(settings, name) as broker:
            yield Process(name, settings, broker, tracer, Injector(settings.faults, name, tracer))


async def together(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs side by side. The first to fail ends the others, and its error is raised bare."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for job in jobs:
                tasks.create_task(job)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def stopping_cleanly(
    job: Coroutine[Any, Any, object], wind_down: Callable[[], Awaitable[object]]
) -> None:
    """Run a job. A cancellation reaches it only after `wind_down`, or with a second one."""
    task = asyncio.create_task(job)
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
