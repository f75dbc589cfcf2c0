"""A node without the lease: it looks, asks role.py what to do, and does that."""

import asyncio
import math
import sqlite3
from collections.abc import Callable

from ...shared.database import explain_sqlite
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.jetstream.pull import RENEW_S
from ...shared.process import Process
from ..journal.follower import Copy, Follower
from ..migrations import first_term
from ..storage.marks import UNJOURNALLED, Mark
from ..storage.store import SagaStore
from .layout import Layout
from .peers import Peers
from .role import Action, Readiness, Seen, Tenure, next_move

READS_PER_PERIOD = 8
_PROMPT_LOOK_S = 0.1


class Standby:
    def __init__(
        self, process: Process, version: int, store: SagaStore, layout: Layout, peers: Peers
    ) -> None:
        self.is_following = False
        # Why this node could not take over now, if it could not.
        self.obstacle: str | None = "starting"
        self._settings = process.settings
        self._version = version
        self._store = store
        self._lease = layout.leases[store.partition.number]
        self._layout = layout
        self._peers = peers
        self._name = str(store.partition)
        self._follower = Follower(process, store)

    async def win(self, is_yielding: Callable[[], bool]) -> None:
        """Returns once this node has the lease."""
        settings = self._settings
        try:
            while True:
                poll_s = settings.poll_interval * self._layout.idle_factor
                look_s = min(poll_s, settings.lease / READS_PER_PERIOD, RENEW_S)
                is_awaited = self._layout.is_changing or self._peers.is_offered(self._name)
                next_look_at = monotonic() + (min(look_s, _PROMPT_LOOK_S) if is_awaited else look_s)
                try:
                    seen = (await self._look())._replace(is_yielding=is_yielding())
                    if await self._act(seen, next_look_at):
                        return
                    continue
                except OUTAGE as error:
                    self.obstacle = broker_says(error)
                except (sqlite3.Error, OSError, SagalabError) as error:
                    self.obstacle = (
                        f"cannot bring {self._store.path} up to date: {explain_sqlite(error)}"
                    )
                await asyncio.sleep(next_look_at - monotonic())
        finally:
            await self._follower.close()

    async def _look(self) -> Seen:
        store, record = self._store, await self._lease.look()
        tenure, metadata = self._lease.tenure(self._peers.id), store.metadata
        self.is_following = record.store not in (None, store.id)
        readiness = Readiness.CURRENT if tenure is Tenure.SAME_STORE else await self._readiness()
        is_unused = store.mark == Mark() and not (record.has_setup or self._follower.end)
        return Seen(
            tenure,
            readiness,
            self._version,
            max(record.setup.version, metadata.setup.version),
            # The last holder follows at least until its store shows that it no longer is that.
            is_chosen_to_follow=not self._layout.is_partitioned
            or self._layout.is_changing
            or metadata.driver == store.id
            or self._peers.should_follow(self._name, record.store),
            has_last_word=self._lease.is_mine or metadata.driver == store.id or is_unused,
            is_lease_blank=record.store is None,
        )

    async def _readiness(self) -> Readiness:
        store, record = self._store, self._lease.record
        if first_term.is_last_holders(store, record.decided, record.unjournalled_store):
            return Readiness.CURRENT
        lacks_decided = not store.has_applied(record.decided)
        match await self._follower.compare():
            case Copy.CUT_OFF:
                return Readiness.CUT_OFF
            case Copy.CURRENT if not lacks_decided:
                return Readiness.CURRENT
            case Copy.CURRENT if await self._follower.compare(exactly=True) is Copy.CURRENT:
                is_lost = not store.has_applied(record.decided)
                return Readiness.STRANDED if is_lost else Readiness.CURRENT
        return Readiness.BEHIND

    async def _act(self, seen: Seen, until: float) -> bool:
        """Whether it has taken the lease. It returns early if there is more to do at once."""
        follower, move = self._follower, next_move(seen)
        if move.action is Action.LOAD_SNAPSHOT:
            if await follower.load_snapshot():
                return False
            move = next_move(seen._replace(readiness=Readiness.STRANDED))
        self.obstacle = move.obstacle
        if move.action is Action.TAKE_LEASE and await self._lease.take():
            return True
        if move.action is Action.FOLLOW and self._store.mark.term != UNJOURNALLED:
            is_in_a_hurry = seen.readiness is Readiness.BEHIND
            await follower.follow(until, through=follower.end if is_in_a_hurry else math.inf)
            await self._store.expire_spans()
            await self._store.scrub()
            self.obstacle = follower.problem or self.obstacle
            if is_in_a_hurry:
                return False
        else:
            await follower.close()
        await asyncio.sleep(until - monotonic())
        return False
