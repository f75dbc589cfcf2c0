"""On the holder: takes a snapshot in the background when one is due, and trims the journal."""

import asyncio
import logging
import sqlite3

from nats.js import api

from ...shared.errors import SagalabError
from ...shared.host import lowered
from ...shared.jetstream.broker import OUTAGE, broker_says
from ..storage.marks import Mark
from ..storage.store import SagaStore
from .snapshots import Snapshots
from .stream import Journal

# A snapshot is due once the journal is this large, and a share of the last snapshot's size. So the
# cost of snapshots stays in proportion to the work.
_BYTES_MIN, _SHARE_OF_SNAPSHOT = 32 * 1024 * 1024, 0.25
_MESSAGES_MAX = 1_000_000

log = logging.getLogger("sagalab.snapshots")


class Compaction:
    def __init__(self, store: SagaStore, journal: Journal, snapshots: Snapshots) -> None:
        # Why the last attempt failed.
        self.problem: str | None = None
        self._store = store
        self._journal = journal
        self._snapshots = snapshots
        self._lock = asyncio.Lock()

    async def is_due(self) -> bool:
        """Whether the journal has grown long, or no empty node could start from what there is."""
        info = await self._journal.broker.info(self._journal.channel)
        stored = await self._snapshots.stored()
        own = [mark for mark in stored if await self._is_enough(mark, info.state)]
        if not own and (info.state.first_seq > 1 or self._store.metadata.journal_begins > 0):
            return True
        size = (stored[own[-1]].size or 0) if own else 0
        bytes_max = max(_BYTES_MIN, size * _SHARE_OF_SNAPSHOT)
        if (limit := info.config.max_bytes or 0) > 0:
            bytes_max = min(bytes_max, limit / 2)
        return info.state.bytes > bytes_max or info.state.messages > 1 + lowered(_MESSAGES_MAX)

    async def compact(self, *, erase: bool = False) -> None:
        """Afterwards neither the journal nor a snapshot has anything that the store had dropped.

        With `erase`, or under a retention, the broker's files do not have it either.
        """
        erase = erase or self._journal.broker.settings.retention is not None
        async with self._lock:
            try:
                if (mark := self._store.mark) not in await self._snapshots.stored():
                    mark = await self._snapshots.publish()
                if mark not in await self._snapshots.stored():
                    raise SagalabError("the broker has lost a part of it")
                await self._journal.trim(behind=mark, erase=erase)
                await self._snapshots.drop_superseded(mark, erase=erase)
            except (*OUTAGE, OSError, sqlite3.Error, SagalabError) as error:
                problem = (
                    f"cannot put a snapshot of {self._store.partition} in the Object Store: "
                    f"{broker_says(error)}; mend that, or make room on the broker and on this disk"
                )
                if problem != self.problem:
                    log.warning("%s", problem)
                self.problem = problem
                raise SagalabError(problem) from None
            self.problem = None

    async def _is_enough(self, mark: Mark, extent: api.StreamState) -> bool:
        is_recent = mark.sequence >= self._store.metadata.journal_begins
        is_ours = self._store.has_applied(mark)
        return is_recent and is_ours and await self._journal.continues(mark, extent)
