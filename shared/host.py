"""What code gets from the machine that it runs on: the time, chance, and its own process.

A simulation (lab/simulation) puts its own host in place of the real one. So nothing else may read
a clock, draw an id or start a thread; a lint rule sees to that.
"""

import os
import signal
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any

import aiosqlite


class Host:
    def monotonic(self) -> float:
        return time.monotonic()

    def time_ns(self) -> int:
        return time.time_ns()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def dice(self) -> Random:
        return _generator_of(os.getpid())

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

    def set_up_sqlite(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        # On macOS, fsync leaves data in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")

    def sqlite_thread(
        self, path: Path, factory: Callable[[Path], sqlite3.Connection]
    ) -> AbstractAsyncContextManager[Any]:
        """A connection on a thread of its own, of which only `executescript` is used."""
        return aiosqlite.connect(path, factory=factory)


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


def monotonic() -> float:
    return _host.monotonic()


def wall_time() -> float:
    return _host.time_ns() / 1e9
