"""Processes the log in passes: take the next records, run their handlers in order, commit once."""

import logging
import sqlite3
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile

from ...shared.database import REBUILD, explain_sqlite, is_damage
from ...shared.errors import describe
from ...shared.jetstream.broker import OUTAGE
from ...shared.outbox.table import store_outgoing
from ...shared.process import Process
from ...shared.tracing.spans import Span, now_us, store_spans
from ..core.records import Checkpoint, Entry, Record
from ..core.saga import Saga
from ..storage import history
from ..storage.due_times import DueTimes
from ..storage.metadata import Stall, change_metadata
from ..storage.schema import write_checkpoint
from ..storage.store import SagaStore
from .batch import Addresser, Batch, decode
from .clock import BrokerClock
from .handler_thread import Dispatched, DispatchTimeout, HandlerThread
from .log_reader import LogDamaged, LogReader
from .record_spans import RecordSpans

# The entries of a commit, and when the first deadline that they armed is due.
OnCommit = Callable[[Sequence[Entry], int | None], None]

log = logging.getLogger("sagalab.inbound")


class LogProcessor:
    """The holder gives `on_commit`. A follower gives none, and then no command is made or sent."""

    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        store: SagaStore,
        handler_thread: HandlerThread,
        clock: BrokerClock,
        on_arrival: Callable[[], object],
        on_commit: OnCommit | None = None,
    ) -> None:
        saga_type, names = saga.definition.type, process.broker.names
        self.reader = LogReader(process.broker, saga_type, store.checkpoint, on_arrival)
        self.stall: Stall | None = store.metadata.stall
        self.skips = store.skips()
        self.due_times = DueTimes(saga.definition, process.settings.deadlines)
        self._clock = clock
        self._replay_until = store.metadata.replay_until
        self._process = process
        self._saga = saga
        self._store = store
        self._handler_thread = handler_thread
        self._on_commit = on_commit
        self._addresser = Addresser(names, saga_type) if on_commit else None
        self._is_retrying = False
        self._spans = None
        if process.tracer.enabled:
            self._spans = RecordSpans(process.tracer, saga_type, names.log(saga_type).subject)
        self._retry_at = 0.0
        self._stalled_at = 0.0

    async def restart(self) -> None:
        """Drop what is cached, and go on from the store's checkpoint."""
        await self.reader.close()
        self.reader.checkpoint, self.skips = self._store.checkpoint, self._store.skips()
        metadata = self._store.metadata
        self.stall, self._retry_at = metadata.stall, 0.0
        self._replay_until = metadata.replay_until
        if self._addresser:
            self._addresser.withhold(metadata.undone_by_hand, until=metadata.replay_until)

    def give_up_retry(self) -> None:
        """End a retry of the stalled record, so that an operator need not wait for a hung one."""
        if self._is_retrying:
            self._handler_thread.interrupt()

    async def step(self, limit: Checkpoint | None = None) -> bool:
        """One pass, up to `limit` if there is one. Returns whether it handled any record."""
        if time.monotonic() < self._retry_at:
            return False
        try:
            records = await self.reader.peek(self._process.settings.batch_size)
            if limit:
                records = list(takewhile(lambda record: record.is_within(limit), records))
            if records:
                return await self._pass(records)
            # A stall on a record or on the log ends only once the log has been read to its end.
            if self.stall and (
                self.stall.kind == "store" or self.reader.caught_up_at > self._stalled_at
            ):
                await self._clear_stall()
        except LogDamaged as error:
            await self._stall(Stall(kind="log", error=str(error), since_us=now_us()))
        except sqlite3.Error as error:
            await self.stall_on_store(error)
        except OUTAGE as error:
            log.debug("waiting for the broker: %s", describe(error))
        return False

    async def decide(self, records: Sequence[Record]) -> tuple[Dispatched, Span | None]:
        """Run the handlers. If one fails, the span of that attempt is returned too."""
        items = [decode(self._saga.definition, record) for record in records]
        known = history.load(self._store.reader, {item.saga for item in items})
        batch = Batch(self._saga, items, known, self.skips, self._spans, self._addresser)
        if self._on_commit and self._process.injector.rules:
            batch.before_handler = self._process.injector.disturb_handler
        result = await self._handler_thread.run(batch)
        if result.failed and result.error and self._spans:
            before = known.instances.get(result.failed.saga)
            return result, self._spans.of_failure(result.failed, before, result.error)
        return result, None

    async def commit(
        self, entries: Sequence[Entry], progress: Callable[[sqlite3.Connection], object]
    ) -> None:
        """Write states, history, deadlines, outbox, spans and `progress` in one transaction."""
        outgoing = [message for entry in entries for message in entry.outgoing]
        spans = [entry.span for entry in entries if entry.span]
        sending_us = self._clock.now_us() if self._on_commit else None
        if sending_us:
            self.due_times.note_sending(entries, sending_us, after=self._replay_until)

        def armed_at(entry: Entry) -> int:
            position, stored_us = entry.item.record[:2]
            if not entry.decision.commands:
                return stored_us
            if sending_us and (position is None or position > self._replay_until):
                return max(stored_us, sending_us)
            return self.due_times.sent_us(position, stored_us)

        def write(db: sqlite3.Connection) -> int | None:
            progress(db)
            store_outgoing(db, outgoing)
            store_spans(db, spans)
            return history.append(db, entries, self.due_times, armed_at)

        self._crash_point("before-commit", entries)
        first_due_us = await self._store.write(write, expected=self.reader.checkpoint)
        self._crash_point("after-commit", entries)
        if self._on_commit:
            self._on_commit(entries, first_due_us)
            self._process.tracer.export(spans)

    async def stall_on_store(self, error: sqlite3.Error) -> None:
        problem = f"cannot write {self._store.path}: {explain_sqlite(error)}"
        problem, remedy = (
            problem.removesuffix(f"; {REBUILD}"),
            REBUILD if is_damage(error) else None,
        )
        await self._stall(Stall(kind="store", error=problem, remedy=remedy, since_us=now_us()))

    async def _pass(self, records: Sequence[Record]) -> bool:
        self._is_retrying = self.stall is not None and self.stall.position == records[0].position
        try:
            result, failure_span = await self.decide(records)
        finally:
            self._is_retrying = False
        if result.handled:
            checkpoint = records[result.handled - 1].checkpoint
            await self.commit(result.entries, lambda db: write_checkpoint(db, checkpoint))
            self.reader.advance(result.handled)
            await self._clear_stall()
        if result.failed and result.error:
            item, hung = result.failed, isinstance(result.error, DispatchTimeout)
            stall = Stall(
                kind="record" if item.error else "handler",
                error=describe(result.error),
                since_us=now_us(),
                position=item.record.position,
                time_us=item.record.time_us,
                saga=item.saga or None,
                event=item.message.type if item.message else None,
                traceback=None if hung else "".join(traceback.format_exception(result.error)),
            )
            await self._stall(stall, failure_span)
        return result.handled > 0

    def _crash_point(self, point: str, entries: Sequence[Entry]) -> None:
        if self._on_commit and self._process.injector.rules:
            messages = [entry.item.message for entry in entries if entry.item.message]
            self._process.injector.crash_point(point, messages)

    async def _stall(self, stall: Stall, span: Span | None = None) -> None:
        """Only a new stall is written and logged; each retry of it is not."""
        self._retry_at = time.monotonic() + 0.9 * self._process.settings.poll_interval
        previous, self.stall, self._stalled_at = self.stall, stall, time.monotonic()
        if previous and (previous.kind, previous.position) == (stall.kind, stall.position):
            stall.since_us = previous.since_us
            if previous.error == stall.error:
                return
        about = {"saga_id": stall.saga, "trace_id": span and span.trace_id}
        where = f" at record {stall.position}" if stall.position else ""
        log.error("%s stalls%s: %s", self._saga.definition.type, where, stall.error, extra=about)

        def write(db: sqlite3.Connection) -> None:
            change_metadata(db, stall=stall)
            store_spans(db, [span] if span else [])

        if stall.kind != "store":
            with suppress(sqlite3.Error):  # `status` gets it from memory all the same.
                await self._store.write(write)
                self._process.tracer.export([span] if span else [])

    async def _clear_stall(self) -> None:
        if self.stall:
            await self._store.write(lambda db: change_metadata(db, stall=None))
            self.stall = None
            log.info("%s goes on", self._saga.definition.type)
