"""What every serving process has: a broker connection, a tracer and a fault injector."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from .errors import describe
from .faults.injector import Injector
from .jetstream.broker import Broker, connect
from .settings import Settings
from .tracing.tracer import Tracer

log = logging.getLogger("sagalab.process")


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

    The first to fail cancels the others, and its error is raised once they have ended. Unlike in a
    `TaskGroup`, no error takes the place of a cancellation: the caller might handle it and go on.
    """
    errors: list[BaseException] = []

    def note_error(task: asyncio.Task[object]) -> None:
        if not task.cancelled() and (error := task.exception()):
            errors.append(error)

    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    for task in tasks:
        task.add_done_callback(note_error)
    cancellation, is_stopping = None, False
    while running := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
        except asyncio.CancelledError as error:
            cancellation = error
        if not is_stopping:  # Only once, so that no clean-up is cut short.
            is_stopping = True
            for task in tasks:
                task.cancel()
    if cancellation and errors:
        log.warning("an error came while stopping: %s", describe(errors[0]))
    if cancellation or errors:
        raise cancellation or errors[0]


@contextmanager
def in_background(*coroutines: Coroutine[Any, Any, object]) -> Iterator[None]:
    """Run coroutines for as long as the block lasts. An error of theirs is raised at its end."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        yield
    finally:
        for ended in [task for task in tasks if not task.cancel()]:
            ended.result()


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
