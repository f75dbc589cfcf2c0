"""On the holder: makes old settled sagas' data go, for `retention` and for `archive prune`.

Theory of operation

A sweep prunes a few sagas with each entry, and records are handled in between. Followers apply
those entries like any other. The same entry puts `sagalab.forget` into the outbox for the sagas'
participants, which never go by age, since only the coordinator knows that no undo can come.

What is left are copies. The log is trimmed by its records' age, the journal goes behind a new
snapshot, and each store scrubs its own files. Each of these steps is safe to repeat, so a sweep
that is cut short is finished by the next.
"""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

from nats.js.errors import APIError
from typing_extensions import TypedDict

from ...shared.database import reading
from ...shared.errors import SagalabError, describe
from ...shared.host import lowered, monotonic
from ...shared.jetstream.broker import OUTAGE, PATIENCE_S, RETRY_S
from ...shared.jetstream.erasing import erase_before
from ...shared.jetstream.registry import read_registry
from ...shared.outbox.table import Outgoing
from ...shared.process import Process
from ...shared.tracing.spans import now_us
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import FORGET, START, operation_id
from ..core.records import RETENTION
from ..core.saga import Saga
from ..journal.compaction import Compaction
from ..processing.log_processor import LogProcessor
from ..processing.pipeline import Pipeline
from ..storage import changes, pruning
from ..storage.changes import Change
from ..storage.metadata import StoreMetadata
from ..storage.store import SagaStore
from .lease import Lease
from .outbox import Outbox

T = TypeVar("T")

_SAGAS_AN_ENTRY, _FOLDS_AN_ENTRY, _OPERATIONS_A_MESSAGE = 200, 20, 200
# Sweeps come ten times in a retention, within these bounds, and less often if they are slow.
_SWEEP_EVERY_S_MIN, _SWEEP_EVERY_S_MAX, _REST_TIMES = 1.0, 3600.0, 4
_LOOK_S_MAX = 10.0

log = logging.getLogger("sagalab.retention")


class Pruned(TypedDict):
    pruned: int
    # By reason: how many sagas are old enough, and stay.
    passed_over: dict[str, int]


class SweptHolder(Protocol):
    process: Process
    saga: type[Saga]
    store: SagaStore
    lease: Lease
    outbox: Outbox
    pipeline: Pipeline
    processor: LogProcessor
    compaction: Compaction
    has_begun_term: bool

    def between_passes(self) -> AbstractAsyncContextManager[None]: ...
    def refuse_in_replay(self) -> None: ...


