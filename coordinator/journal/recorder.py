"""How the holder commits: it appends an entry to the journal, and then applies it to its store."""

import asyncio
import logging
import sqlite3
from collections.abc import Sequence

from nats.js.errors import NotFoundError

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.ids import random_hex
from ...shared.jetstream.broker import OUTAGE, RETRY_S, broker_says
from ...shared.tracing.spans import now_us
from ..processing.pipeline import CommitRefused
from ..storage.changes import Change
from ..storage.marks import Mark
from ..storage.metadata import Stall
from ..storage.store import JournalEntry, SagaStore
from .stream import Journal, encode, is_refusal

# Longer than a cluster takes to replace a leader.
_SILENCE_S_MAX = 10.0

log = logging.getLogger("sagalab.journal")


class Deposed(SagalabError):
    """The journal or the store is not as this holder left it, so it must commit nothing more."""

    def __init__(self) -> None:
        super().__init__(
            "the coordinator that was asked no longer writes the journal; see `sagalab status`"
        )


class Recorder:
    """For one term."""

    def __init__(self, journal: Journal, store: SagaStore) -> None:
        self.term = random_hex(12)
        # It rings when the broker refuses an entry, since a snapshot may make room.
        self.refused = Alarm()
        self._journal = journal
        self._store = store
        self._poll_s = journal.broker.settings.poll_interval
        self._lock = asyncio.Lock()
        # The store's last entry, or None before the term and after a commit that was cut short.
        self._mark: Mark | None = None
        # The journal's last sequence, which may be that of a part of an unfinished entry.
        self._end = 0
        self._reconnects = 0
        self._stall: Stall | None = None
        self._stall_ends_at = 0.0

    @property
    def stall(self) -> Stall | None:
        return self._stall if monotonic() < self._stall_ends_at else None

    def begin(self, mark: Mark, end: int) -> None:
        self._mark, self._end, self._reconnects = mark, end, self._journal.broker.reconnects

    async def commit(self, made: Sequence[Change], *, is_routine: bool = False) -> None:
        """Raises `CommitRefused` if the journal has no room, and then nothing has changed.

        Once the journal has the entry it is a fact, so this waits for a store that fails.
        """
        async with self._lock:
            # A node that shares the file may have replaced it while this entry was being decided.
            if (previous := self._mark) != await self._stored_mark() or previous is None:
                raise Deposed
            self._mark, payload_max = None, self._journal.broker.client.max_payload
            try:
                for message in await encode(self.term, previous, made, is_routine, payload_max):
                    await self._append(message, previous)
            except CommitRefused:
                self._mark = previous
                raise
            mark = Mark(self.term, self._end)
            await self._apply(JournalEntry(mark, previous, is_routine, made))
            self._mark = mark

    async def check(self) -> None:
        """An idle holder appends nothing, so it has to look whether the journal is as it was."""
        async with self._lock:
            mark, end = self._mark, self._end
        extent = await self._journal.extent()
        is_overtaken = extent.last_seq > self._end and not self._lock.locked()
        if not mark or is_overtaken or extent.last_seq < end or await self._has_lost(mark):
            raise Deposed

    async def _has_lost(self, mark: Mark) -> bool:
        """The entry before the term may be lost already, and then an operator has accepted that."""
        journal = self._journal
        return mark.term == self.term and await journal.has_lost(mark, await journal.extent())

    async def _append(self, message: bytes, previous: Mark) -> None:
        broker, asked_at, is_in_doubt = self._journal.broker, monotonic(), False
        while True:  # If the broker stays away, the lease lapses and that ends the loop.
            try:
                # A broker that has lost entries may have got others, up to the same sequence.
                if is_in_doubt or self._reconnects != broker.reconnects:
                    reconnects = broker.reconnects
                    if await self._has_lost(previous):
                        raise Deposed
                    self._reconnects = reconnects
                if not await self._journal.append(self._end, message):
                    raise Deposed
                self._end += 1
                return
            except OUTAGE as error:
                is_refused = is_refusal(error) and not isinstance(error, NotFoundError)
                if is_refused or monotonic() > asked_at + _SILENCE_S_MAX:
                    stall = self._cannot_append(error)
                    self._note(stall)
                    if is_refused:
                        self.refused.ring()
                        raise CommitRefused(f"{stall.error}; {stall.remedy}") from None
            is_in_doubt = True
            await asyncio.sleep(RETRY_S)

    def _cannot_append(self, error: BaseException) -> Stall:
        return Stall(
            kind="journal",
            error=f"cannot append to {self._journal.channel.stream}: {broker_says(error)}",
            remedy="mend that, raise that stream's limit, or make room on the broker, as "
            f"`sagalab checkpoint trim {self._store.partition.type}` does; it then goes on",
            since_us=now_us(),
        )

    async def _stored_mark(self) -> Mark:
        """It waits for a store that fails, since callers undo their part only after a refusal."""
        while True:
            try:
                return self._store.mark
            except sqlite3.Error as error:
                self._note(self._store.stall_on(error))
                await asyncio.sleep(self._poll_s)

    async def _apply(self, entry: JournalEntry) -> None:
        while True:
            try:
                if not await self._store.apply([entry]):
                    raise Deposed
                break
            except sqlite3.Error as error:
                self._note(self._store.stall_on(error))
                await asyncio.sleep(self._poll_s)
        # A routine entry is small, and may fit in a journal that refuses the others.
        if self._stall and (self._stall.kind == "store" or not entry.is_routine):
            self._stall = None
            log.info("%s goes on", self._store.partition)

    def _note(self, stall: Stall) -> None:
        """A stall is shown for as long as attempts go on failing."""
        if (earlier := self.stall) and earlier.error == stall.error:
            stall = earlier
        else:
            log.error("%s stalls: %s", self._store.partition, stall.error)
        self._stall, self._stall_ends_at = stall, monotonic() + 2 * self._poll_s + 3
