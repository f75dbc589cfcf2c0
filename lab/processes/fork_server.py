"""Starts sagalab's own processes by forking them from one that has already imported sagalab.

The imports take about a second, and a fork takes a few milliseconds. A fork server never imports
the user's app, so each process imports it afresh.

`multiprocessing` has such a server too, but only one, with one hash seed. Its processes also import
the caller's main module again, and skip `atexit`.
"""

import asyncio
import gc
import importlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from . import FORK_SERVER, SAGALAB

# Python and the C library read these only at start-up, so a fork cannot change them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "DYLD_")
_NUMBER = struct.Struct("i")
# The socket of each server, by its number and its values of those variables. A server ends when
# its socket closes, which is when this process ends.
_servers: dict[tuple[int, frozenset[tuple[str, str]]], socket.socket] = {}


class ForkedProcess:
    """Has what the supervisor uses of `asyncio.subprocess.Process`."""

    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._exit = asyncio.create_task(self._await_exit(channel))

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def _await_exit(self, channel: socket.socket) -> int:
        with channel:
            code = await _read_number(channel)
        if code is None:  # The server was killed, so nothing would report this process's end.
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            code = -signal.SIGKILL
        self.returncode = code
        return code


async def fork(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    cwd: Path | None,
    log: int,
    process_group: int,
    *,
    server: int = 0,
) -> ForkedProcess | None:
    """Start `sagalab` with these arguments. None means that the server has ended.

    The processes of one `server` share a hash seed, and those of different servers do not.
    """
    key = (server, _start_up_variables(environment))
    if key not in _servers:
        _servers[key] = _start_server(environment)
    request = [[*arguments], dict(environment), str((cwd or Path()).absolute())]
    channel, theirs = socket.socketpair()
    channel.setblocking(False)
    requests = _servers[key]
    with ExitStack() as unless_started:
        unless_started.enter_context(channel)
        with theirs, suppress(ConnectionError):
            socket.send_fds(requests, [_NUMBER.pack(process_group)], [theirs.fileno(), log])
        if (pid := await _read_number(channel)) is None:
            if _servers.get(key) is requests:
                _servers.pop(key).close()
            return None
        # The process waits for this, so it does nothing if this one has been killed meanwhile.
        await asyncio.get_running_loop().sock_sendall(channel, json.dumps(request).encode() + b"\n")
        unless_started.pop_all()
    return ForkedProcess(pid, channel)


def keep_a_copy() -> None:
    """Fork this process to be server 0, which then need not import anything.

    Call it before any thread is started or any app is imported. Like `serve_forks`, it also returns
    in each process that the copy forks.
    """
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        _servers[0, _start_up_variables(os.environ)] = ours
    else:
        ours.close()
        os.setpgid(0, 0)  # Ctrl-C is for the supervisor, which then stops its processes in order.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)
        os.close(nowhere)
        serve_forks(theirs)


def serve_forks(requests: socket.socket) -> None:
    """Fork a process for each request, and report its pid and later its exit status.

    This returns only in a forked process, with `sys.argv` set to what that process is to do.
    """
    gc.freeze()  # A collection would write to every object, and so copy the memory that is shared.
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    channels: dict[int, socket.socket] = {}
    while True:
        if woken in select.select([requests, woken], [], [])[0]:
            woken.recv(4096)
            _report_exits(channels)
            continue
        packed, files, _, _ = socket.recv_fds(requests, _NUMBER.size, 2)
        if not files:
            os._exit(0)
        channel, log = socket.socket(fileno=files[0]), files[1]
        (process_group,) = _NUMBER.unpack(packed)
        if not (pid := os.fork()):
            break
        os.close(log)
        channels[pid] = channel
        with suppress(OSError):  # The group is gone if the supervisor is.
            os.setpgid(pid, process_group)
        _write_number(channel, pid)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for inherited in (requests, woken, waker, *channels.values()):
        inherited.close()
    _take_on(channel, log)


def _take_on(channel: socket.socket, log: int) -> None:
    """Give a newly forked process what it would have had if it had been started by itself."""
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    with channel, channel.makefile("rb") as lines:
        if not (request := lines.readline()):
            os._exit(0)
    arguments, environment, cwd = json.loads(request)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    importlib.invalidate_caches()
    sys.argv[1:] = arguments


def _report_exits(channels: dict[int, socket.socket]) -> None:
    while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = ended
        with channels.pop(pid) as channel:
            _write_number(channel, os.waitstatus_to_exitcode(status))


def _start_server(environment: Mapping[str, str]) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [*SAGALAB, FORK_SERVER, str(theirs.fileno())],
            env=environment,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
    threading.Thread(target=server.wait, daemon=True).start()
    return ours


def _start_up_variables(environment: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in environment.items() if item[0].startswith(_READ_AT_START))


def _write_number(channel: socket.socket, number: int) -> None:
    with suppress(ConnectionError):
        channel.sendall(_NUMBER.pack(number))


async def _read_number(channel: socket.socket) -> int | None:
    with suppress(ConnectionError):
        if packed := await asyncio.get_running_loop().sock_recv(channel, _NUMBER.size):
            return int(_NUMBER.unpack(packed)[0])
    return None
