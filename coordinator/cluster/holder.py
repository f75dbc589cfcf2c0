"""The holder: the node that has a partition's lease, and so "drives" it.

To drive is to handle the log's records, send their commands and fire deadlines.
"""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import chain, islice

from ...shared.alarm import Alarm
from ...shared.database import explain_sqlite
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, PATIENCE_S, RETRY_S, broker_says
from ...shared.jetstream.pull import RENEW_S
from ...shared.jetstream.work_queue import WorkQueue, work_queue
from ...shared.outbox.table import Outgoing
from ...shared.process import Process, together
from ...shared.tracing.spans import now_us
from ..core.records import Checkpoint, Entry
from ..core.saga import Saga
from ..migrations import first_start
from ..processing.escalations import log_escalations
from ..processing.handler_thread import HandlerThread
from ..processing.log_processor import LogProcessor
from ..processing.notifications import notifications_of
from ..processing.parking import PARKED_MAX
from ..processing.pipeline import Pipeline
from ..processing.timers import Timers
from ..processing.unordered_events import LivePath
from ..storage import history, parked, versions
from ..storage.generations import begin_generation
from ..storage.metadata import Stall, change_generation, read_metadata
from ..storage.store import EXPIRY_S, SagaStore
from . import new_programs, streams
from .layout import Layout
from .nodes_ahead import NodesAhead
from .outbox import Outbox
from .peers import Peers
from .repartitioning import Repartitioner
from .snapshots import Snapshots

_EXPIRY_PAUSE_S = 0.05
SNAPSHOT_CHECK_S_MAX = 10.0

log = logging.getLogger("sagalab.holder")


