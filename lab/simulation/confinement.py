"""Notices what simulated code asks of the real operating system, through Python's audit events.

Sockets, programs and threads would run in real time, beside the simulation, so they are refused.
This is a help against mistakes and no sandbox: a library written in C, such as PostgreSQL's, is not
seen. File locks are allowed and noted, because a process that dies must let go of them.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NoReturn, Protocol
from unittest.mock import patch

# What a process has done, and the remedy.
SOCKET = (
    "opens a real socket",
    "reach a provider through an in-process transport, such as httpx's ASGITransport, or give "
    "`call.resource` a stand-in; or use real processes",
)
PROGRAM = ("starts or signals another program", "use real processes")
THREAD = ("starts a thread", "run blocking work with asyncio.to_thread, or use real processes")

LOOPBACK = (None, "localhost", "127.0.0.1", "::1")

_REFUSED = {
    **dict.fromkeys(("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"), SOCKET),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"), PROGRAM),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.kill", "os.killpg"), PROGRAM),
}
_WATCHED = {*_REFUSED, "socket.getaddrinfo", "fcntl.flock"}


class Confined(Protocol):
    def refuse(self, deed: str, remedy: str) -> NoReturn: ...
    def note_lock(self, descriptor: int) -> None: ...


class _ThisThread(threading.local):
    running: Callable[[], Confined] | None = None


_this_thread = _ThisThread()


@contextmanager
def confined(running: Callable[[], Confined] | None) -> Iterator[None]:
    """Watch the calling thread. `running` gives the process whose code it is running."""
    _install_hook()
    before, _this_thread.running = _this_thread.running, running
    try:
        yield
    finally:
        _this_thread.running = before


def lifted() -> AbstractContextManager[None]:
    return confined(None)


def refusing_threads() -> AbstractContextManager[object]:
    """Python 3.11 has no audit event for the start of a thread."""
    start = threading.Thread.start

    def start_unless_confined(thread: threading.Thread) -> None:
        if running := _this_thread.running:
            running().refuse(*THREAD)
        start(thread)

    return patch.object(threading.Thread, "start", start_unless_confined)


@cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so one serves all simulations."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _WATCHED or not (running := _this_thread.running):
        return
    if event == "fcntl.flock":
        running().note_lock(arguments[0])
    elif event != "socket.getaddrinfo":
        running().refuse(*_REFUSED[event])
    elif arguments[0] not in LOOPBACK:
        running().refuse(*SOCKET)
