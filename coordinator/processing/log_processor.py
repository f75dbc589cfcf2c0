"""Processes the log in passes: take the next records, run their handlers in order, commit once."""

import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...shared.errors import describe
from ...shared.host import lowered, monotonic
from ...shared.jetstream.broker import OUTAGE
from ...shared.tracing.spans import Span, now_us
from ..core.records import Record
from ..storage import changes
from ..storage.metadata import Stall
from .handler_thread import Dispatched, HandlerThread
from .log_reader import LogDamaged, LogReader
from .parking import PARKED_MAX, Parking
from .pipeline import CommitRefused, Pipeline, failure_of

log = logging.getLogger("sagalab.log_processor")


class LogProcessor:
    def __init__(
        self, pipeline: Pipeline, handler_thread: HandlerThread, on_arrival: Callable[[], object]
    ) -> None:
        process, store = pipeline.process, pipeline.store
        self.pipeline = pipeline
        pipeline.on_failed_read = self.stall_on_store
        self.parking = Parking(pipeline)
        self.handler_thread = handler_thread
        self._partition = store.partition
        channel, size = process.broker.names.log(*store.partition), process.settings.batch_size
        self.reader = LogReader(process.broker, channel, store.checkpoint, on_arrival, size)
        self.stall: Stall | None = store.metadata.stall
        self._process = process
        self._store = store
        self._is_retrying = False
        self._retry_at = 0.0
        self._stalled_at = 0.0

    async def restart(self) -> None:
        """Drop what is cached, and go on from the store's checkpoint."""
        await self.reader.close()
        await self.pipeline.read_back(self._reload)

    def _reload(self) -> None:
        self.reader.checkpoint = self._store.checkpoint
        metadata = self._store.metadata
        self.reader.replay_end = metadata.replay_end
        self.stall, self._retry_at = metadata.stall, 0.0
        self.pipeline.reload()

    async def close(self) -> None:
        self.parking.close()
        await self.reader.close()

    def give_up_retry(self) -> None:
        """End a retry of the stalled record, so that an operator need not wait for a hung one."""
        if self._is_retrying:
            self.handler_thread.interrupt()

    async def step(self) -> bool:
        """One pass. Returns whether to go on at once."""
        if monotonic() < self._retry_at:
            return False
        try:
            if records := await self.reader.peek(lowered(self._process.settings.batch_size)):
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
        except CommitRefused:  # The journal shows that as a stall.
            self._wait_to_retry()
        except OUTAGE as error:
            log.debug("waiting for the broker: %s", describe(error))
        return False

    async def commit(self, result: Dispatched, progress: Sequence[changes.Change]) -> None:
        await self.pipeline.commit(result, progress, self.parking.failure_spans(result))
        self.parking.committed(result)

    async def stall_on_store(self, error: sqlite3.Error) -> None:
        await self._stall(self._store.stall_on(error))

    def _wait_to_retry(self) -> None:
        self._retry_at = monotonic() + 0.9 * self._process.settings.poll_interval

    async def _pass(self, records: Sequence[Record]) -> bool:
        # The stalled record may be an orphan, which the first of these records releases.
        self._is_retrying = self.stall is not None and self.stall.position is not None
        try:
            result, failure_span = await self.pipeline.decide(
                self.handler_thread, records, self.parking.to_park
            )
        finally:
            self._is_retrying = False
        if result.handled:
            checkpoint = records[result.handled - 1].checkpoint
            await self.commit(result, [changes.move_checkpoint(*checkpoint)])
            self.reader.advance(result.handled)
            await self._clear_stall()
        if result.failed and self.parking.mark_for_parking(result, failure_span):
            return True
        if item := result.failed:
            kind, error, traceback = failure_of(result)
            if self.parking.is_on and len(self.pipeline.parked_on) >= PARKED_MAX:
                error += f" ({PARKED_MAX:,} sagas are parked already, which is the limit)"
            stall = Stall(
                kind=kind,
                error=error,
                since_us=now_us(),
                position=item.record.identity.position,
                time_us=item.record.identity.time_us,
                saga=item.saga or None,
                event=item.message.type if item.message else None,
                traceback=traceback,
            )
            await self._stall(stall, failure_span)
        return result.handled > 0

    async def _stall(self, stall: Stall, span: Span | None = None) -> None:
        """Only a new stall is written and logged; each retry of it is not."""
        self._wait_to_retry()
        previous, self.stall, self._stalled_at = self.stall, stall, monotonic()
        if previous and (previous.kind, previous.position) == (stall.kind, stall.position):
            stall.since_us = previous.since_us
            if previous.error == stall.error:
                return
        about = {"saga_id": stall.saga, "trace_id": span and span.trace_id}
        where = f" at record {stall.position}" if stall.position else ""
        log.error("%s stalls%s: %s", self._partition, where, stall.error, extra=about)
        if stall.kind != "store":
            spans = [span] if span else []
            made = [changes.metadata(stall=stall), changes.add_spans(spans)]
            with suppress(CommitRefused):  # `status` gets it from memory all the same.
                await self.pipeline.record(made, is_routine=True)
                self._process.tracer.export(spans)

    async def _clear_stall(self) -> None:
        if self.stall:
            await self.pipeline.record([changes.metadata(stall=None)], is_routine=True)
            self.stall = None
            log.info("%s goes on", self._partition)
