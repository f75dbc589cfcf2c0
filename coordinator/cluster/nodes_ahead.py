"""Notices when another node's store has records that the holder lacks and the log has lost."""

import logging

from ...shared.tracing.spans import now_us
from ..storage.lost_records import LostRecords, has_handled
from ..storage.metadata import Stall
from ..storage.store import SagaStore
from .peers import Peers, Presence

log = logging.getLogger("sagalab.holder")


class NodesAhead:
    def __init__(self, store: SagaStore, peers: Peers) -> None:
        self._name = str(store.partition)
        self._store = store
        self._peers = peers
        self._since_us = 0

    def by_store(self) -> dict[str, tuple[Presence, LostRecords]]:
        return {
            duty.store: (peer, duty.lost_records)
            for peer, duty in self._peers.serving(self._name)
            if duty.lost_records
            and duty.lost_records.time_us > self._store.metadata.abandoned.get(duty.store, 0)
            and not has_handled(self._store.reader, duty.lost_records)
        }

    def stall(self) -> Stall | None:
        """The holder must not go on while there is such a node. This names the most recent."""
        if not (ahead := self.by_store()):
            self._since_us = 0
            return None
        store = max(ahead, key=lambda store: ahead[store][1].time_us)
        peer, lost_records = ahead[store]
        error = (
            f"{peer.node} (on {peer.host}, in {peer.dir}) has the data: its store of "
            f"{lost_records.sagas:,} sagas has records that the holder lacks and the log has lost"
        )
        if not self._since_us:
            self._since_us = now_us()
            log.error("%s stalls: %s", self._name, error)
        return Stall(kind="log", error=error, since_us=self._since_us, ahead=store)
