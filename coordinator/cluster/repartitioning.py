"""A holder's part in changing the number of partitions.

Theory of operation

Each step below is an entry in its partition's journal, and the others learn of it from the lease.
So whoever takes over finds how far it has got, and goes on.

1. Partition 0 announces the new count.
2. Each partition that gives sagas away handles its log to the end, and freezes: it handles nothing
   more. Meanwhile every node follows every partition, and so gets the frozen store.
3. Each other partition waits until all givers are frozen, and copies its new sagas from those
   stores on its own node, some at a time and frozen itself. From then on it handles them.
4. Each giver waits until all the others have done so, deletes the sagas that have left, and goes
   on. It forwards the records for them that have gathered in its log.

A saga is therefore always stored, and never has two partitions that handle it.

A store that is lost with its journal comes back empty, or from an older backup. The other
partitions then show steps that it does not, and it stalls until an operator rebases it.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from pathlib import Path
from typing import Protocol

from ...shared.database import reading
from ...shared.errors import SagalabError, describe
from ...shared.host import lowered
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import ask
from ...shared.process import Process
from ...shared.questions import Question
from ...shared.tracing.spans import now_us
from ..core.saga import Saga
from ..journal.recorder import Deposed
from ..processing.log_processor import LogProcessor
from ..storage import changes, moved_sagas, versions
from ..storage.changes import Change
from ..storage.metadata import Stall, StoreMetadata, read_metadata
from ..storage.schema import store_path
from ..storage.store import SagaStore
from .layout import Layout
from .lease import LeaseLost, read_lease

LOOK_S = 0.05
_DRAIN_S_MAX = 5.0
_SAGAS_AN_ENTRY = 500

log = logging.getLogger("sagalab.repartitioning")


class PartitionHolder(Protocol):
    process: Process
    saga: type[Saga]
    store: SagaStore
    layout: Layout
    processor: LogProcessor

    def between_passes(
        self, *, even_if_frozen: bool = False
    ) -> AbstractAsyncContextManager[None]: ...
    async def commit(self, made: Sequence[Change]) -> None: ...
    async def adoption(self) -> list[Change]: ...
    def refuse_in_replay(self) -> None: ...


class Repartitioner:
    def __init__(self, holder: PartitionHolder) -> None:
        # Why this partition cannot do its part.
        self.problem: str | None = None
        # Held while a request for a change is checked and announced.
        self.request_lock = asyncio.Lock()
        self._holder = holder
        self._layout = holder.layout
        self._pipeline = holder.processor.pipeline
        self._partition = holder.store.partition
        self._freeze_after: int | None = None
        self._awaits_forwards = False
        self._lost_since_us = 0
        # For partition 0: counts that partition 1 knows of, and this store does not.
        self._forgotten: list[int] | None = None
        self._has_compared_counts = self._partition.number != 0

    @property
    def holds_records(self) -> bool:
        """A new store, or one more than one change behind, does not know which sagas it has."""
        setup = self._pipeline.setup
        is_new = self._partition.number >= max(setup.counts)
        is_behind = len(setup.counts) < len(self._layout.counts) - 1
        return setup.is_frozen or is_new or is_behind or bool(self._lost_since_us)

    @property
    def holds_deadlines(self) -> bool:
        """The outcomes of the sagas that have moved here may be waiting in a giver's log."""
        return self.holds_records or self._awaits_forwards

    @property
    def stall(self) -> Stall | None:
        if not self._lost_since_us:
            return None
        saga_type, number = self._partition
        remedy = "put that store back"
        if self._forgotten:
            remedy += f"; or, if {saga_type}.1 is left from another deployment, remove its store"
        return Stall(
            kind="log",
            error=f"the store of {self._partition} is older than the last change of partitions, "
            "and the broker has no journal of it, so it lacks sagas",
            remedy=f"{remedy}; or go on without those sagas: "
            f"sagalab checkpoint rebase {saga_type} --partition {number} --reason TEXT",
            since_us=self._lost_since_us,
        )

    async def counts_for_new_store(self) -> list[Change]:
        """What a store that no node has driven yet is told about partitions."""
        (saga_type, number), holder = self._partition, self._holder
        if holder.store.metadata.setup.version:
            return []
        if number:
            return [changes.setup(counts=self._layout.counts[:1])]
        if (second := await read_lease(holder.process.broker, saga_type, 1)).has_setup:
            return [changes.setup(counts=second.setup.counts)]  # This partition has been lost.
        if (count := holder.process.settings.partitions_for(saga_type) or 1) == 1:
            return []
        # Records that are there already were sent as if there were one partition.
        has_records = (await holder.processor.reader.extent()).last_seq
        return [changes.setup(next_count=count) if has_records else changes.setup(counts=[count])]

    def notice_loss(self) -> bool:
        """Whether this store is older than a change that the other partitions have made."""
        if self._forgotten or not self._has_compared_counts:
            self._forgotten, self._has_compared_counts = self._forgotten_counts(), True
        is_behind = len(self._pipeline.setup.counts) < len(self._layout.counts)
        is_lost = bool(self._forgotten or (is_behind and self._has_missed_a_step()))
        self._lost_since_us = (self._lost_since_us or now_us()) if is_lost else 0
        return is_lost

    def accept_loss(self) -> list[Change]:
        """For a rebase: go on with what the store has, from the step that the others are at.

        To leave out a step would make healthy givers delete sagas that nobody has taken.
        """
        layout, number = self._layout, self._partition.number
        is_giver = number in layout.givers and not self._forgotten
        is_over = not is_giver and any(map(layout.has_made_change, layout.givers))
        counts = self._forgotten or (layout.counts if is_over else layout.counts[:-1])
        if self._forgotten:
            self._check_others_have_theirs(counts[-1])
        made = [changes.keep_own_sagas(number, counts[-1]), *_change_over(counts)]
        return [*made, changes.setup(is_frozen=is_giver)]

    async def run(self) -> None:
        layout = self._layout
        has_taken = self._pipeline.setup.counts == layout.counts
        self._awaits_forwards = has_taken and layout.is_changing
        while True:
            setup = self._pipeline.setup
            is_behind = len(setup.counts) < len(layout.counts)
            is_busy = setup.is_frozen or self._awaits_forwards or self._lost_since_us
            if self._has_compared_counts and not (is_behind or is_busy):
                await layout.unsettled.wait()
            try:
                await self._advance()
                self.problem = None
            except (LeaseLost, Deposed):
                raise
            except (SagalabError, sqlite3.Error, *OUTAGE) as error:
                problem = f"cannot change the number of partitions: {describe(error)}"
                if problem != self.problem:
                    log.error("%s: %s", self._partition, problem)
                self.problem = problem
                await asyncio.sleep(self._holder.process.settings.poll_interval)
            await asyncio.sleep(LOOK_S)

    async def _advance(self) -> None:
        layout, setup = self._layout, self._pipeline.setup
        if self.notice_loss():
            return
        if len(setup.counts) >= len(layout.counts):
            if self._awaits_forwards and not any(map(layout.is_frozen, layout.givers)):
                await self._wait_for_forwards()
        elif self._partition.number not in layout.givers:
            await self._take(layout.counts, layout.givers)
        elif not setup.is_frozen:
            await self._freeze()
        elif all(map(layout.has_changed_over, layout.takers)):
            await self._let_go(layout.counts)

    def _forgotten_counts(self) -> list[int] | None:
        """Partition 0 has the last word on the counts, so only another's store can show this."""
        path = store_path(self._holder.store.path.parent, self._partition.type, 1)
        if not path.exists():
            return None
        with reading(path) as db:
            if not db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'control'").fetchall():
                return None  # A node is just creating it.
            theirs = read_metadata(db).setup
        is_known = self._pipeline.setup.announced_counts[: len(theirs.counts)] == theirs.counts
        return theirs.counts if theirs.version and not is_known else None

    def _check_others_have_theirs(self, count: int) -> None:
        """A store that has forgotten the other partitions may have started sagas of theirs."""
        saga_type, store = self._partition.type, self._holder.store
        for number in range(1, count):
            with reading(store_path(store.path.parent, saga_type, number)) as theirs:
                for saga in moved_sagas.missing_from(theirs, store.reader, number, count):
                    raise SagalabError(
                        f"the rebase would delete {saga}, which belongs in partition {number} and "
                        "is not in its store: put back the right store of partition 0, or remove "
                        "those of the other partitions"
                    )

    def _has_missed_a_step(self) -> bool:
        """Whether this store lacks a step that the other partitions are known to have seen."""
        layout, setup, number = self._layout, self._pipeline.setup, self._partition.number
        before = layout.counts[:-1]
        if number < max(before) and setup.counts != before:
            return True
        if number in layout.givers:
            return not setup.is_frozen and any(map(layout.has_made_change, layout.takers))
        return any(map(layout.has_made_change, layout.givers))

    async def _freeze(self) -> None:
        """Not before the records that are in the log by now, which would otherwise be forwarded
        and could be overtaken.
        """
        processor = self._holder.processor
        if self._freeze_after is None:
            self._freeze_after = (await processor.reader.extent()).last_seq
        if stall := processor.stall:
            if stall.position is None or self._holder.store.is_replaying:
                self._freeze_after = None  # A rebase may go on in a shorter log.
                raise SagalabError(f"{self._partition} is stalled: {stall.error}")
        elif processor.reader.checkpoint.position < self._freeze_after:
            return
        async with self._holder.between_passes():
            if processor.stall or processor.reader.checkpoint.position >= self._freeze_after:
                self._holder.refuse_in_replay()  # A reset may have come between.
                await self._holder.commit([changes.setup(is_frozen=True)])
        self._freeze_after = None

    async def _take(self, counts: list[int], giving: range) -> None:
        """From this node's copies of the givers' stores, once they are as their leases say."""
        holder, layout = self._holder, self._layout
        for number in giving:
            record, store = layout.leases[number].record, layout.stores[number]
            is_there = store.metadata.setup == record.setup and store.has_applied(record.decided)
            if not (record.setup.is_frozen and is_there):
                return
        async with holder.between_passes(even_if_frozen=True):
            holder.refuse_in_replay()
            paths = [layout.stores[number].path for number in giving]
            made, moving = await asyncio.to_thread(self._plan_taking, paths, counts[-1])
            await holder.commit(made)
            for path, sagas in moving:
                await holder.commit([await asyncio.to_thread(_taking, path, sagas)])
            self._awaits_forwards = True
            await holder.commit([*await holder.adoption(), *_change_over(counts)])

    def _plan_taking(
        self, paths: Sequence[Path], count: int
    ) -> tuple[list[Change], list[tuple[Path, list[str]]]]:
        """The first entry, and the sagas of each later one. Some may have been taken already."""
        size, moving = lowered(_SAGAS_AN_ENTRY), []
        with ExitStack() as stack:
            own, *givers = (
                stack.enter_context(reading(p)) for p in (self._holder.store.path, *paths)
            )
            for path, giver in zip(paths, givers, strict=True):
                versions.check_stored_states(giver, self._holder.saga, _frozen_metadata(giver))
                sagas = moved_sagas.missing_from(own, giver, self._partition.number, count)
                moving += [(path, sagas[at : at + size]) for at in range(0, len(sagas), size)]
            code = moved_sagas.code_with_plans_of(own, givers)
        return [changes.setup(code=code, is_frozen=True)], moving

    async def _let_go(self, counts: list[int]) -> None:
        async with self._holder.between_passes(even_if_frozen=True):
            leaving = changes.keep_own_sagas(self._partition.number, counts[-1])
            await self._holder.commit([leaving, *_change_over(counts)])

    async def _wait_for_forwards(self) -> None:
        """The wait has a limit, since a timeout that fires early is only an unknown outcome."""
        broker, (saga_type, own) = self._holder.process.broker, self._partition
        with suppress(SagalabError, TimeoutError):
            async with asyncio.timeout(_DRAIN_S_MAX):
                for number in self._layout.givers:
                    subject = broker.names.ask_partition(saga_type, number)
                    drain = Question("drain", bool, {"partition": number})
                    while number != own and not await ask(broker, subject, drain):
                        await asyncio.sleep(LOOK_S)
        self._awaits_forwards = False


def _change_over(counts: list[int]) -> list[Change]:
    return [changes.finish_move(), changes.setup(counts=counts, next_count=None, is_frozen=False)]


def _frozen_metadata(giver: sqlite3.Connection) -> StoreMetadata:
    if not (metadata := read_metadata(giver)).setup.is_frozen:
        raise SagalabError("a giver's store was replaced while it was being read")
    return metadata


def _taking(path: Path, sagas: Sequence[str]) -> Change:
    with reading(path) as giver:
        _frozen_metadata(giver)
        return changes.take_sagas(moved_sagas.export(giver, sagas))
