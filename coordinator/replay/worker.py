"""A process that replays the histories it is sent.

Handlers run in a process of their own for two reasons: a hash seed can be chosen only when Python
starts, and a handler that hangs can be interrupted only on a process's main thread.
"""

import faulthandler
import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any, NamedTuple

from ...shared.errors import SagalabError, describe
from ...shared.values import format_duration
from .checker import Checker, HandlerHung, Tally
from .rows import Row
from .start_check import StartCheck

_TICK_S = 0.1
# A handler that cannot be interrupted ends the process this long after its time is up.
_GRACE_S = 30.0
_GC_THRESHOLD = 50_000


# The rows of some whole histories, each with the fields of a `Row`.
Chunk = list[Sequence[Any]]


class Job(NamedTuple):
    # The saga's class, as module:Class.
    code: str
    ignore: tuple[str, ...]
    handler_timeout_s: float
    # The store's control row, for the check that a coordinator makes at its start.
    control: Sequence[object]


class Worker:
    """The driver's end of a worker process."""

    def __init__(self, job: Job, hash_seed: int) -> None:
        self._connection, theirs = Pipe()
        environment = {
            **os.environ,
            "PYTHONHASHSEED": str(hash_seed),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        with theirs:
            program = f"from {__name__} import main; main({theirs.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # What handlers print must not spoil `--json`.
                start_new_session=True,  # Ctrl-C goes to the driver, which ends its workers.
            )
        self._connection.send(job)

    def send(self, rows: Chunk) -> None:
        try:
            self._connection.send(rows)
        except OSError:
            self.receive()  # The process has ended, and this raises its reason.

    def receive(self) -> Tally:
        try:
            answer: Tally | SagalabError = self._connection.recv()
        except (EOFError, OSError):
            raise SagalabError(
                f"the process that runs the handlers ended with code {self._process.wait()}; "
                "a handler has ended it, or hung and could not be interrupted"
            ) from None
        if isinstance(answer, SagalabError):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def main(descriptor: int) -> None:
    gc.set_threshold(_GC_THRESHOLD)
    connection = Connection(descriptor)
    job: Job = connection.recv()
    try:
        saga = resolve_name(job.code)
    except Exception as error:
        connection.send(SagalabError(f"a new process cannot import {job.code}: {describe(error)}"))
        return
    checker = Checker(saga, job.ignore)
    start_check = StartCheck(saga, job.control)
    with suppress(EOFError, ConnectionError):  # The driver has gone.
        while True:
            rows = [Row._make(row) for row in connection.recv()]
            with closing(_Watchdog(checker, job.handler_timeout_s)):
                tally = checker.check(rows)
                if not tally.gave_up:
                    tally.refusal = start_check.refusal_of(rows)
            connection.send(tally)


class _Watchdog:
    """Interrupts a handler that runs too long, and ends the process if that does not work."""

    def __init__(self, checker: Checker, timeout_s: float) -> None:
        self._checker = checker
        self._timeout_s = timeout_s
        self._last_seen: float | None = None
        faulthandler.dump_traceback_later(timeout_s + _GRACE_S, exit=True)
        signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, _TICK_S, _TICK_S)

    def _tick(self, *_: object) -> None:
        since = self._checker.running_since
        if since != self._last_seen:
            self._last_seen = since
            faulthandler.dump_traceback_later(self._timeout_s + _GRACE_S, exit=True)
        if since is not None and time.monotonic() - since > self._timeout_s:
            raise HandlerHung(f"the handler did not return in {format_duration(self._timeout_s)}")

    def close(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
