"""Runs batches off the event loop, and abandons a handler that does not return."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...shared.blocking import Worker
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing
from ...shared.values import format_duration
from ..core.records import Checkpoint, Entry, Item, Waiting
from ..core.state import SagaState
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
    # The sagas of the entries, after them. None is given if a handler has failed, since its thread
    # may be running still.
    states: Mapping[str, SagaState] = {}


_Job = asyncio.Future[BaseException | None]


class HandlerThread:
    """It runs one batch at a time."""

    _timer: asyncio.TimerHandle

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._worker: Worker | None = None
        self._abandoned: list[tuple[_Job, Checkpoint]] = []
        self._running: asyncio.Future[BaseException | None] | None = None

    async def run(self, batch: Batch) -> Dispatched:
        if self._abandoned:
            self._abandoned = [(job, at) for job, at in self._abandoned if not job.done()]
            if len(self._abandoned) >= ABANDONED_MAX:
                refusal = TooManyHung(
                    f"{ABANDONED_MAX} handlers are hung; restart this coordinator"
                )
                return Dispatched([], 0, batch.items[0], refusal)
            batch.refused = self._hung_too_often()
        self._running = finished = asyncio.get_running_loop().create_future()
        self._check_time_in(self._timeout_s, batch)
        job = self._start(batch, finished)
        try:
            error = await finished
        finally:
            self._timer.cancel()
            batch.abandoned = True
            done, current = batch.done[:], batch.current or batch.items[0]
            if finished.cancelled() or isinstance(finished.result(), DispatchTimeout):
                self._abandon(job, current.record.identity)
        entries = [entry for entries in done for entry in entries]
        waiting = [one for index, one in batch.waiting[:] if index < len(done)]
        forwards = [one for index, one in batch.forwards[:] if index < len(done)]
        if len(done) == len(batch.items):
            known, sagas = batch.known.states, (entry.item.saga for entry in entries)
            states = {saga: known[saga] for saga in sagas if saga in known}
            return Dispatched(entries, len(done), None, None, waiting, forwards, states)
        return Dispatched(entries, len(done), current, error, waiting, forwards)

    def interrupt(self) -> None:
        """Give up on the handler that is running, if one is."""
        if self._running and not self._running.done():
            limit = format_duration(self._timeout_s)
            reason = f"the handler did not return (dispatch_timeout is {limit})"
            self._running.set_result(DispatchTimeout(reason))

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def _check_time_in(self, wait_s: float, batch: Batch) -> None:
        self._timer = asyncio.get_running_loop().call_later(wait_s, self._check_time, batch)

    def _check_time(self, batch: Batch) -> None:
        """As a closure that names itself, it would keep each batch until a garbage collection."""
        if (left_s := batch.began_at + self._timeout_s - monotonic()) > 0:
            self._check_time_in(left_s, batch)
        else:
            self.interrupt()

    def _abandon(self, job: _Job, record: Checkpoint) -> None:
        self._abandoned.append((job, record))
        self.close()

    def _hung_too_often(self) -> dict[Checkpoint, Exception]:
        return {
            record: DispatchTimeout(f"{count} attempts are hung; the next waits for one to end")
            for record, count in Counter(record for _, record in self._abandoned).items()
            if count >= ABANDONED_FOR_A_RECORD_MAX
        }

    def _start(self, batch: Batch, finished: asyncio.Future[BaseException | None]) -> _Job:
        def work() -> BaseException | None:
            try:
                batch.run()
            except BaseException as error:  # Even sys.exit() in a handler is only a failed attempt.
                return error
            return None

        def finish(job: _Job) -> None:
            if not finished.done():
                finished.set_result(job.result())

        self._worker = self._worker or Worker("handlers")
        job = self._worker.run(work)
        job.add_done_callback(finish)
        return job
