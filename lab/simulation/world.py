"""A simulated machine: its time, its network and its processes.

Theory of operation

Only one piece of code runs at any moment, and it takes no virtual time. Whatever does take time is
an entry in the scheduler's queue: a timer, bytes on a connection, the start or the end of blocking
work. The clock jumps from each entry to the next. The delays are drawn from the seed, and they
alone decide who goes first, so one seed gives one run and another seed gives another order.

Each process has an event loop of its own (loop.py), so ordinary asyncio code runs in it unchanged.
Within a loop, callbacks keep the order that asyncio promises. The broker is such a process too
(jetstream/), and clients reach it through nats-py.

A run repeats only if its code takes the time and its ids from the running `Process`. What would
leave the simulation altogether is refused (confinement.py).
"""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

from .confinement import confined, refusing_threads
from .errors import SimulationError
from .nats_py import repeatable_nats_py
from .network import Network
from .process import Kernel, Process
from .scheduler import START_US, Scheduler

T = TypeVar("T")

BEGINS = datetime(2030, 1, 1, tzinfo=UTC)
PATIENCE_S = 300.0
LIMIT_S = 4 * 3600.0
_STEPS_BETWEEN_COLLECTIONS = 100_000
_CALLS_SHOWN_MAX = 3


class World:
    def __init__(self, seed: int, *, begins: datetime = BEGINS) -> None:
        self.scheduler = Scheduler(seed, begins)
        self.network = Network(self.scheduler)
        self._kernel = Kernel(self.scheduler, self.network)
        self.processes = self._kernel.processes
        self.spawn = self._kernel.spawn

    def set_latencies(self, network_s_mean: float, thread_s_mean: float) -> None:
        self.network.latency_s_mean = network_s_mean
        self._kernel.thread_delay_s_mean = thread_s_mean

    @property
    def running(self) -> Process:
        return self._kernel.running

    def run(
        self,
        main: Callable[[], Coroutine[Any, Any, T]],
        *,
        name: str = "the story",
        patience_s: float = PATIENCE_S,
        limit_s: float = LIMIT_S,
    ) -> T:
        """Run `main` as a process, and end the world when it returns.

        Idle processes poll for ever, so an empty queue is not the only sign of a hopeless wait.
        It also gives up after `patience_s` without progress, and after `limit_s` in all. Both are
        virtual, and leaps of the calendar do not count.
        """
        with self._taking_over():
            self._kernel.running = story = self.spawn(name, main)
            try:
                self._run_until_exit(story, patience_s * 1e6, limit_s * 1e6)
            finally:
                self._end()
        if story.error:
            raise story.error
        return cast(T, story.main.result())

    def _run_until_exit(self, story: Process, patience_us: float, limit_us: float) -> None:
        scheduler, end_us = self.scheduler, START_US + limit_us
        for steps in count(1):
            gives_up_us = scheduler.progressed_us + patience_us
            has_stepped = scheduler.step(min(gives_up_us, end_us))
            if scheduler.failure:
                raise scheduler.failure
            if story.returncode is not None:
                return
            if not has_stepped:
                why = f"nothing has happened for {patience_us / 1e6:g} s of virtual time"
                if end_us < gives_up_us:
                    why = f"the limit of {limit_us / 1e6:g} s of virtual time is reached"
                raise SimulationError(
                    f"{story.name} still waits in {where_it_waits(story.main)}, and {why}"
                )
            if not steps % _STEPS_BETWEEN_COLLECTIONS:
                gc.collect()

    def _end(self) -> None:
        for process in self.processes:
            process.kill()
        disabled = logging.root.manager.disable
        logging.disable()
        try:
            for process in self.processes:
                process.enter()
                process.threads.close()
                process.loop.unwind()
        finally:
            logging.disable(disabled)

    @contextmanager
    def _taking_over(self) -> Iterator[None]:
        """Finalizers can close connections, so garbage is collected only at fixed steps."""
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        # Since Python 3.14 a thread, and no longer a loop, can be in only one task at a time.
        task = loop and asyncio.current_task()
        if loop and task:
            asyncio._leave_task(loop, task)
        was_collecting = gc.isenabled()
        gc.disable()
        sys.set_asyncgen_hooks(None, self._close_generator)
        try:
            with (
                repeatable_nats_py(lambda: self.running),
                confined(lambda: self.running),
                refusing_threads(),
            ):
                yield
        finally:
            asyncio._set_running_loop(loop)
            if loop and task:
                asyncio._enter_task(loop, task)
            sys.set_asyncgen_hooks(*hooks)
            if was_collecting:
                gc.enable()

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if self.running.returncode is None:
            self.running.loop.create_task(generator.aclose())


def where_it_waits(task: asyncio.Task[Any]) -> str:
    """The outermost of the calls in which a task waits."""
    calls, awaited = list[str](), cast(Any, task.get_coro())
    while (frame := getattr(awaited, "cr_frame", None)) and len(calls) < _CALLS_SHOWN_MAX:
        code, awaited = frame.f_code, awaited.cr_await
        calls.append(f"{code.co_name} ({Path(code.co_filename).name}:{frame.f_lineno})")
    return " > ".join(calls)
