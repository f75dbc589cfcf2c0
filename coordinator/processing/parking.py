"""Parking: a saga whose handler fails waits by itself, while all others go on.

The failed record is stored with its error, and the checkpoint moves past it in the same
transaction. The saga's later records queue behind it, and its deadlines do not fire. A saga
depends only on its own records, so this delays it and changes nothing else.

A workflow's function can also be parked by itself, while its saga handles records (see
workflows/workflow.py).
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

from ...shared.alarm import Alarm
from ...shared.host import lowered, monotonic
from ...shared.tracing.spans import Span, now_us
from ..core.records import Checkpoint, HandlingFailure
from ..storage import changes, history, parked
from .batch import decode
from .handler_thread import Dispatched, HandlerThread, TooManyHung
from .pipeline import CommitRefused, Pipeline, failure_of

# With this many parked, the code is taken to be broken for all, and the next failure stalls.
PARKED_MAX = 1000
RETRY_S_MAX = 60.0

log = logging.getLogger("sagalab.parking")


class _Backoff(NamedTuple):
    wait_s: float
    retry_at: float


class Parking:
    """Decides which failures park a saga, and tries parked sagas again."""

    def __init__(self, pipeline: Pipeline) -> None:
        settings, definition = pipeline.process.settings, pipeline.saga.definition
        self.is_on = definition.on_error == "park" or definition.type in settings.park
        # The records at which the next pass parks their sagas.
        self.to_park: dict[Checkpoint, HandlingFailure] = {}
        self._pipeline = pipeline
        self._settings = settings
        self._failure_spans: dict[Checkpoint, Span] = {}
        # A thread of its own, so that a handler that hangs again holds up no other saga.
        self._thread = HandlerThread(settings.dispatch_timeout)
        self._trying = asyncio.Lock()
        self._being_tried: str | None = None
        self._alarm = Alarm()
        # A saga that is not in here is tried at once, as all are at the start.
        self._backoff: dict[str, _Backoff] = {}

    def mark_for_parking(
        self, result: Dispatched, span: Span | None, *, always: bool = False
    ) -> bool:
        """Whether this failure parks its saga. If so, the next pass over the record does that."""
        assert result.failed
        is_full = len(self._pipeline.parked_on) >= PARKED_MAX
        if not (self.is_on or always) or is_full or isinstance(result.error, TooManyHung):
            return False
        record = result.failed.record.identity
        self.to_park[record] = failure_of(result)
        if span:
            self._failure_spans[record] = span
        return True

    def failure_spans(self, result: Dispatched) -> list[Span]:
        records = (one.item.record.identity for one in result.waiting if one.failure)
        return [self._failure_spans[record] for record in records if record in self._failure_spans]

    def committed(self, result: Dispatched) -> None:
        for saga, item, failure in result.waiting:
            if failure:
                self.to_park.pop(item.record.identity, None)
                self._failure_spans.pop(item.record.identity, None)
                self._back_off(saga)
                self._alarm.ring()
                saga_type = self._pipeline.saga.definition.type
                log.error(
                    "%s parks %s: %s", saga_type, saga, failure.error, extra={"saga_id": saga}
                )

    async def run(
        self,
        between_passes: Callable[[], AbstractAsyncContextManager[object]],
    ) -> None:
        """Try each parked saga again, at the start and then with back-off."""
        while True:
            for saga in self._due():
                with suppress(sqlite3.Error, CommitRefused):  # Either shows as a stall.
                    await self.try_again(saga, between_passes)
            retries = [*map(self._retry_at, self._pipeline.parked_on)]
            await self._alarm.wait(min(retries) - monotonic() if retries else RETRY_S_MAX)

    def recheck(self) -> None:
        """Sagas may have been parked outside the log, by moving here from another partition."""
        self._alarm.ring()

    def _due(self) -> list[str]:
        now, parked_on = monotonic(), self._pipeline.parked_on
        self._backoff = {saga: its for saga, its in self._backoff.items() if saga in parked_on}
        return [saga for saga in parked_on if self._retry_at(saga) <= now]

    def _retry_at(self, saga: str) -> float:
        return self._backoff[saga].retry_at if saga in self._backoff else 0.0

    def give_up_attempt(self, saga: str) -> None:
        """Its record has been skipped, so there is no need to wait for an attempt that hangs."""
        if self._being_tried == saga:
            self._thread.interrupt()

    async def try_again(
        self,
        saga: str,
        between_passes: Callable[[], AbstractAsyncContextManager[object]],
    ) -> None:
        """Handle a parked saga's records in order, until none is left or one fails."""
        async with self._trying:
            self._back_off(saga)
            self._being_tried = saga
            while saga in self._pipeline.parked_on and await self._try_some(saga, between_passes):
                pass

    def close(self) -> None:
        self._thread.close()

    async def _try_some(
        self, saga: str, between_passes: Callable[[], AbstractAsyncContextManager[object]]
    ) -> bool:
        """Returns whether the saga may have more records to try."""
        pipeline, db = self._pipeline, self._pipeline.store.reader
        count = lowered(self._settings.batch_size)
        # A reset and its replay can bring back the same rows, so only a reload tells of it.
        reloads = pipeline.reloads
        records = parked.records_of(db, saga, count)
        if not records:  # Another holder shares the store, and has handled them.
            pipeline.reload()
            return False
        # A record that did not decode before may turn out to be another saga's.
        sagas = {decode(pipeline.saga.definition, record).saga for record in records}

        def read_basis() -> object:
            first = parked.records_of(db, saga, len(records))
            return first, history.heads(db, sagas), parked.among(db, sagas)

        basis, to_park = read_basis(), dict[Checkpoint, HandlingFailure]()
        while True:
            result, _ = await pipeline.decide(self._thread, records, to_park, unparking=saga)
            if not result.failed:
                break
            if isinstance(result.error, TooManyHung):
                return False
            # The next round keeps what comes before the failed record, and parks on that one.
            to_park[result.failed.record.identity] = failure_of(result)

        async with between_passes():
            if (reloads, basis) != (pipeline.reloads, read_basis()):
                return True  # A reset or another record changed the saga while its handlers ran.
            left = parked.as_rows(result.waiting)
            requeue = changes.replace_waiting(saga, len(records), left, now_us())
            await pipeline.commit(result, [requeue], is_unparking=True)
        if saga not in pipeline.parked_on:
            log.info("%s: %s is no longer parked", pipeline.saga.definition.type, saga)
        return not any(one.failure for one in result.waiting)

    def _back_off(self, saga: str) -> None:
        earlier = self._backoff.get(saga)
        wait_s = min(2 * earlier.wait_s, RETRY_S_MAX) if earlier else self._settings.poll_interval
        self._backoff[saga] = _Backoff(wait_s, monotonic() + wait_s)
