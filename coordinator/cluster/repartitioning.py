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
from ...shared.partitions import givers
from ...shared.process import Process
from ...shared.tracing.spans import now_us
from ..processing.log_processor import LogProcessor
from ..storage import moved_sagas
from ..storage.metadata import Stall, change_generation, read_metadata
from ..storage.store import ClaimLost, SagaStore
from .layout import Layout
from .lease import LeaseLost

LOOK_S = 0.05
_DRAIN_S_MAX = 5.0

log = logging.getLogger("sagalab.repartitioning")


class Holder(Protocol):
    process: Process
    store: SagaStore
    layout: Layout
    processor: LogProcessor

    def between_passes(
        self, *, even_if_frozen: bool = False
    ) -> AbstractAsyncContextManager[None]: ...
    async def commit_and_snapshot(self, change: Callable[[sqlite3.Connection], object]) -> None: ...
    def adopt_code(self, db: sqlite3.Connection) -> None: ...


class Repartitioning:
    def __init__(self, holder: Holder) -> None:
        # Why this partition cannot do its part.
        self.problem: str | None = None
        self._holder = holder
        self._layout = holder.layout
        self._pipeline = holder.processor.pipeline
        self._partition = holder.store.partition
        self._freeze_after: int | None = None
        self._awaits_forwards = False
        self._lost_since_us = 0

    @property
    def holds_records(self) -> bool:
        """A store that is more than one change behind does not know which sagas are its own."""
        generation = self._pipeline.generation
        is_behind = len(generation.counts) < len(self._layout.counts) - 1
        return generation.is_frozen or is_behind or bool(self._lost_since_us)

    @property
    def holds_deadlines(self) -> bool:
        """The outcomes of the sagas that have moved here may be waiting in a giver's log."""
        return self.holds_records or self._awaits_forwards

    @property
    def stall(self) -> Stall | None:
        if not self._lost_since_us:
            return None
        saga_type, number = self._partition
        return Stall(
            kind="log",
            error=f"the store of {self._partition} is older than the last change of partitions, "
            "and the broker has no snapshot of it, so it lacks sagas",
            remedy="put that store back, or go on without those sagas: "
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
        """For a rebase: go on under the present count with what the store has."""
        moved_sagas.drop_sagas(db, self._partition.number, self._layout.counts[-1])
        self._change_over(db, self._layout.counts)

    async def run(self) -> None:
        self._awaits_forwards = self._layout.is_changing
        while True:
            if not (self._awaits_forwards or self._pipeline.generation.is_frozen):
                await self._layout.unsettled.wait()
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
        generation, counts = self._pipeline.generation, self._layout.counts
        if len(generation.counts) >= len(counts):
            self._lost_since_us = 0
            if self._awaits_forwards and not self._layout.is_changing:
                await self._wait_for_forwards()
            return
        giving = givers(*counts[-2:])
        is_giver = self._partition.number in giving
        if is_giver:
            is_lost = generation.counts != counts[:-1]
        else:
            is_lost = any(map(self._layout.has_changed_over, giving))
        if is_lost:
            self._lost_since_us = self._lost_since_us or now_us()
        elif not is_giver:
            await self._take(counts, giving)
        elif not generation.is_frozen:
            await self._freeze()
        elif all(self._layout.has_changed_over(n) for n in self._layout.numbers if n not in giving):
            await self._let_go(counts)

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
            await self._holder.commit_and_snapshot(take)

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
        broker, (saga_type, own), counts = (
            self._holder.process.broker,
            self._partition,
            self._layout.counts,
        )
        with suppress(SagalabError, TimeoutError):
            async with asyncio.timeout(_DRAIN_S_MAX):
                for number in givers(*counts[-2:]) if counts[1:] else ():
                    subject = broker.names.ask_partition(saga_type, number)
                    while number != own and not await ask(
                        broker, subject, "drain", partition=number
                    ):
                        await asyncio.sleep(LOOK_S)
        self._awaits_forwards = False
