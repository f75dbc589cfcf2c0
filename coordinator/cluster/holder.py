"""The holder: the node that has a partition's lease, and so "drives" it.

To drive is to handle the log's records, send their commands and fire deadlines.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ...shared.alarm import Alarm
from ...shared.database import explain_sqlite
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, PATIENCE_S, RETRY_S
from ...shared.jetstream.pull import RENEW_S
from ...shared.jetstream.work_queue import WorkQueue, work_queue
from ...shared.outbox.table import Outgoing
from ...shared.process import Process, together
from ..core.records import Entry
from ..core.saga import Saga
from ..core.schedule import Schedule
from ..journal.compaction import Compaction
from ..journal.recorder import Recorder
from ..journal.stream import Journal
from ..migrations import first_start
from ..processing.escalations import log_escalations
from ..processing.handler_thread import HandlerThread
from ..processing.log_processor import LogProcessor
from ..processing.notifications import notifications_of
from ..processing.pipeline import CommitRefused, Pipeline
from ..processing.timers import Timers
from ..processing.unordered_events import LivePath
from ..storage import changes, history, parked, versions
from ..storage.changes import Change
from ..storage.marks import Mark
from ..storage.metadata import Stall
from ..storage.store import EXPIRY_S, SagaStore
from . import new_programs, streams
from .layout import Layout
from .losses import Losses
from .outbox import Outbox
from .peers import Peers
from .repartitioning import Repartitioner
from .retention import Retention
from .role import NEEDS_SNAPSHOT
from .schedules import Schedules

_EXPIRY_PAUSE_S = 0.05
_UPKEEP_S_MAX = 10.0


class Holder:
    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        schedules: Sequence[Schedule],
        store: SagaStore,
        layout: Layout,
        handler_thread: HandlerThread,
        peers: Peers,
    ) -> None:
        lease = layout.leases[store.partition.number]
        journal = Journal(process.broker, store.partition)
        self.process = process
        self.saga = saga
        self.store = store
        self.lease = lease
        self.layout = layout
        self.peers = peers
        self.alarm = Alarm()
        self.recorder = Recorder(journal, store)
        self.losses = Losses(process, store, layout, peers, self.recorder.term)
        self.compaction = Compaction(store, journal, self.losses.follower.snapshots)
        self.outbox = Outbox(process, store, self.recorder, peers)
        self.pipeline = Pipeline(
            process, saga, store, lease.clock, self.outbox.commit, self._on_commit, layout.count_of
        )
        self.processor = LogProcessor(self.pipeline, handler_thread, self.alarm.ring)
        reader = self.processor.reader
        self.repartitioning = Repartitioner(self)
        self.retention = Retention(self)
        self.timers = Timers(
            process,
            store,
            self.outbox,
            lease.clock,
            lambda: reader.caught_up_at,
            lambda: self.repartitioning.holds_deadlines or bool(self.losses.stall()),
        )
        self.schedules = Schedules(
            process,
            schedules,
            store,
            self.outbox,
            lambda: self.repartitioning.holds_records or bool(self.stall),
        )
        # It has caught up, and takes operators' commands. It may be stalled before its term.
        self.is_driving = False
        self.has_begun_term = False
        # The node and store that an operator has chosen to go on from.
        self.successor: tuple[str, str] | None = None
        self._live_queue: WorkQueue | None = None
        self._pass_lock = asyncio.Lock()
        self._notifications: list[bytes] = []

    @property
    def stall(self) -> Stall | None:
        lost = self.losses.stall() if self.is_driving else None
        return self.recorder.stall or lost or self.repartitioning.stall or self.processor.stall

    @property
    def problem(self) -> str | None:
        """What keeps records from arriving, deadlines from firing, or the journal short."""
        live = self._live_queue
        reading = self.processor.reader.problem or (live and live.problem)
        denied = self.process.broker.client.denials.problem
        parts = self.timers, self.repartitioning, self.compaction, self.losses.follower
        return denied or reading or next((one.problem for one in parts if one.problem), None)

    @property
    def is_store_failing(self) -> bool:
        stalls = self.recorder.stall, self.processor.stall
        return bool(self.timers.problem) or any(one and one.kind == "store" for one in stalls)

    async def run(self) -> None:
        try:
            await together(
                self.lease.keep(self.lease_changes, self.layout.idle_factor), self._drive()
            )
        finally:
            await self.processor.close()
            await self.losses.follower.close()

    @asynccontextmanager
    async def between_passes(
        self, *, even_if_lost: bool = False, even_if_frozen: bool = False
    ) -> AsyncIterator[None]:
        """Pause the handling of records, for an operator's command."""
        if not self.is_driving:
            raise SagalabError(
                f"{self.process.name} has the lease but is still starting; see `sagalab status`"
            )
        if (stall := self.recorder.stall) and stall.kind == "store":
            raise SagalabError(stall.error)
        self.processor.give_up_retry()
        async with self._pass_lock:
            if not even_if_lost and (lost := self.losses.stall()):
                raise SagalabError(f"{lost.error}; see `sagalab checkpoint rebase`")
            if not (even_if_lost or self.has_begun_term):
                raise SagalabError(f"{self.process.name} is still starting; see `sagalab status`")
            if self.pipeline.setup.is_frozen and not even_if_frozen:
                raise SagalabError(f"{self.saga.definition.type} is being repartitioned")
            try:
                # This fails if the lease has gone to another node, which must get the command.
                await self.lease.renew(self.lease_changes)
                # A command is better refused than left in the journal, waiting for the store.
                await self.store.database.transaction(lambda db: None)
                yield
            except sqlite3.Error as error:
                raise SagalabError(
                    f"cannot write {self.store.path}: {explain_sqlite(error)}"
                ) from None
            finally:
                self.alarm.ring()

    async def commit(self, made: Sequence[Change], outgoing: Sequence[Outgoing] = ()) -> None:
        """Between passes: commit what no record has caused, and go on from there."""
        made = [*made, changes.metadata(stall=None)]
        try:
            await self.outbox.commit(made, outgoing)
        except CommitRefused:
            await self.compaction.compact()
            await self.outbox.commit(made, outgoing)
        self.outbox.submit(outgoing)
        await self.processor.restart()
        self.timers.recheck()  # A reset arms deadlines anew.
        self.processor.parking.recheck()
        await self.lease.renew(self.lease_changes)

    def refuse_in_replay(self) -> None:
        if self.store.is_replaying:
            raise SagalabError("a reset is still replaying; wait until it has caught up")

    def lease_changes(self) -> dict[str, object]:
        """What the next write of the lease tells the other nodes."""
        if not self.has_begun_term:
            return {}
        try:
            metadata, decided = self.store.metadata, self.store.decided
        except sqlite3.Error:  # The next record reports it, as a stall.
            return {}
        told = {"setup": metadata.setup, "program": metadata.program, "decided": decided}
        return told | {"unjournalled_store": None}

    async def adoption(self) -> list[Change]:
        """Check this code against the store, and return the changes that record it."""
        timeout_s = self.process.settings.dispatch_timeout

        def check(db: sqlite3.Connection) -> list[Change]:
            tried = new_programs.check(db, self.saga, timeout_s)
            converted = first_start.convert(db, self.saga)
            return [*tried, *converted, *versions.adoption(db, self.saga, self.process.name)]

        return await self.store.database.transaction(check)

    async def begin_term(self) -> None:
        """With the pass lock. The term's first entry shuts every earlier holder out."""
        losses = self.losses
        made = [*await self.adoption(), *await self.repartitioning.counts_for_new_store()]
        if self.saga.definition.is_workflow:  # This code may have the fix.
            made.append(changes.wake_functions(self.lease.clock.now_us()))
        mark, end = losses.follower.mark, losses.follower.end
        if not losses.is_continued and (end or mark != Mark()):
            made.append(changes.metadata(journal_begins=end + 1))
        self.recorder.begin(mark, end)
        await self.recorder.commit(made, is_routine=True)
        await self.processor.restart()
        self.outbox.resume()
        # Only now, so that the term is begun again if the store could not be read.
        self.has_begun_term, losses.own, losses.lacks_entries = True, None, False
        await self.lease.renew(self.lease_changes)

    async def try_parked_now(self, sagas: Sequence[str]) -> None:
        for saga in sagas:
            await self.processor.parking.try_again(saga, self._pausing)
        if functions := sorted(parked.functions(self.store.reader).intersection(sagas)):
            await self._try_functions_now(functions)

    async def _try_functions_now(self, sagas: Sequence[str]) -> None:
        """Their attempts go through the log, so this waits until each has handled a record."""
        before = history.heads(self.store.reader, sagas)
        wake = changes.wake_functions(self.lease.clock.now_us())
        await self.outbox.commit([wake], is_routine=True)
        self.timers.recheck()
        give_up_at = monotonic() + PATIENCE_S
        while not before.items().isdisjoint(history.heads(self.store.reader, sagas).items()):
            if monotonic() > give_up_at:
                raise SagalabError("the attempt is queued, and has not been made yet")
            await asyncio.sleep(RETRY_S)

    @asynccontextmanager
    async def _pausing(self) -> AsyncIterator[None]:
        """For the commit that unparks a saga. Its deadlines and its clients have been waiting."""
        while True:
            async with self._pass_lock:
                if not (self.repartitioning.holds_records or self.losses.stall()):
                    yield
                    break
            await asyncio.sleep(RETRY_S)
        self.timers.recheck()
        self.alarm.ring()

    async def _drive(self) -> None:
        while not await self._try_to_begin():
            await self.alarm.wait(self.process.settings.poll_interval)
        await together(
            self.repartitioning.run(),
            self._passes(),
            self.outbox.run(),
            self.timers.run(),
            self.schedules.run(),
            self.processor.parking.run(self._pausing),
            self._expire_spans(),
            self._keep_journal(),
            self.retention.run(),
        )

    async def _try_to_begin(self) -> bool:
        """Whether the term has begun. After a loss, an operator's rebase begins it."""
        definition, number = self.saga.definition, self.store.partition.number
        async with self._pass_lock:
            try:
                if not self.has_begun_term:
                    await streams.set_up(self.process.broker, definition, number)
                    await self.losses.catch_up(definition)
                    await self.processor.restart()
                    if not self.losses.stall():
                        await self.begin_term()
                    self.is_driving = True
            except OUTAGE:  # If the broker stays away, the lease lapses and that ends the attempts.
                self.alarm.ring()
                await asyncio.sleep(RETRY_S)
            except sqlite3.Error as error:
                await self.processor.stall_on_store(error)
            except CommitRefused:
                with suppress(SagalabError):
                    await self.compaction.compact()
        return self.has_begun_term and self.is_driving

    async def _keep_journal(self) -> None:
        """Notice if it is lost or overtaken, keep it short, and note which partitions have one."""
        settings, served = self.process.settings, set[tuple[str, Mark]]()
        while True:
            begun = {*self.layout.begun} - {self.store.partition.number}
            needs = {
                (duty.store, duty.entry)
                for _, duty in self.peers.serving(str(self.store.partition))
                if duty.obstacle == NEEDS_SNAPSHOT and duty.entry != Mark()
            }
            with suppress(*OUTAGE, sqlite3.Error, CommitRefused):  # The next round tries again.
                await self.recorder.check()
                if not begun <= (known := {*self.store.metadata.begun}):
                    noted = changes.metadata(begun=sorted(begun | known))
                    await self.outbox.commit([noted], is_routine=True)
            with suppress(*OUTAGE, sqlite3.Error, SagalabError):
                is_full = self.recorder.stall and self.recorder.stall.kind == "journal"
                if is_full or needs - served or await self.compaction.is_due():
                    await self.compaction.compact()
                    served = needs
                self.compaction.problem = None
            wait_s = min(settings.lease / 3, _UPKEEP_S_MAX) * self.layout.idle_factor
            await self.recorder.refused.wait(wait_s)

    async def _passes(self) -> None:
        settings, broker = self.process.settings, self.process.broker
        async with AsyncExitStack() as stack:
            live = None
            if self.saga.definition.domain_events and self.store.partition.number == 0:
                channel = broker.names.live(self.saga.definition.type)
                self._live_queue = queue = await stack.enter_async_context(
                    work_queue(broker, channel, self.alarm.ring)
                )
                live = LivePath(queue, self.processor, settings.batch_size)
            while True:
                busy = False
                if not (self.outbox.is_full or self.losses.stall()):
                    async with self._pass_lock:
                        if not self.repartitioning.holds_records:
                            busy = await self.processor.step()
                            busy |= bool(live and await live.step())
                await self._tell_clients()
                if not busy:
                    is_held_up = self.stall or self.outbox.is_full or not self.layout.is_settled
                    wait_s = settings.poll_interval * (1 if is_held_up else self.layout.idle_factor)
                    self.processor.reader.idle_check_s = wait_s
                    await self.alarm.wait(min(wait_s, RENEW_S))

    def _on_commit(
        self, entries: Sequence[Entry], outgoing: Sequence[Outgoing], first_due_us: int | None
    ) -> None:
        self.outbox.submit(outgoing)
        if first_due_us:
            self.timers.armed(first_due_us)
        self.schedules.on_commit(entries)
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
                await self.retention.scrub()
            await asyncio.sleep(_EXPIRY_PAUSE_S if has_more else EXPIRY_S * self.layout.idle_factor)