class Retention:
    def __init__(self, holder: SweptHolder) -> None:
        self._holder = holder
        self._store = holder.store
        self._broker = holder.process.broker
        self._lock = asyncio.Lock()
        # What had gone from the store by the last snapshot that a sweep has taken.
        self._compacted = StoreMetadata().removals
        # How long the last sweep has spent on what reads the whole store.
        self._reading_s = 0.0

    async def run(self) -> None:
        if (retention_s := self._broker.settings.retention) is None:
            return
        every_s = min(max(retention_s / 10, _SWEEP_EVERY_S_MIN), _SWEEP_EVERY_S_MAX)
        due_us, problem = 0, None
        while True:
            await asyncio.sleep(min(every_s, _LOOK_S_MAX))
            if now_us() < due_us:  # This is the calendar, which a simulation lets leap.
                continue
            try:
                await self.sweep(retention_s)
                due_us, problem = now_us() + int(1e6 * every_s), None
            except (*OUTAGE, sqlite3.Error, SagalabError) as error:
                if problem != (problem := describe(error)):
                    log.warning("%s cannot be pruned just now: %s", self._store.partition, problem)
            await asyncio.sleep(_REST_TIMES * self._reading_s)

    async def sweep(self, older_than_s: float, *noted: Change) -> Pruned:
        """`noted` is committed with it, even if there is nothing to prune."""
        async with self._lock:
            age_us = int(1e6 * older_than_s)
            before_us = now_us() - age_us
            # The log's times are the broker's, and it must lose whatever the store does.
            logged_before_us = max(before_us, self._holder.lease.clock.now_us() - age_us)
            if self._holder.has_begun_term:
                await self._holder.outbox.flush()  # Or sagas would count as still sending.
            began = monotonic()
            found = await asyncio.to_thread(self._survey, before_us)
            self._reading_s = monotonic() - began
            count = await self._prune_store(found, before_us)
            if noted:
                async with self._pausing():
                    await self._commit(noted)
            try:
                await self._trim_log(logged_before_us)
            except Exception:
                # Not in `finally`: its error would replace a cancellation, and `run` would go on.
                await self._drop_copies()
                raise
            await self._drop_copies()
            return {"pruned": count, "passed_over": found.passed_over}

    async def scrub(self) -> None:
        """For a scrub that a reader or a crash has held up. A sweep ends with its own."""
        if not self._lock.locked():
            await self._store.scrub()

    def _survey(self, before_us: int) -> pruning.Survey:
        with reading(self._store.path) as db:
            return pruning.survey(db, before_us)

    async def _prune_store(self, found: pruning.Survey, before_us: int) -> int:
        db, count = self._store.reader, 0
        for sagas in _some_at_a_time(found.settled, _SAGAS_AN_ENTRY):
            async with self._pausing():
                if settled := pruning.prunable(db, sagas, before_us):
                    started = pruning.started_among(db, [saga for saga, _ in settled])
                    actions = pruning.finished_actions(db, settled, is_fold=False)
                    told = await self._tell_participants(actions, started)
                    self._holder.pipeline.forget(sagas)
                    await self._commit([changes.prune_sagas(settled)], told)
                    count += len(started)
        for sagas in _some_at_a_time(found.to_fold, _FOLDS_AN_ENTRY):
            async with self._pausing():
                if through := pruning.foldable(db, sagas, before_us):
                    actions = pruning.finished_actions(db, through, is_fold=True)
                    told = await self._tell_participants(actions)
                    self._holder.pipeline.forget(sagas)
                    await self._commit([changes.fold_histories(through)], told)
        for rows in _some_at_a_time(found.stray_rows, _SAGAS_AN_ENTRY):
            async with self._pausing():
                if strays := pruning.strays_among(db, rows, before_us):
                    await self._commit([changes.delete_strays(strays)])
        if found.has_publications:
            async with self._pausing():
                await self._commit([changes.delete_publications(before_us)])
        return count

    async def _tell_participants(
        self, actions: dict[str, set[str]], started: Sequence[str] = ()
    ) -> list[Outgoing]:
        definition = self._holder.saga.definition
        if starter := definition.started_through:
            starts = (operation_id(definition.type, saga, START) for saga in started)
            actions.setdefault(starter.participant, set()).update(starts)
        if not actions:
            return []
        # A retired participant has no queue, and a message for it would never leave the outbox.
        known = (await read_registry(self._broker)).participants
        return [
            Outgoing.of(
                self._message(FORGET, operations=some), self._broker.names.commands(name).subject
            )
            for name in sorted(actions.keys() & known)
            for some in _some_at_a_time(sorted(actions[name]), _OPERATIONS_A_MESSAGE)
        ]

    async def _trim_log(self, before_us: int) -> None:
        reader = self._holder.processor.reader
        last = await reader.verify()
        first, kept = await self._first_record_since(before_us)
        if first <= last < kept:
            await self._move_checkpoint_past(last)
        if (kept := min(kept, self._store.checkpoint.position)) <= first:
            return
        async with self._pausing():
            await reader.verify()
            if (kept := min(kept, self._store.checkpoint.position)) <= first:
                return  # A reset has come between.
            await self._commit([changes.keep_resets_after(kept, await reader.time_of(kept) or 0)])
        log_stream = self._broker.names.log(*self._store.partition).stream
        await erase_before(self._broker, log_stream, kept, reader.verify)

    async def _first_record_since(self, since_us: int) -> tuple[int, int]:
        """The log's first position, and the first that is that recent or is not handled yet."""
        reader = self._holder.processor.reader
        low = first = max((await reader.extent()).first_seq, 1)
        high = self._store.checkpoint.position + 1
        while low < high:
            middle = (low + high) // 2
            if (await reader.time_of(middle) or 0) < since_us:
                low = middle + 1
            else:
                high = middle
        return first, low

    async def _move_checkpoint_past(self, last: int) -> None:
        """An idle log's last record is the checkpoint's own, so one without data must follow it."""
        channel = self._broker.names.log(*self._store.partition)
        found = await self._broker.js.find_msg(channel.stream, seq=last)
        if not found or f'"subject":"{RETENTION}"'.encode() in (found.data or b""):
            return
        with suppress(APIError):  # The log is full, and the trim will make room for the next try.
            await self._broker.js.publish(channel.subject, self._message(RETENTION).encode())
            async with asyncio.timeout(PATIENCE_S):
                while self._store.checkpoint.position <= last:
                    await asyncio.sleep(RETRY_S / 10)

    async def _drop_copies(self) -> None:
        if (removals := self._store.metadata.removals) != self._compacted:
            began = monotonic()
            await self._holder.compaction.compact(erase=True)
            self._reading_s += monotonic() - began
            self._compacted = removals
        await self._store.scrub()  # If a reader is in the way, the holder tries again later.

    @asynccontextmanager
    async def _pausing(self) -> AsyncIterator[None]:
        async with self._holder.between_passes():
            self._holder.refuse_in_replay()
            yield

    async def _commit(self, made: Sequence[Change], outgoing: Sequence[Outgoing] = ()) -> None:
        await self._holder.outbox.commit(made, outgoing)
        self._holder.outbox.submit(outgoing)

    def _message(self, kind: str, **data: Any) -> Envelope:
        source = f"coordinator/{self._store.partition.type}"
        return Envelope(id=new_message_id(), source=source, type=kind, subject=RETENTION, data=data)


def _some_at_a_time(items: Sequence[T], count: int) -> Iterator[Sequence[T]]:
    size = lowered(count)
    return (items[start : start + size] for start in range(0, len(items), size))
