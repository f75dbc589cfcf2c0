"""Drives a saga type for as long as this node has its lease."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from ..shared.broker import OUTAGE, RETRY_S
from ..shared.errors import SagalabError
from ..shared.outbox import Outgoing, load_unsent
from ..shared.process import Process, together
from ..shared.pull import RENEW_S, Alarm, work_queue
from ..shared.sender import Sender
from ..shared.spans import now_us
from . import streams, versions
from .dispatcher import Dispatcher
from .generations import Snapshots, begin_generation
from .inbound import Inbound
from .lease import Lease
from .live import LivePath
from .news import news_of
from .records import Entry
from .saga import Saga
from .schema import Checkpoint, Stall
from .store import EXPIRY_S, Store
from .timers import Timers

# How long an acknowledged message's row may wait for a commit to take it along.
FLUSH_S = 0.05


class Holder:
    def __init__(
        self, process: Process, saga: type[Saga], store: Store, lease: Lease, dispatcher: Dispatcher
    ) -> None:
        saga_type = saga.definition.type
        self.process = process
        self.saga = saga
        self.store = store
        self.lease = lease
        self.alarm = Alarm()
        self.sender = Sender(process.broker, process.injector, self._on_sent)
        self.inbound = Inbound(process, saga, store, dispatcher, self.alarm.ring, self._on_commit)
        self.timers = Timers(
            process, saga_type, store, self.sender, lambda: self.inbound.reader.caught_up_us
        )
        self.is_driving = False
        self._snapshots = Snapshots(process.broker, saga_type, store)
        self._turn = asyncio.Lock()
        self._flush = Alarm()
        self._news: list[bytes] = []
        # A checkpoint that becomes the mark once these messages are acknowledged.
        self._candidate: tuple[Checkpoint, set[Outgoing]] | None = None

    async def run(self) -> None:
        try:
            await together(self.lease.keep(self.mark), self._drive())
        finally:
            await self.inbound.reader.close()

    @asynccontextmanager
    async def between_passes(self) -> AsyncIterator[None]:
        if not self.is_driving:
            raise SagalabError(f"{self.process.name} cannot drive yet; see `sagalab status`")
        self.inbound.give_up_retry()
        async with self._turn:
            try:
                await self.lease.renew(self.mark)  # A deposed holder must not take a command.
                yield
            except sqlite3.Error as error:
                raise SagalabError(f"cannot write {self.store.path}: {error}") from None
            finally:
                self.alarm.ring()

    async def change_course(self, change: Callable[[sqlite3.Connection], object]) -> None:
        """Commit something that is not in the log, and let other nodes have it before going on."""

        def write(db: sqlite3.Connection) -> None:
            change(db)
            begin_generation(db)

        self._candidate = None
        await self.store.write(write)
        await self.inbound.restart()
        self.timers.armed(0)  # A reset arms deadlines anew.
        await self._publish_generation()

    def mark(self) -> dict[str, object]:
        """The lease's next mark, if there is a new one."""
        if not self.is_driving or self.store.details.generation != self.lease.tenure.generation:
            return {}
        # The reader moves on only once a commit's commands are with the sender.
        checkpoint, unsent = self.inbound.reader.checkpoint, self.sender.unsent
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
        await together(self._passes(), self.sender.run(), self.timers.run(), self._tidy())

    async def _claim(self) -> None:
        ordered = self.process.settings.is_ordered(self.saga.definition.type)
        adopt = partial(versions.adopt, saga=self.saga, node=self.process.name, ordered=ordered)
        while True:
            try:
                await self.store.claim()
                await self.store.write(adopt)
                return await self.inbound.restart()
            except sqlite3.Error as error:
                await self.inbound.stall_on_store(error)
                await asyncio.sleep(self.process.settings.poll_interval)

    async def _publish_generation(self) -> None:
        generation = self.store.details.generation
        while generation != self.lease.tenure.generation:
            try:
                if generation.number:
                    await self._snapshots.publish(generation)
            except (*OUTAGE, OSError, sqlite3.Error) as error:
                problem = f"cannot put a snapshot in the Object Store: {error}"
                self.inbound.stall = Stall(kind="store", error=problem, since_us=now_us())
                await asyncio.sleep(self.process.settings.poll_interval)
                continue
            # A snapshot brings its outbox along, so it is as good as a mark at its checkpoint.
            mark = self.store.checkpoint if generation.number else Checkpoint()
            await self.lease.renew(lambda: {"generation": generation, "mark": mark})  # noqa: B023
            if generation.number:
                await self._snapshots.drop_all_but(generation)

    async def _passes(self) -> None:
        settings, broker = self.process.settings, self.process.broker
        async with AsyncExitStack() as stack:
            live = None
            if self.saga.definition.domain_events:
                channel = broker.names.live(self.saga.definition.type)
                queue = await stack.enter_async_context(
                    work_queue(broker, channel, self.alarm.ring)
                )
                live = LivePath(queue, self.store, self.inbound, settings.batch_size)
            while True:
                busy = False
                if not self.sender.is_full:
                    async with self._turn:
                        busy = await self.inbound.step()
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
