"""What code gets from the machine that it runs on: the time, chance, and its own process.

A simulation (lab/simulation) puts its own host in place of the real one. So nothing else may read
a clock, draw an id or start a thread; a lint rule sees to that.
"""

import asyncio
import os
import signal
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, Protocol, TypeVar, cast

import aiosqlite

T = TypeVar("T")


class ConnectionThread(Protocol):
    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T: ...


class _SqliteThread(aiosqlite.Connection):
    """aiosqlite's connection with one more method, which is written as its own methods are.

    Those run one statement each. They cannot serve a participant's handler, which is a plain
    function that reads and writes inside the transaction. And a transaction of eight statements
    takes 60 microseconds of CPU time as one function, but 480 as awaited statements.
    `_execute` and `_conn` are not public, so pyproject.toml pins the minor version.
    """

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return cast(T, await self._execute(work, self._conn))  # type: ignore[no-untyped-call]


class Host:
    # A simulation may set it, so that a few sagas reach what a thousand would. See `lowered`.
    limit_max = sys.maxsize

    is_simulated = False

    def monotonic(self) -> float:
        return time.monotonic()

    def time_ns(self) -> int:
        return time.time_ns()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, seconds: float, *, may_end_late: bool = False) -> None:
        """A sleep that counts a simulation's leaps. They stop at its end unless it may end late."""
        await asyncio.sleep(seconds)

    def on_leap(self, notice: Callable[[int], None]) -> None:
        """`notice` gets the microseconds of each leap of a simulation."""

    def dice(self) -> Random:
        return _generator_of(os.getpid())

    def random_bytes(self, count: int) -> bytes:
        """Unlike the dice, these cannot be foretold from earlier ones."""
        return os.urandom(count)

    def forgets(self) -> bool:
        """Whether a cache drops this entry for no reason, to show that nothing depends on it."""
        return False

    def pid(self) -> int:
        return os.getpid()

    def name(self) -> str:
        return socket.gethostname()

    def locate(self, directory: Path) -> str:
        """What tells a directory from the others on this host."""
        return str(directory.resolve())

    def deployment(self) -> str | None:
        """What tells this process's code from that of another deploy, if its modules do not."""
        return None

    def start_thread(self, name: str, work: Callable[[], None]) -> None:
        """For blocking work that waits for a part of itself, and may leave that part behind."""
        threading.Thread(target=work, name=name, daemon=True).start()

    def die(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def freeze(self) -> None:
        """Until another process wakes this one."""
        os.kill(os.getpid(), signal.SIGSTOP)

    def connect_sqlite(self, path: Path, **options: Any) -> sqlite3.Connection:
        db: sqlite3.Connection = sqlite3.connect(path, **options)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync leaves data in the drive's cache.
        return db

    def sqlite_thread(
        self, connect: Callable[[], sqlite3.Connection]
    ) -> AbstractAsyncContextManager[ConnectionThread]:
        thread = _SqliteThread(connect, iter_chunk_size=64)
        return cast(AbstractAsyncContextManager[ConnectionThread], thread)


@lru_cache(maxsize=1)
def _generator_of(pid: int) -> Random:
    """A generator that the system seeds, and that the application's `random.seed` cannot affect.

    It is cached by pid because a server that forks in C, as uWSGI does, runs no fork hooks. Asking
    the system for each id would make a handler's thread give up the GIL each time.
    """
    return Random()


_host = Host()


def this_host() -> Host:
    return _host


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    global _host
    before, _host = _host, host
    try:
        yield
    finally:
        _host = before


def lowered(limit: int) -> int:
    """For the size of a batch, a cache or a list whose value changes only how work is done."""
    return min(limit, _host.limit_max)


def monotonic() -> float:
    return _host.monotonic()


def wall_time() -> float:
    """As `time.time()`, but it follows a simulation's calendar."""
    return _host.time_ns() / 1e9


def is_simulated() -> bool:
    return _host.is_simulated


async def wait(seconds: float) -> None:
    await _host.wait(seconds)


async def wait_while(holds: Callable[[], bool], seconds: float, poll_s: float) -> bool:
    """As `wait`, but false as soon as the condition no longer holds."""
    waiting = asyncio.create_task(wait(seconds))
    try:
        while not waiting.done() and holds():
            await asyncio.wait([waiting], timeout=poll_s)
        return waiting.done()
    finally:
        waiting.cancel()
