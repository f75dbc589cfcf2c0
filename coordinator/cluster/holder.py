"""Drives a saga type for as long as this node has its lease."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from ...shared.database import explain_sqlite
from ...shared.errors import SagalabError, describe
from ...shared.jetstream.broker import OUTAGE, RETRY_S
from ...shared.jetstream.pull import RENEW_S, Alarm, WorkQueue, work_queue
from ...shared.outbox.table import Outgoing, load_unsent
from ...shared.process import Process, together
from ...shared.sender import Sender
from ...shared.tracing.spans import now_us
from ..core.records import Checkpoint, Entry
from ..core.saga import Saga
from ..processing.handler_thread import HandlerThread
from ..processing.log_processor import LogProcessor
from ..processing.notifications import news_of
from ..processing.timers import Timers
from ..processing.unordered_events import LivePath
from ..storage import versions
from ..storage.generations import begin_generation
from ..storage.schema import Stall
from ..storage.store import EXPIRY_S, SagaStore
from ..storage.unlogged import has_handled
from . import streams
from .lease import Lease
from .peers import Duty, Peers, Presence
from .snapshots import Snapshots

# How long an acknowledged message's row may wait for a commit to take it along.
FLUSH_S = 0.05
SNAPSHOT_CHECK_S_MAX = 10.0

log = logging.getLogger("sagalab.holder")


class Holder:
    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        store: SagaStore,
        lease: Lease,
        handler_thread: HandlerThread,
        peers: Peers,
    ) -> None:
        saga_type = saga.definition.type
        self.process = process
        self.saga = saga
        self.store = store
        self.lease = lease
        self.alarm = Alarm()
        self.sender = Sender(process.broker, process.injector, self._on_sent)
        self.processor = LogProcessor(
            process, saga, store, handler_thread, lease.clock, self.alarm.ring, self._on_commit
        )
        self.processor.due_times.backlogs = lease.record.backlogs
        reader = self.processor.reader
        self.timers = Timers(
            process, saga_type, store, self.sender, lease.clock, lambda: reader.caught_up_at
        )
        self.is_driving = False
        # The node and store that an operator has chosen to go on from.
        self.successor: tuple[str, str] | None = None
        self._peers = peers
        self._snapshots = Snapshots(process, saga_type, store)
        self._snapshot_stall: Stall | None = None
        self._behind_since_us = 0
        self._live_queue: WorkQueue | None = None
        self._turn = asyncio.Lock()
        self._flush = Alarm()
        self._news: list[bytes] = []
        # A checkpoint that becomes the mark once these messages are acknowledged.
        self._candidate: tuple[Checkpoint, set[Outgoing]] | None = None

    @property
    def stall(self) -> Stall | None:
        return self._stall_behind_another() or self._snapshot_stall or self.processor.stall

    @property
    def problem(self) -> str | None:
        """What keeps records from arriving or deadlines from firing."""
        live = self._live_queue
        return self.processor.reader.problem or (live and live.problem) or self.timers.problem

    @property
    def is_store_failing(self) -> bool:
        stall = self.processor.stall
        return bool(self.timers.problem or (stall and stall.kind == "store"))

    def nodes_ahead(self) -> list[tuple[Presence, Duty]]:
        """The nodes whose stores have records that this store lacks and the log has lost."""
        return [
            (peer, duty)
            for peer, duty in self._peers.serving(self.saga.definition.type)
            if duty.unlogged
            and duty.unlogged.time_us > self.store.metadata.abandoned.get(duty.store, 0)
            and not has_handled(self.store.reader, duty.unlogged)
        ]

    def _stall_behind_another(self) -> Stall | None:
        ahead = [(duty.unlogged, p, duty) for p, duty in self.nodes_ahead() if duty.unlogged]
        if not ahead:
            self._behind_since_us = 0
            return None
        unlogged, peer, duty = max(ahead, key=lambda found: found[0].time_us)
        error = (
            f"{peer.node} (on {peer.host}, in {peer.dir}) has the data: its store of "
            f"{unlogged.sagas:,} sagas has records that the holder lacks and the log has lost"
        )
        if not self._behind_since_us:
            self._behind_since_us = now_us()
            log.error("%s stalls: %s", self.saga.definition.type, error)
        return Stall(kind="log", error=error, since_us=self._behind_since_us, ahead=duty.store)

    async def run(self) -> None:
        try:
            await together(self.lease.keep(self.mark), self._drive())
        finally:
            await self.processor.reader.close()

    @asynccontextmanager
    async def between_passes(self, *, even_if_behind: bool = False) -> AsyncIterator[None]:
        if not self.is_driving:
            raise SagalabError(f"{self.process.name} cannot drive yet; see `sagalab status`")
        if not even_if_behind and (behind := self._stall_behind_another()):
            raise SagalabError(f"{behind.error}; `sagalab checkpoint rebase` goes on from there")
        self.processor.give_up_retry()
        async with self._turn:
            try:
                await self.lease.renew(self.mark)  # A deposed holder must not take a command.
                yield
            except sqlite3.Error as error:
                raise SagalabError(
                    f"cannot write {self.store.path}: {explain_sqlite(error)}"
                ) from None
            finally:
                self.alarm.ring()

    async def commit_and_snapshot(self, change: Callable[[sqlite3.Connection], object]) -> None:
        """Commit something that is not in the log, and let other nodes have it before going on."""

        def write(db: sqlite3.Connection) -> None:
            change(db)
            begin_generation(db)

        self._candidate = None
        await self.store.write(write)
        await self.processor.restart()
        self.timers.armed(0)  # A reset arms deadlines anew.
        await self._publish_generation()

    def mark(self) -> dict[str, object]:
        """What the next write of the lease changes."""
        return {**self._next_mark(), "backlogs": self.processor.due_times.backlogs}

    def _next_mark(self) -> dict[str, object]:
        if not self.is_driving or self.store.metadata.generation != self.lease.record.generation:
            return {}
        # The reader moves on only once a commit's commands are with the sender.
        checkpoint, unsent = self.processor.reader.checkpoint, self.sender.unsent
        if not unsent:
            self._candidate = None
            return {"mark": checkpoint}
        reached = self._candidate
        if reached and not reached[1].isdisjoint(unsent):
            return {}
        self._candidate = checkpoint, set(unsent)
        return {"mark": reached[0]} if reached else {}

    async def _drive(self) -> None:
        await self._claim()
        while True:  # The lease's keeper ends this if the broker stays away.
            with suppress(*OUTAGE):
                await streams.set_up(self.process.broker, self.saga.definition)
                break
            await asyncio.sleep(RETRY_S)
        await self._publish_generation()
        self.sender.submit(load_unsent(self.store.reader))
        self.is_driving = True
        await together(
            self._passes(),
            self.sender.run(),
            self.timers.run(),
            self._tidy(),
            self._keep_snapshot(),
        )

    async def _keep_snapshot(self) -> None:
        """Put the snapshot back if the broker has lost it. No new node could start without it."""
        while True:
            await asyncio.sleep(min(self.process.settings.lease, SNAPSHOT_CHECK_S_MAX))
            with suppress(*OUTAGE, OSError, sqlite3.Error):  # The next round tries again.
                generation = self.lease.record.generation
                if generation.number and not await self._snapshots.is_stored(generation):
                    async with self._turn:
                        if generation == self.store.metadata.generation:
                            log.warning(
                                "the snapshot %s is lost; storing it again", generation.name
                            )
                            await self._snapshots.publish(generation)

    async def _claim(self) -> None:
        ordered = self.process.settings.is_ordered(self.saga.definition.type)
        adopt = partial(versions.adopt, saga=self.saga, node=self.process.name, ordered=ordered)
        while True:
            try:
                await self.store.claim()
                await self.store.write(adopt)
                return await self.processor.restart()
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
                    error=f"cannot put a snapshot in the Object Store: {describe(error)}",
                    remedy="make room on the broker and on this node's disk; it then goes on",
                    since_us=self._snapshot_stall.since_us if self._snapshot_stall else now_us(),
                )
                await asyncio.sleep(self.process.settings.poll_interval)
                continue
            self._snapshot_stall = None
            # A snapshot brings its outbox along, so it is as good as a mark at its checkpoint.
            mark = self.store.checkpoint if generation.number else Checkpoint()
            await self.lease.renew(lambda: {"generation": generation, "mark": mark})  # noqa: B023
            if generation.number:
                await self._snapshots.drop_superseded()

    async def _passes(self) -> None:
        settings, broker = self.process.settings, self.process.broker
        async with AsyncExitStack() as stack:
            live = None
            if self.saga.definition.domain_events:
                channel = broker.names.live(self.saga.definition.type)
                self._live_queue = queue = await stack.enter_async_context(
                    work_queue(broker, channel, self.alarm.ring)
                )
                live = LivePath(queue, self.store, self.processor, settings.batch_size)
            while True:
                busy = False
                if not (self.sender.is_full or self._stall_behind_another()):
                    async with self._turn:
                        busy = await self.processor.step()
                        busy |= bool(live and await live.step())
                await self._tell_clients()
                if not busy:
                    await self.alarm.wait(min(settings.poll_interval, RENEW_S))

    def _on_commit(self, entries: Sequence[Entry], first_due_us: int | None) -> None:
        self.sender.submit([message for entry in entries for message in entry.outgoing])
        if first_due_us:
            self.timers.armed(first_due_us)
        self._news += news_of(entries)

    async def _tell_clients(self) -> None:
        """Best effort: a client that misses it asks."""
        broker, news, self._news = self.process.broker, self._news, []
        with suppress(*OUTAGE):
            for body in news:
                await broker.client.publish(broker.names.news(self.saga.definition.type), body)

    def _on_sent(self, message: Outgoing) -> None:
        if not self.store.sent:
            self._flush.ring()
        self.store.sent.append(message)

    async def _tidy(self) -> None:
        """Delete sent rows that no commit has taken along, and spans past their retention."""
        while True:
            waiting = self.store.sent
            await asyncio.sleep(FLUSH_S)
            with suppress(sqlite3.Error):  # The pass reports it as a stall.
                if waiting and waiting is self.store.sent:
                    await self.store.write(lambda db: None)
                if await self.store.expire_spans():
                    continue
            if not self.store.sent:
                await self._flush.wait(EXPIRY_S)
