"""Whether a holder's store is all that there is to know. If it is not, the holder stalls."""

import logging

from ...shared.host import monotonic
from ...shared.jetstream.registry import read_entries
from ...shared.process import Process
from ...shared.tracing.spans import now_us
from ..core.definition import Definition
from ..journal.follower import Copy, Follower
from ..migrations import first_term
from ..storage.marks import UNJOURNALLED, Mark
from ..storage.metadata import Stall
from ..storage.store import SagaStore
from .layout import Layout
from .peers import Peers, Presence

log = logging.getLogger("sagalab.holder")


class Losses:
    def __init__(
        self, process: Process, store: SagaStore, layout: Layout, peers: Peers, term: str
    ) -> None:
        self.follower = Follower(process, store)
        # What keeps this holder from beginning its term.
        self.own: str | None = None
        # Whether that is a lack in its store, and not something that only its store still has.
        self.lacks_entries = False
        # Whether the journal goes on from the store. If not, a term begins with a snapshot.
        self.is_continued = False
        self._process = process
        self._store = store
        self._layout = layout
        self._lease = layout.leases[store.partition.number]
        self._peers = peers
        self._term = term
        self._stall: Stall | None = None

    async def catch_up(self, definition: Definition) -> None:
        """Apply all that the broker has, and find out what is missing then."""
        follower, store, record = self.follower, self._store, self._lease.record
        is_first = first_term.is_last_holders(store, record.decided, record.unjournalled_store)
        while (copy := await follower.compare(exactly=True)) is not Copy.CURRENT:
            if copy is Copy.BEHIND:
                await follower.follow(monotonic() + 1, through=follower.end)
            elif is_first or not await follower.load_snapshot():
                break
        await follower.close()
        self.is_continued = copy is Copy.CURRENT
        has_lost = await follower.journal.has_lost(store.mark, await follower.journal.extent())
        own = None if is_first else await self._find(definition, has_lost)
        self.own = own
        self.lacks_entries = bool(own) and not (has_lost or follower.snapshots.is_store_ahead)

    async def _find(self, definition: Definition, has_lost: bool) -> str | None:
        follower, store, decided = self.follower, self._store, self._lease.record.decided
        mark, journal = store.mark, follower.journal.channel.stream
        if has_lost:
            return f"{journal} has lost entry {mark.sequence}, which this store has applied"
        if follower.damage:
            return f"{journal} is damaged: {follower.damage}"
        if not follower.end and UNJOURNALLED in (mark.term, decided.term):
            return await first_term.doubt(self._process, definition, store, decided)
        if mark == Mark() and not follower.end:
            if witness := await self._witness():
                return f"its store and {journal} are empty, but {witness} shows that they were not"
        elif not self.is_continued:
            return f"{journal} does not go on from this store, and no snapshot makes up for that"
        if not store.has_applied(decided):
            return f"the last holder decided entry {decided.sequence}, which {journal} has lost"
        return None

    async def _witness(self) -> str | None:
        """What knows that this partition has had an entry."""
        saga_type, number = self._store.partition
        if self._lease.record.has_setup:
            return "the lease"
        for other in self._layout.stores.values():
            if number in other.metadata.begun:
                return f"the store of {other.partition}"
        entry = (await read_entries(self._process.broker)).sagas.get(saga_type)
        return "the registry" if entry and number in entry.begun_partitions else None

    def nodes_ahead(self) -> dict[str, tuple[Presence, Mark]]:
        """By store id: the nodes that have applied a decision which this store lacks."""
        store = self._store
        ahead = {
            duty.store: (peer, duty.decided)
            for peer, duty in self._peers.serving(str(store.partition))
            if duty.decided.term != self._term and not store.has_applied(duty.decided)
        }
        given_up = store.metadata.abandoned if ahead else []
        return {id: its for id, its in ahead.items() if not any(m.covers(its[1]) for m in given_up)}

    def stall(self) -> Stall | None:
        """It names the node that has the most, if one has more than this."""
        error, remedy, store = self.own, None, None
        # After a pause, the other nodes have the entries of the holder that has come since.
        if not self._lease.has_lapsed and (ahead := self.nodes_ahead()):
            store = max(ahead, key=lambda id: ahead[id][1].sequence)
            peer = ahead[store][0]
            error = (
                f"{peer.node} (on {peer.host}, in {peer.dir}) has the data: its store has "
                "decisions that the holder lacks and the journal has lost"
            )
        elif self.lacks_entries:
            saga_type, number = self._store.partition
            which = f" --partition {number}" if self._layout.is_partitioned else ""
            remedy = (
                "start the node that last held it, or put its store back. If that is lost, go on "
                "from this store, and decide the log's later records again: "
                f"sagalab checkpoint rebase {saga_type}{which} --reason TEXT"
            )
        if not error:
            self._stall = None
        elif not (self._stall and self._stall.error == error):
            log.error("%s stalls: %s", self._store.partition, error)
            since_us = self._stall.since_us if self._stall else now_us()
            self._stall = Stall(
                kind="log", error=error, since_us=since_us, remedy=remedy, ahead=store
            )
        return self._stall
