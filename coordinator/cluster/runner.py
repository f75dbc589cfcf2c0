"""One partition on one node: stand by, hold the lease, and stand by again."""

import asyncio
import logging
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import NoAnswer, answering
from ...shared.process import Process, together
from ...shared.values import Json
from ..core.saga import Saga
from ..core.schedule import Schedule
from ..journal.recorder import Deposed
from ..processing.handler_thread import HandlerThread
from ..storage.store import SagaStore, naming_errors
from .holder import Holder
from .layout import Layout
from .lease import LeaseLost
from .peers import HEARTBEAT_S, Duty, Peers, Presence
from .role import Holding, Successor, successor
from .standby import Standby

# After handing a lease over, a node leaves it alone for this long.
_YIELD_S = 3 * HEARTBEAT_S
_RELEASE_S_MAX = 2.0

log = logging.getLogger("sagalab.runner")


# What the holder answers over NATS, given a question and its arguments.
Endpoints = Callable[[Holder, str, Json], Awaitable[object]]


class _HandOver(Exception):
    """Its text is the reason. `changes` are for the lease, where it goes to one chosen node."""

    def __init__(self, reason: str, **changes: object) -> None:
        super().__init__(reason)
        self.changes = changes


class Runner:
    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        schedules: Sequence[Schedule],
        layout: Layout,
        store: SagaStore,
        peers: Peers,
        answer: Endpoints,
    ) -> None:
        self.name = str(store.partition)
        self._process = process
        self._saga = saga
        self._schedules = schedules
        self._layout = layout
        self._store = store
        self._peers = peers
        self._answer = answer
        self._lease = layout.leases[store.partition.number]
        self._handler_thread = HandlerThread(process.settings.dispatch_timeout)
        self._standby: Standby | None = None
        self._holder: Holder | None = None
        self._yield_until = 0.0
        self._offered_to: str | None = None
        self._is_offer_taken = False
        self._alarm = Alarm()

    @property
    def is_holder(self) -> bool:
        return self._holder is not None

    def offer(self, node: Presence | None) -> None:
        """The node hears of an offer in the next heartbeat, and gets the lease once it is ready."""
        is_known = node is not None and node.id == self._offered_to
        self._offered_to = node.id if node and self._holder else None
        self._is_offer_taken = bool(node and is_known and node.duties[self.name].is_ready)
        if self._is_offer_taken:
            self._alarm.ring()

    def duty(self) -> Duty:
        standby, store = self._standby, self._store
        following = standby and standby.is_following
        with naming_errors(store.path):
            return Duty(
                role="holder" if self._holder else "follower" if following else "standby",
                store=store.id,
                version=self._saga.definition.version,
                checkpoint=store.checkpoint.position,
                obstacle=None if self._holder else standby.obstacle if standby else "starting",
                entry=store.mark,
                decided=store.decided,
                offered_to=self._offered_to,
            )

    async def run(self) -> None:
        process, saga, parts = self._process, self._saga, (self._store, self._layout)
        with closing(self._handler_thread), naming_errors(self._store.path):
            while True:
                self._standby = Standby(process, saga.definition.version, *parts, self._peers)
                await self._standby.win(lambda: monotonic() < self._yield_until)
                log.info("%s: %s holds the lease", self.name, self._process.name)
                self._holder = Holder(
                    process, saga, self._schedules, *parts, self._handler_thread, self._peers
                )
                try:
                    await self._hold(self._holder)
                finally:
                    self._holder = None
                    self.offer(None)

    async def _hold(self, holder: Holder) -> None:
        broker = self._process.broker

        async def answerer(question: str, arguments: Json) -> object:
            try:
                return await self._answer(holder, question, arguments)
            except asyncio.CancelledError:  # The caller would otherwise wait out its timeout.
                raise NoAnswer(
                    f"{self._process.name} lost the lease of {self.name} before it could answer, "
                    "so a command may or may not have been carried out"
                ) from None

        partition = self._store.partition
        subjects = broker.names.ask_saga(partition.type), broker.names.ask_partition(*partition)
        try:
            async with answering(broker, subjects, answerer):
                await together(holder.run(), self._watch_for_better_node(holder))
        except LeaseLost:
            log.warning("%s: the lease has lapsed or gone to another node", self.name)
        except Deposed:
            log.warning("%s: the journal is no longer as this node left it", self.name)
        except _HandOver as hand_over:
            log.info("%s: handing over to %s", self.name, hand_over)
            self._yield_until = monotonic() + _YIELD_S
            await self._release(holder, **hand_over.changes)
        except asyncio.CancelledError:
            await self._release(holder)
            raise

    async def _watch_for_better_node(self, holder: Holder) -> None:
        was_failing = False
        while True:
            is_alone = not self._peers.others()
            await self._alarm.wait(HEARTBEAT_S * (self._layout.idle_factor if is_alone else 1))
            if holder.successor:
                node, store = holder.successor
                raise _HandOver(f"{node}, as asked", holder=node, store=store)
            others = [duty for _, duty in self._peers.serving(self.name)]
            seen = Holding(
                is_store_failing=was_failing and holder.is_store_failing,
                lacks_entries=holder.losses.lacks_entries,
                is_other_store_ready=any(d.is_ready and d.store != self._store.id for d in others),
                is_offer_taken=self._is_offer_taken,
                has_loss=holder.stall is not None and holder.stall.kind == "log",
            )
            if chosen := successor(seen):
                promise = {"successor": self._offered_to} if chosen is Successor.LESS_BUSY else {}
                raise _HandOver(chosen.value, **promise)
            was_failing = holder.is_store_failing

    async def _release(self, holder: Holder, /, **changes: object) -> None:
        if not holder.is_store_failing:
            with suppress(*OUTAGE, sqlite3.Error, SagalabError):
                await asyncio.wait_for(holder.outbox.flush(), _RELEASE_S_MAX)
        with suppress(TimeoutError):
            await asyncio.wait_for(
                self._lease.release(**holder.lease_changes() | changes), _RELEASE_S_MAX
            )
