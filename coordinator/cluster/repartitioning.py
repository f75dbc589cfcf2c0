"""A holder's part in changing the number of partitions.

Theory of operation

Each step below is one commit that starts a generation, and counts only once the partition's lease
names that generation. So whoever takes over finds the step done or not begun, and goes on.

1. Partition 0 announces the new count.
2. Each partition that gives sagas away handles its log to the end, and freezes: it handles nothing
   more. Its snapshot brings the frozen store to every node, as any snapshot does.
3. Each other partition waits until all givers are frozen, and copies its new sagas from those
   stores on its own node. From then on it handles them.
4. Each giver waits until all the others have done so, deletes the sagas that have left, and goes
   on. It forwards the records for them that have gathered in its log.

A saga is therefore always stored, and never has two partitions that handle it.

A store that is lost with its snapshot comes back empty, or from an older backup. The other
partitions then show steps that it does not, and it stalls until an operator rebases it.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from typing import Protocol

from ...shared.database import reading
from ...shared.errors import SagalabError, describe
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import ask
from ...shared.process import Process
from ...shared.questions import Question
from ...shared.tracing.spans import now_us
from ..processing.log_processor import LogProcessor
from ..storage import moved_sagas
from ..storage.metadata import Stall, change_generation, read_metadata
from ..storage.schema import store_path
from ..storage.store import ClaimLost, SagaStore
from .layout import Layout
from .lease import LeaseLost

LOOK_S = 0.05
_DRAIN_S_MAX = 5.0

log = logging.getLogger("sagalab.repartitioning")


class PartitionHolder(Protocol):
    process: Process
    store: SagaStore
    layout: Layout
    processor: LogProcessor

    def between_passes(
        self, *, even_if_frozen: bool = False
    ) -> AbstractAsyncContextManager[None]: ...
    async def commit_and_snapshot(self, change: Callable[[sqlite3.Connection], object]) -> None: ...
    def adopt_code(self, db: sqlite3.Connection) -> None: ...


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
        generation = self._pipeline.generation
        is_new = self._partition.number >= max(generation.counts)
        is_behind = len(generation.counts) < len(self._layout.counts) - 1
        return generation.is_frozen or is_new or is_behind or bool(self._lost_since_us)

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
            "and the broker has no snapshot of it, so it lacks sagas",
            remedy=f"{remedy}; or go on without those sagas: "
            f"sagalab checkpoint rebase {saga_type} --partition {number} --reason TEXT",
            since_us=self._lost_since_us,
        )

    async def counts_for_new_store(self) -> dict[str, object]:
        """What the generation of a store that no node has driven yet says about partitions."""
        (saga_type, number), holder = self._partition, self._holder
        if number:
            return {"counts": self._layout.counts[:1]}
        count = holder.process.settings.partitions_for(saga_type) or 1
        while count > 1 and not holder.store.metadata.generation.version:
            with suppress(*OUTAGE):  # If the broker stays away, the lease lapses and ends this.
                # Records that are there already may have been handled, as those of one partition.
                has_records = (await holder.processor.reader.extent()).last_seq
                return {"next_count": count} if has_records else {"counts": [count]}
            await asyncio.sleep(LOOK_S)
        return {}

    def accept_loss(self, db: sqlite3.Connection) -> None:
        """For a rebase: go on with what the store has, from the step that the others are at.

        To leave out a step would make healthy givers delete sagas that nobody has taken.
        """
        layout, number = self._layout, self._partition.number
        is_giver = number in layout.givers and not self._forgotten
        is_over = not is_giver and any(map(layout.has_made_change, layout.givers))
        counts = self._forgotten or (layout.counts if is_over else layout.counts[:-1])
        if self._forgotten:
            self._check_others_have_theirs(db, counts[-1])
        moved_sagas.drop_sagas(db, number, counts[-1])
        if is_giver:
            change_generation(db, counts=counts, is_frozen=True)
        else:
            self._change_over(db, counts)

    async def run(self) -> None:
        layout = self._layout
        has_taken = self._pipeline.generation.counts == layout.counts
        self._awaits_forwards = has_taken and layout.is_changing
        while True:
            generation = self._pipeline.generation
            is_behind = len(generation.counts) < len(layout.counts)
            is_busy = generation.is_frozen or self._awaits_forwards or self._lost_since_us
            if self._has_compared_counts and not (is_behind or is_busy):
                await layout.unsettled.wait()
            try:
                await self._advance()
                self.problem = None
            except (LeaseLost, ClaimLost):
                raise
            except (SagalabError, sqlite3.Error, *OUTAGE) as error:
                problem = f"cannot change the number of partitions: {describe(error)}"
                if problem != self.problem:
                    log.error("%s: %s", self._partition, problem)
                self.problem = problem
                await asyncio.sleep(self._holder.process.settings.poll_interval)
            await asyncio.sleep(LOOK_S)

    async def _advance(self) -> None:
        layout, generation = self._layout, self._pipeline.generation
        if self._forgotten or not self._has_compared_counts:
            self._forgotten, self._has_compared_counts = self._forgotten_counts(), True
        is_behind = len(generation.counts) < len(layout.counts)
        if self._forgotten or (is_behind and self._has_missed_a_step()):
            self._lost_since_us = self._lost_since_us or now_us()
            return
        self._lost_since_us = 0
        if not is_behind:
            if self._awaits_forwards and not any(map(layout.is_frozen, layout.givers)):
                await self._wait_for_forwards()
        elif self._partition.number not in layout.givers:
            await self._take(layout.counts, layout.givers)
        elif not generation.is_frozen:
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
            theirs = read_metadata(db).generation
        is_known = self._pipeline.generation.announced_counts[: len(theirs.counts)] == theirs.counts
        return theirs.counts if theirs.version and not is_known else None

    def _check_others_have_theirs(self, db: sqlite3.Connection, count: int) -> None:
        """A store that has forgotten the other partitions may have started sagas of theirs."""
        saga_type, directory = self._partition.type, self._holder.store.path.parent
        for number in range(1, count):
            with reading(store_path(directory, saga_type, number)) as theirs:
                if saga := moved_sagas.one_missing_from(theirs, db, number, count):
                    raise SagalabError(
                        f"the rebase would delete {saga}, which belongs in partition {number} and "
                        "is not in its store: put back the right store of partition 0, or remove "
                        "those of the other partitions"
                    )

    def _has_missed_a_step(self) -> bool:
        """Whether this store lacks a step that the other partitions are known to have seen."""
        layout, generation, number = self._layout, self._pipeline.generation, self._partition.number
        before = layout.counts[:-1]
        if number < max(before) and generation.counts != before:
            return True
        if number in layout.givers:
            return not generation.is_frozen and any(map(layout.has_made_change, layout.takers))
        return any(map(layout.has_made_change, layout.givers))

    async def _freeze(self) -> None:
        """Not before the records that an earlier holder may have handled, and sent commands for.

        Elsewhere they might be handled in another order, and those commands would be forgotten.
        """
        processor = self._holder.processor
        if self._freeze_after is None:
            self._freeze_after = (await processor.reader.extent()).last_seq
        if stall := processor.stall:
            is_replaying = processor.reader.checkpoint.position < self._pipeline.replay_until
            if stall.position is None or is_replaying:
                self._freeze_after = None  # A rebase may go on in a shorter log.
                raise SagalabError(f"{self._partition} is stalled: {stall.error}")
        elif processor.reader.checkpoint.position < self._freeze_after:
            return
        async with self._holder.between_passes():
            if processor.stall or processor.reader.checkpoint.position >= self._freeze_after:
                await self._holder.commit_and_snapshot(
                    lambda db: change_generation(db, is_frozen=True)
                )
        self._freeze_after = None

    async def _take(self, counts: list[int], giving: range) -> None:
        """A frozen store counts only if the giver's lease names it: any other may be abandoned."""
        layout, frozen = self._layout, {}
        for number in giving:
            generation = layout.leases[number].record.generation
            if not generation.is_frozen or layout.stores[number].metadata.generation != generation:
                return
            frozen[layout.stores[number].path] = generation

        def take(db: sqlite3.Connection) -> None:
            with ExitStack() as stack:
                stores = [stack.enter_context(reading(path)) for path in frozen]
                if [read_metadata(store).generation for store in stores] != [*frozen.values()]:
                    raise SagalabError("a giver's store was replaced while it was being read")
                moved_sagas.take_sagas(db, stores, self._partition.number, counts[-1])
            self._holder.adopt_code(db)
            self._change_over(db, counts)

        async with self._holder.between_passes():
            self._check_not_replaying()
            self._awaits_forwards = True
            try:
                await self._holder.commit_and_snapshot(take)
            finally:
                self._awaits_forwards = self._pipeline.generation.counts == counts

    async def _let_go(self, counts: list[int]) -> None:
        def let_go(db: sqlite3.Connection) -> None:
            moved_sagas.drop_sagas(db, self._partition.number, counts[-1])
            self._change_over(db, counts)

        async with self._holder.between_passes(even_if_frozen=True):
            await self._holder.commit_and_snapshot(let_go)

    def _check_not_replaying(self) -> None:
        if self._holder.processor.reader.checkpoint.position < self._pipeline.replay_until:
            raise SagalabError(f"{self._partition} is still replaying after a reset")

    def _change_over(self, db: sqlite3.Connection, counts: list[int]) -> None:
        change_generation(db, counts=counts, next_count=None, is_frozen=False)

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
