"""Runs batches off the event loop, and abandons a handler that does not return."""

import asyncio
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing
from ...shared.values import format_duration
from ..core.records import Checkpoint, Entry, Item, Waiting
from .batch import Batch

# Python cannot end a thread, so these limit how many hung threads can pile up.
ABANDONED_FOR_A_RECORD_MAX = 4
ABANDONED_MAX = 32


class DispatchTimeout(SagalabError):
    pass


class TooManyHung(DispatchTimeout):
    """No handler can run at all, so this is no single saga's fault."""


class Dispatched(NamedTuple):
    """The entries of the first `handled` records and, if the next one failed, why."""

    entries: list[Entry]
    handled: int
    failed: Item | None = None
    error: BaseException | None = None
    waiting: Sequence[Waiting] = ()
    forwards: Sequence[Outgoing] = ()


_Job = tuple[Batch, asyncio.Future[BaseException | None]]


class HandlerThread:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._worker: tuple[threading.Thread, SimpleQueue[_Job | None]] | None = None
        self._abandoned: list[tuple[threading.Thread, Checkpoint]] = []
        self._running: asyncio.Future[BaseException | None] | None = None

    async def run(self, batch: Batch) -> Dispatched:
        if self._abandoned:
            self._abandoned = [(thread, at) for thread, at in self._abandoned if thread.is_alive()]
            if len(self._abandoned) >= ABANDONED_MAX:
                refusal = TooManyHung(
                    f"{ABANDONED_MAX} handlers are hung; restart this coordinator"
                )
                return Dispatched([], 0, batch.items[0], refusal)
            batch.refused = self._hung_too_often()
        loop = asyncio.get_running_loop()
        self._running = finished = loop.create_future()
        timer: asyncio.TimerHandle

        def check_time() -> None:
            nonlocal timer
            left_s = batch.began_at + self._timeout_s - monotonic()
            if left_s > 0:
                timer = loop.call_later(left_s, check_time)
            else:
                self.interrupt()

        timer = loop.call_later(self._timeout_s, check_time)
        self._jobs().put((batch, finished))
        try:
            error = await finished
        finally:
            timer.cancel()
            batch.abandoned = True
            done, current = batch.done[:], batch.current or batch.items[0]
            if finished.cancelled() or isinstance(finished.result(), DispatchTimeout):
                self._abandon(current.record.identity)
        entries = [entry for entries in done for entry in entries]
        waiting = [one for index, one in batch.waiting[:] if index < len(done)]
        forwards = [one for index, one in batch.forwards[:] if index < len(done)]
        if len(done) == len(batch.items):
            return Dispatched(entries, len(done), None, None, waiting, forwards)
        return Dispatched(entries, len(done), current, error, waiting, forwards)

    def interrupt(self) -> None:
        """Give up on the handler that is running, if one is."""
        if self._running and not self._running.done():
            limit = format_duration(self._timeout_s)
            reason = f"the handler did not return (dispatch_timeout is {limit})"
            self._running.set_result(DispatchTimeout(reason))

    def close(self) -> None:
        if self._worker:
            self._worker[1].put(None)
            self._worker = None

    def _abandon(self, record: Checkpoint) -> None:
        if self._worker:
            self._abandoned.append((self._worker[0], record))
        self.close()

    def _hung_too_often(self) -> dict[Checkpoint, Exception]:
        return {
            record: DispatchTimeout(f"{count} attempts are hung; the next waits for one to end")
            for record, count in Counter(record for _, record in self._abandoned).items()
            if count >= ABANDONED_FOR_A_RECORD_MAX
        }

    def _jobs(self) -> SimpleQueue[_Job | None]:
        if self._worker is None:
            jobs: SimpleQueue[_Job | None] = SimpleQueue()
            thread = threading.Thread(target=_work, args=(jobs,), name="handlers", daemon=True)
            thread.start()
            self._worker = thread, jobs
        return self._worker[1]


def _work(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        batch, finished = job
        error: BaseException | None = None
        try:
            batch.run()
        except BaseException as raised:  # Even sys.exit() in a handler is only a failed attempt.
            error = raised
        with suppress(RuntimeError):  # The loop has closed since this thread was abandoned.
            finished.get_loop().call_soon_threadsafe(_finish, finished, error)


def _finish(finished: asyncio.Future[BaseException | None], error: BaseException | None) -> None:
    if not finished.done():
        finished.set_result(error)
