"""Brings a store up to date from the journal and its snapshots. None of it runs user code."""

import math
from collections.abc import Iterator
from enum import Enum, auto

from ...shared.alarm import Alarm
from ...shared.host import lowered, monotonic
from ...shared.process import Process
from ..core.records import Checkpoint
from ..processing.log_reader import LogDamaged, LogReader
from ..storage.marks import Mark
from ..storage.store import JournalEntry, SagaStore
from .snapshots import Snapshots
from .stream import Assembler, Journal, JournalDamaged

_MESSAGES_AT_ONCE = 32
# After this long, a break in the journal is looked at again.
_BREAK_S = 30.0


class Copy(Enum):
    """How a store stands to the journal."""

    CURRENT = auto()
    BEHIND = auto()
    # The journal does not go on from this store's last entry.
    CUT_OFF = auto()


class Follower:
    def __init__(self, process: Process, store: SagaStore) -> None:
        self.journal = Journal(process.broker, store.partition)
        self.snapshots = Snapshots(process, store, self.journal)
        # The store's last entry and the journal's last sequence, at the last comparison.
        self.mark, self.end = Mark(), 0
        # Why the journal cannot be read past this store's last entry, if it is damaged there.
        self.damage: str | None = None
        self._store = store
        self._alarm = Alarm()
        self._reader = LogReader(
            process.broker, self.journal.channel, Checkpoint(), self._alarm.ring, _MESSAGES_AT_ONCE
        )
        self._assembler = Assembler()
        # The store's last entry as the reader knows it. None while the reader is closed.
        self._applied: Mark | None = None
        self._damage_seen: tuple[object, float] = (None, 0.0)
        self._waiting_at: int | None = None

    @property
    def problem(self) -> str | None:
        return self._reader.problem

    async def compare(self, *, exactly: bool = False) -> Copy:
        """Under load a store is always a moment behind, so it counts as current once it has all
        that the last comparison found.
        """
        mark, extent = self._store.mark, await self.journal.extent()
        goal = self.end if self.end and not exactly else extent.last_seq
        self.mark, self.end = mark, extent.last_seq
        if self._damage_seen[0] != self._circumstances() or monotonic() > self._damage_seen[1]:
            self.damage = None
        if self.damage or not await self.journal.continues(mark, extent):
            await self.close()
            return Copy.CUT_OFF
        # The reader is further if the journal ends amid an entry.
        position = self._reader.checkpoint.position if self._applied == mark else mark.sequence
        position = max(position, mark.sequence)
        if position >= min(goal, self.end):
            return Copy.CURRENT
        # A missing last message looks the same to a reader as one that is slow to come.
        is_stuck, self._waiting_at = self._waiting_at == position, position
        if is_stuck and await self.journal.message(position + 1) is None:
            await self._note_damage(f"message {position + 1} is missing")
            return Copy.CUT_OFF
        return Copy.BEHIND

    async def follow(self, until: float, through: float = math.inf) -> None:
        """Apply entries as they come, until a moment of the monotonic clock or a sequence."""
        reader = self._reader
        if self._applied is None or not self._store.has_applied(self._applied):
            await self.close()
            self._applied = self._store.mark
            reader.checkpoint = Checkpoint(self._applied.sequence)
        try:
            while reader.checkpoint.position < through and monotonic() < until:
                if not await self._apply_some():
                    await self._alarm.wait(until - monotonic())
        except JournalDamaged as error:
            await self._note_damage(str(error))
        except LogDamaged:
            await self._note_damage(
                f"message {reader.checkpoint.position + 1} or a later one is missing"
            )
        except BaseException:
            self._applied = None  # The assembler may have parts that the reader brings again.
            raise

    async def load_snapshot(self) -> bool:
        """Whether there was one that takes this store further, and lacks nothing that it has."""
        await self.close()
        return await self.snapshots.load()

    async def close(self) -> None:
        self._applied, self._assembler = None, Assembler()
        await self._reader.close()

    async def _apply_some(self) -> bool:
        records = await self._reader.peek(lowered(_MESSAGES_AT_ONCE))
        if not records:
            return False
        damage: list[JournalDamaged] = []

        def entries() -> Iterator[JournalEntry]:
            """They are parsed on the store's thread, and those before a damaged one are kept."""
            try:
                for record in records:
                    if entry := self._assembler.add(record.checkpoint.position, record.body):
                        yield entry
            except JournalDamaged as error:
                damage.append(error)

        is_in_order = await self._store.apply(entries())
        self._applied = self._store.mark
        if damage:
            raise damage[0]
        if not is_in_order:
            raise JournalDamaged(f"the journal does not go on from entry {self._applied.sequence}")
        self._reader.advance(len(records))
        return True

    def _circumstances(self) -> object:
        return self._store.mark, self.journal.broker.reconnects

    async def _note_damage(self, damage: str) -> None:
        self.damage, self._damage_seen = damage, (self._circumstances(), monotonic() + _BREAK_S)
        await self.close()
