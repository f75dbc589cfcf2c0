"""One partition on one node: stand by, hold the lease, and stand by again."""

import asyncio
import logging
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import NoAnswer, answering
from ...shared.process import Process, together
from ...shared.values import Json
from ..core.records import Checkpoint
from ..core.saga import Saga
from ..processing.handler_thread import HandlerThread
from ..storage.metadata import Generation
from ..storage.store import ClaimLost, SagaStore, naming_errors
from .holder import Holder
from .layout import Layout
from .lease import LeaseLost
from .peers import HEARTBEAT_S, Duty, Peers, Presence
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
        layout: Layout,
        store: SagaStore,
        peers: Peers,
        answer: Endpoints,
    ) -> None:
        self.name = str(store.partition)
        self._process = process
        self._saga = saga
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
        standby = self._standby
        following = standby and standby.is_following
        return Duty(
            role="holder" if self._holder else "follower" if following else "standby",
            store=self._store.id,
            version=self._saga.definition.version,
            checkpoint=self._checkpoint(),
            obstacle=None if self._holder else standby.obstacle if standby else "starting",
            stall=standby.stall if standby and following and not self._holder else None,
            lost_records=standby.lost_records if standby and not self._holder else None,
            offered_to=self._offered_to,
        )

    def _checkpoint(self) -> int:
        with naming_errors(self._store.path):
            return self._store.checkpoint.position

    async def run(self) -> None:
        parts = (self._process, self._saga, self._store, self._layout, self._handler_thread)
        with closing(self._handler_thread), naming_errors(self._store.path):
            while True:
                self._standby = Standby(*parts, self._peers)
                await self._standby.win(lambda: monotonic() >= self._yield_until)
                log.info("%s: %s holds the lease", self.name, self._process.name)
                self._holder = Holder(*parts, self._peers)
                try:
                    await self._hold(self._holder)
                finally:
                    self._holder = None
                    self.offer(None)
                    self._store.give_up_claim()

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
        except ClaimLost:
            log.warning("%s: the store refused a commit: another node has claimed it", self.name)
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
                # With no generation named, it drives from its own store and loads none of ours.
                start_afresh = {"generation": Generation(), "acked_through": Checkpoint()}
                raise _HandOver(f"{node}, as asked", holder=node, store=store, **start_afresh)
            others = [duty for _, duty in self._peers.serving(self.name)]
            can_write = any(duty.is_ready and duty.store != self._store.id for duty in others)
            if was_failing and holder.is_store_failing and can_write:
                raise _HandOver("a node whose store works")
            if self._is_offer_taken and not holder.nodes_ahead.by_store():
                raise _HandOver("a node with less to do", successor=self._offered_to)
            was_failing = holder.is_store_failing

    async def _release(self, holder: Holder, /, **changes: object) -> None:
        with suppress(*OUTAGE, sqlite3.Error, SagalabError):
            await holder.outbox.flush()
            if holder.is_driving and self._successor_has_newer_code():
                # It must not replay our records under its code, so it gets a snapshot of them.
                await asyncio.wait_for(
                    holder.commit_and_snapshot(lambda db: None), self._process.settings.lease
                )
        with suppress(TimeoutError):
            await asyncio.wait_for(
                self._lease.release(**holder.lease_changes() | changes), _RELEASE_S_MAX
            )

    def _successor_has_newer_code(self) -> bool:
        duties = [peer.duties.get(self.name) for peer in self._peers.others()]
        version = self._saga.definition.version
        return any(d and d.store != self._store.id and d.version > version for d in duties)
