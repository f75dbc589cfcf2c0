"""Takes records through their handlers to a commit, wherever the records have come from."""

import asyncio
import sqlite3
import traceback
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeVar

from ...shared.errors import SagalabError, describe
from ...shared.outbox.table import Outgoing
from ...shared.process import Process
from ...shared.tracing.spans import Span, now_us
from ...shared.values import as_unicode
from ..core.records import Checkpoint, Entry, HandlingFailure, Item, Record
from ..core.saga import Saga
from ..core.state import SagaState
from ..storage import changes, history, parked, rewinding
from ..storage.changes import Change
from ..storage.due_times import DueTimes
from ..storage.spans import of_latest_rows
from ..storage.store import SagaStore
from .batch import Addresser, Batch, decode
from .clock import BrokerClock
from .forwarding import Sorting
from .handler_thread import Dispatched, DispatchTimeout, HandlerThread
from .record_spans import RecordSpans
from .saga_cache import SagaCache

T = TypeVar("T")

# A commit's entries, its messages, and when the first deadline that it armed is due.
OnCommit = Callable[[Sequence[Entry], Sequence[Outgoing], int | None], None]

_ERROR_LENGTH_MAX = 2_000
_TRACEBACK_LENGTH_MAX = 20_000


class CommitRefused(SagalabError):
    """The broker has no room for the journal's next entry, so nothing was committed."""


class Commit(Protocol):
    async def __call__(
        self, made: Sequence[Change], outgoing: Sequence[Outgoing] = (), *, is_routine: bool = False
    ) -> None: ...


def failure_of(result: Dispatched) -> HandlingFailure:
    assert result.failed and result.error
    is_hung = isinstance(result.error, DispatchTimeout)
    trace = None if is_hung else "".join(traceback.format_exception(result.error))
    return HandlingFailure(
        "record" if result.failed.error else "handler",
        as_unicode(describe(result.error)[:_ERROR_LENGTH_MAX]),
        trace and as_unicode(trace[-_TRACEBACK_LENGTH_MAX:]),
    )


class Pipeline:
    # The processor sets it, to show the failure as a stall.
    on_failed_read: Callable[[sqlite3.Error], Awaitable[None]]

    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        store: SagaStore,
        clock: BrokerClock,
        record: Commit,
        on_commit: OnCommit,
        count_of: Callable[[str], int],
    ) -> None:
        names = process.broker.names
        self.process = process
        self.saga = saga
        self.store = store
        self.due_times = DueTimes(saga.definition, process.settings.deadlines)
        self.record = record
        # How often the store has been changed by something other than a record.
        self.reloads = 0
        self._clock = clock
        self._on_commit = on_commit
        self._addresser = Addresser(names, store.partition, count_of)
        self._spans = None
        if process.tracer.enabled:
            self._spans = RecordSpans(process.tracer, names.log(*store.partition).subject)
        self.reload()

    def reload(self) -> None:
        """Read again what is cached from the store."""
        metadata = self.store.metadata
        self.skips = self.store.skips()
        self.reloads += 1
        # The record that each parked saga is parked on.
        self.parked_on = parked.first_records(self.store.reader)
        self._cache = SagaCache()
        self.replay_until = metadata.replay_until
        self.setup = metadata.setup
        self._addresser.withhold(metadata.undone_by_hand, until=metadata.replay_until)

    def forget(self, sagas: Collection[str]) -> None:
        """Their next record reads them from the store."""
        self._cache.take(sagas)

    def sorting(self, items: Sequence[Item]) -> Sorting | None:
        events = {handler.message_type for handler in self.saga.definition.domain_events}
        if (counts := self.setup.counts) == [1] and not events:
            return None
        return Sorting(self.store.reader, self.store.partition.number, counts, events, items)

    async def decide(
        self,
        thread: HandlerThread,
        records: Sequence[Record],
        to_park: Mapping[Checkpoint, HandlingFailure],
        *,
        unparking: str | None = None,
    ) -> tuple[Dispatched, Span | None]:
        """Run the handlers. If one fails, the span of that attempt is returned too."""
        items = [decode(self.saga.definition, record) for record in records]
        db, sagas = self.store.reader, {item.saga for item in items}
        cached = self._cache.take(sagas)
        known = history.load(db, sagas - cached.keys())
        known.states |= cached
        history.load_orphans(db, known, cached)
        history.load_versions(db, known, sagas)
        history.load_earlier(db, self.saga, known, items)
        batch = Batch(self.saga, items, known, self.skips, self._spans, self._addresser)
        batch.to_park = to_park
        if self.parked_on:
            batch.parked = parked.among(db, sagas - {unparking})
        batch.sorting = self.sorting(items)
        if self.process.injector.rules:
            batch.before_handler = self.process.injector.disturb_handler
        result = await thread.run(batch)
        if result.failed and result.error and self._spans:
            before = known.states.get(result.failed.saga, SagaState()).instance
            return result, self._spans.of_failure(result.failed, before, result.error)
        return result, None

    async def commit(
        self,
        result: Dispatched,
        progress: Sequence[Change],
        failure_spans: Sequence[Span] = (),
        *,
        is_unparking: bool = False,
    ) -> None:
        """Commit states, history, deadlines, outbox, spans and `progress` as one entry."""
        entries, db = result.entries, self.store.reader
        outgoing = [message for entry in entries for message in entry.outgoing]
        outgoing += result.forwards
        handled = self._handled(entries, is_unparking)
        made = [*progress, changes.append_history(handled)]
        if result.waiting and not is_unparking:
            made.append(changes.add_waiting(parked.as_rows(result.waiting), now_us()))
        if failure_spans:
            made.append(changes.add_spans(failure_spans))

        self._crash_point("before-commit", entries)
        await self.record(made, outgoing)
        self._crash_point("after-commit", entries)
        self._cache.take({entry.item.saga for entry in entries})
        self._cache.put(result.states)
        self._on_commit(entries, outgoing, history.first_due_us(handled))
        if self.process.tracer.exports:
            spans = await self.read_back(lambda: of_latest_rows(db, len(handled)))
            self.process.tracer.export([*failure_spans, *spans])
        if is_unparking or any(waiting.failure for waiting in result.waiting):
            self.parked_on = await self.read_back(lambda: parked.first_records(db))

    async def read_back(self, read: Callable[[], T]) -> T:
        """After a commit this waits for a store that fails, since what is cached is out of date."""
        while True:
            try:
                return read()
            except sqlite3.Error as error:
                await self.on_failed_read(error)
                await asyncio.sleep(self.process.settings.poll_interval)

    def _handled(self, entries: Sequence[Entry], is_unparking: bool) -> list[history.Handled]:
        """A deadline counts from the record that armed it. If that record also sends commands, it
        counts from the sending, or else a backlog would time out steps that had only just left.
        """
        sending_us = self._clock.now_us()

        def armed_at(entry: Entry) -> int:
            stored_us = entry.item.record.time_us
            return max(stored_us, sending_us) if entry.decision.commands else stored_us

        replayed = {
            entry.item.saga
            for entry in (entries if self.replay_until and not is_unparking else ())
            if 0 < (entry.item.record.position or 0) <= self.replay_until
        }
        kept = rewinding.due_before_reset(self.store.reader, replayed) if replayed else {}
        return history.handled_of(entries, self.due_times, armed_at, kept)

    def _crash_point(self, point: str, entries: Sequence[Entry]) -> None:
        if self.process.injector.rules:
            messages = [entry.item.message for entry in entries if entry.item.message]
            self.process.injector.crash_point(point, messages)