class Holder:
    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        store: SagaStore,
        layout: Layout,
        handler_thread: HandlerThread,
        peers: Peers,
    ) -> None:
        lease = layout.leases[store.partition.number]
        self.process = process
        self.saga = saga
        self.store = store
        self.lease = lease
        self.layout = layout
        self.peers = peers
        self.alarm = Alarm()
        self.outbox = Outbox(process, store)
        self.pipeline = Pipeline(
            process, saga, store, lease.clock, self._on_commit, layout.count_of
        )
        self.pipeline.due_times.late_sendings = lease.record.late_sendings
        self.processor = LogProcessor(self.pipeline, handler_thread, self.alarm.ring)
        reader = self.processor.reader
        self.repartitioning = Repartitioner(self)
        self.timers = Timers(
            process,
            store,
            self.outbox,
            lease.clock,
            lambda: reader.caught_up_at,
            lambda: self.repartitioning.holds_deadlines,
        )
        self.is_driving = False
        # The node and store that an operator has chosen to go on from.
        self.successor: tuple[str, str] | None = None
        self.nodes_ahead = NodesAhead(store, peers)
        self._snapshots = Snapshots(process, store)
        self._snapshot_stall: Stall | None = None
        self._live_queue: WorkQueue | None = None
        self._pass_lock = asyncio.Lock()
        self._notifications: list[bytes] = []

    @property
    def stall(self) -> Stall | None:
        return (
            self.nodes_ahead.stall()
            or self._snapshot_stall
            or self.repartitioning.stall
            or self.processor.stall
        )

    @property
    def problem(self) -> str | None:
        """What keeps records from arriving or deadlines from firing."""
        live = self._live_queue
        reading = self.processor.reader.problem or (live and live.problem)
        denied = self.process.broker.client.denials.problem
        return denied or reading or self.timers.problem or self.repartitioning.problem

    @property
    def is_store_failing(self) -> bool:
        stall = self.processor.stall
        return bool(self.timers.problem or (stall and stall.kind == "store"))

    async def run(self) -> None:
        try:
            await together(
                self.lease.keep(self.lease_changes, self.layout.idle_factor), self._drive()
            )
        finally:
            await self.processor.close()

    @asynccontextmanager
    async def between_passes(
        self, *, even_if_behind: bool = False, even_if_frozen: bool = False
    ) -> AsyncIterator[None]:
        """Pause the handling of records, for an operator's command."""
        if not self.is_driving:
            raise SagalabError(
                f"{self.process.name} has the lease but is still starting; see `sagalab status`"
            )
        if not even_if_behind and (behind := self.nodes_ahead.stall()):
            raise SagalabError(
                f"{behind.error}; run `sagalab checkpoint rebase` to go on from its store"
            )
        self.processor.give_up_retry()
        async with self._pass_lock:
            if self.pipeline.generation.is_frozen and not even_if_frozen:
                raise SagalabError(f"{self.saga.definition.type} is being repartitioned")
            try:
                # This fails if the lease has gone to another node, which must get the command.
                await self.lease.renew(self.lease_changes)
                yield
            except sqlite3.Error as error:
                raise SagalabError(
                    f"cannot write {self.store.path}: {explain_sqlite(error)}"
                ) from None
            finally:
                self.alarm.ring()

    async def commit_and_snapshot(self, change: Callable[[sqlite3.Connection], object]) -> None:
        """Commit a change that is not in the log. It starts a generation, with a snapshot."""

        def write(db: sqlite3.Connection) -> None:
            change(db)
            begin_generation(db)

        self.outbox.forget_progress()
        await self.store.write(write)
        await self.processor.restart()
        self.timers.recheck()  # A reset arms deadlines anew.
        self.processor.parking.recheck()
        await self._publish_generation()

    def lease_changes(self) -> dict[str, object]:
        """What the next write of the lease tells the other nodes."""
        changes: dict[str, object] = {"late_sendings": self.pipeline.due_times.late_sendings}
        metadata = self.store.metadata if self.is_driving else None
        if metadata and metadata.generation == self.lease.record.generation:
            changes["program"] = metadata.program
            # The reader's checkpoint moves only after a commit's commands are in the outbox.
            changes |= self.outbox.once_acked(self._progress(self.processor.reader.checkpoint))
        return changes

    def _progress(self, checkpoint: Checkpoint) -> dict[str, object]:
        """How far a follower may go, and the records at which it must park their sagas."""
        records = [*self.pipeline.parked_on.values()]
        # Parked functions have no limit, and the lease must fit in one message.
        functions = chain(self.pipeline.parked_functions.values(), self.pipeline.resumed_functions)
        records += islice(functions, PARKED_MAX)
        return {"acked_through": checkpoint, "parked_on": records}

    async def try_parked_now(self, sagas: Sequence[str]) -> None:
        for saga in sagas:
            await self.processor.parking.try_again(saga, self._pausing)
        if functions := [saga for saga in sagas if saga in self.pipeline.parked_functions]:
            await self._try_functions_now(functions)

    async def _try_functions_now(self, sagas: Sequence[str]) -> None:
        """Their attempts go through the log, so this waits until each has handled a record."""
        before = history.heads(self.store.reader, sagas)
        await self._wake_functions()
        give_up_at = monotonic() + PATIENCE_S
        while not before.items().isdisjoint(history.heads(self.store.reader, sagas).items()):
            if monotonic() > give_up_at:
                raise SagalabError("the attempt is queued, and has not been made yet")
            await asyncio.sleep(RETRY_S)

    async def _wake_functions(self) -> None:
        if self.pipeline.parked_functions:
            now_us = self.lease.clock.now_us()
            await self.store.write(lambda db: parked.wake_functions(db, now_us))
            self.timers.recheck()

    @asynccontextmanager
    async def _pausing(self) -> AsyncIterator[None]:
        """For the commit that unparks a saga. Its deadlines and its clients have been waiting."""
        while True:
            async with self._pass_lock:
                if not self.repartitioning.holds_records:
                    yield
                    break
            await asyncio.sleep(RETRY_S)
        self.timers.recheck()
        self.alarm.ring()

    async def _drive(self) -> None:
        await self._claim()
        while True:  # If the broker stays away, the lease lapses and that ends the loop.
            with suppress(*OUTAGE):
                await streams.set_up(
                    self.process.broker, self.saga.definition, self.store.partition.number
                )
                break
            await asyncio.sleep(RETRY_S)
        await self._publish_generation()
        self.outbox.resume()
        self.is_driving = True
        await together(
            self.repartitioning.run(),
            self._passes(),
            self.outbox.run(),
            self.timers.run(),
            self.processor.parking.run(self._pausing),
            self._expire_spans(),
            self._keep_snapshot(),
            self._snapshot_resumed_functions(),
        )

    async def _snapshot_resumed_functions(self) -> None:
        """No follower can tell from the log how a parked function went on."""
        while self.saga.definition.is_workflow:
            await asyncio.sleep(self.process.settings.poll_interval)
            if self.pipeline.resumed_functions:
                with suppress(sqlite3.Error):  # The next record reports it, as a stall.
                    async with self._pass_lock:
                        await self.commit_and_snapshot(lambda db: None)

    async def _keep_snapshot(self) -> None:
        """Put the snapshot back if the broker has lost it. No new node could start without it."""
        while True:
            await asyncio.sleep(
                min(self.process.settings.lease, SNAPSHOT_CHECK_S_MAX) * self.layout.idle_factor
            )
            with suppress(*OUTAGE, OSError, sqlite3.Error):  # The next round tries again.
                generation = self.lease.record.generation
                if generation.number and not await self._snapshots.is_stored(generation):
                    async with self._pass_lock:
                        if generation == self.store.metadata.generation:
                            log.warning(
                                "the snapshot %s is lost; storing it again", generation.name
                            )
                            await self._snapshots.publish(generation)

    def adopt_code(self, db: sqlite3.Connection) -> None:
        saga_type, number = self.store.partition
        ordered = self.process.settings.is_ordered(saga_type)
        first_start.convert(db, self.saga)
        versions.adopt(db, self.saga, self.process.name, ordered=ordered, partition=number)

    async def _claim(self) -> None:
        first_counts = await self.repartitioning.counts_for_new_store()

        def take_over(db: sqlite3.Connection) -> None:
            metadata = read_metadata(db)
            has_followed = metadata.has_followed
            timeout_s = self.process.settings.dispatch_timeout
            new_programs.check_and_record(db, self.saga, self.lease.record, timeout_s)
            self.adopt_code(db)
            if first_counts and not metadata.generation.version:
                change_generation(db, **first_counts)
                if self.store.partition.number == 0:
                    # The log does not say how many partitions there are. If the lease is lost, a
                    # node with an empty store learns that from the snapshot.
                    begin_generation(db)
            if has_followed and self.saga.definition.is_workflow and self.lease.record.parked_on:
                # As a follower, this node left the records of parked workflows unhandled. It now
                # handles them with its own code, which may decide otherwise than the last holder's
                # did. So the other nodes must load this store instead of keeping their own.
                begin_generation(db)

        while True:
            try:
                await self.store.claim(self.outbox.deleting_acked)
                await self.store.write(take_over)
                await self.processor.restart()
                return await self._wake_functions()  # This code may have the fix.
            except sqlite3.Error as error:
                await self.processor.stall_on_store(error)
                await asyncio.sleep(self.process.settings.poll_interval)

    async def _publish_generation(self) -> None:
        generation = self.store.metadata.generation
        while generation != self.lease.record.generation:
            try:
                if generation.number:
                    await self._snapshots.publish(generation)
            except (*OUTAGE, OSError, sqlite3.Error) as error:
                self._snapshot_stall = Stall(
                    kind="store",
                    error=f"cannot put a snapshot in the Object Store: {broker_says(error)}",
                    remedy="mend that, or make room on the broker and on this node's disk",
                    since_us=self._snapshot_stall.since_us if self._snapshot_stall else now_us(),
                )
                await asyncio.sleep(self.process.settings.poll_interval)
                continue
            self._snapshot_stall = None
            # The snapshot includes the unsent commands, so a follower may go to its checkpoint.
            reached = self.store.checkpoint if generation.number else Checkpoint()
            await self.lease.renew({"generation": generation, **self._progress(reached)}.copy)
            if generation.number:
                await self._snapshots.drop_superseded()

    async def _passes(self) -> None:
        settings, broker = self.process.settings, self.process.broker
        async with AsyncExitStack() as stack:
            live = None
            if self.saga.definition.domain_events and self.store.partition.number == 0:
                channel = broker.names.live(self.saga.definition.type)
                self._live_queue = queue = await stack.enter_async_context(
                    work_queue(broker, channel, self.alarm.ring)
                )
                live = LivePath(queue, self.store, self.processor, settings.batch_size)
            while True:
                busy = False
                if not (self.outbox.is_full or self.nodes_ahead.stall()):
                    async with self._pass_lock:
                        if not self.repartitioning.holds_records:
                            busy = await self.processor.step(None, self._confirm_lease)
                            busy |= bool(live and await live.step())
                await self._tell_clients()
                if not busy:
                    is_held_up = self.stall or self.outbox.is_full or not self.layout.is_settled
                    wait_s = settings.poll_interval * (1 if is_held_up else self.layout.idle_factor)
                    self.processor.reader.idle_check_s = wait_s
                    await self.alarm.wait(min(wait_s, RENEW_S))

    async def _confirm_lease(self) -> None:
        """After a pause of this process, the records' sagas may have moved to other partitions."""
        if self.lease.has_lapsed:
            await self.lease.renew(self.lease_changes)

    def _on_commit(
        self, entries: Sequence[Entry], outgoing: Sequence[Outgoing], first_due_us: int | None
    ) -> None:
        self.outbox.submit(outgoing)
        if first_due_us:
            self.timers.armed(first_due_us)
        self._notifications += notifications_of(entries)
        log_escalations(self.saga.definition.type, entries)

    async def _tell_clients(self) -> None:
        """Notifications are not stored. A client that misses one asks instead."""
        broker, bodies, self._notifications = self.process.broker, self._notifications, []
        with suppress(*OUTAGE):
            for body in bodies:
                await broker.client.publish(broker.names.news(self.saga.definition.type), body)

    async def _expire_spans(self) -> None:
        while True:
            has_more = False
            with suppress(sqlite3.Error):  # The next record reports it, as a stall.
                has_more = await self.store.expire_spans()
            await asyncio.sleep(_EXPIRY_PAUSE_S if has_more else EXPIRY_S * self.layout.idle_factor)
