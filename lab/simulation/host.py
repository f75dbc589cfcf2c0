"""The host that sagalab's code sees in a simulation: whichever process is running."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from ...shared.alarm import Alarm
from ...shared.blocking import Worker
from ...shared.host import Host
from .world import World

T = TypeVar("T")

_FORGETTING_CHANCE = 0.25


class SimulatedHost(Host):
    is_simulated = True

    def __init__(self, world: World, root: Path) -> None:
        self._root = root.resolve()
        self._world = world
        self._scheduler = world.scheduler

    def monotonic(self) -> float:
        return self._scheduler.now_us / 1e6

    def time_ns(self) -> int:
        return self._world.running.time_ns()

    def sleep(self, seconds: float) -> None:
        self._world.running.sleep(seconds)

    async def wait(self, seconds: float, *, may_end_late: bool = False) -> None:
        scheduler, alarm = self._scheduler, Alarm()
        end_us = scheduler.calendar_us + seconds * 1e6
        withdraw = self._watch_leaps(lambda length_us: alarm.ring(), 0 if may_end_late else end_us)
        try:
            while (left_us := end_us - scheduler.calendar_us) > 0:
                await alarm.wait(left_us / 1e6)
        finally:
            withdraw()

    def on_leap(self, notice: Callable[[int], None]) -> None:
        self._watch_leaps(notice, 0)

    def _watch_leaps(self, notice: Callable[[int], None], stop_us: float) -> Callable[[], object]:
        """Until the process ends, or the returned function is called."""
        watchers = self._scheduler.leap_watchers
        watchers[notice] = stop_us
        forget = partial(watchers.pop, notice, None)
        withdraw = self._world.running.at_exit(forget)
        return lambda: (withdraw(), forget())

    def dice(self) -> Random:
        return self._world.running.dice

    def random_bytes(self, count: int) -> bytes:
        return self.dice().randbytes(count)

    def forgets(self) -> bool:
        return self.dice().random() < _FORGETTING_CHANCE

    def pid(self) -> int:
        return self._world.running.pid

    def name(self) -> str:
        return "simulated"

    def locate(self, directory: Path) -> str:
        return os.path.relpath(directory, self._root)

    def deployment(self) -> str:
        return self._world.running.deployment

    def start_thread(self, name: str, work: Callable[[], None]) -> None:
        work()

    def die(self) -> None:
        self._world.running.die()

    def freeze(self) -> None:
        """Its code goes on to the next `await`, where a real process would stop at once."""
        self._world.running.freeze()

    def connect_sqlite(self, path: Path, **options: Any) -> sqlite3.Connection:
        """Whichever thread kills the process closes the connection."""
        db: sqlite3.Connection = sqlite3.connect(path, check_same_thread=False, **options)
        db.execute("PRAGMA synchronous = OFF")
        db.create_function("randomblob", 1, self.random_bytes)
        return db

    @asynccontextmanager
    async def sqlite_thread(
        self, connect: Callable[[], sqlite3.Connection]
    ) -> AsyncIterator["_SqliteThread"]:
        worker = Worker("sqlite")
        connection = await worker.run(connect)
        # A killed process's open transaction is rolled back, and its lock on the file freed.
        withdraw = self._world.running.at_exit(connection.close)
        try:
            yield _SqliteThread(worker, connection)
        finally:
            await asyncio.shield(worker.run(connection.close))
            withdraw()


class _SqliteThread:
    def __init__(self, worker: Worker, connection: sqlite3.Connection) -> None:
        self._worker = worker
        self._connection = connection

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """As with aiosqlite, it runs even if its caller is cancelled first."""
        job = self._worker.run(lambda: work(self._connection))
        job.add_done_callback(asyncio.Future.exception)  # Its caller may have gone.
        return await asyncio.shield(job)
