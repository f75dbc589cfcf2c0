"""A partition's SQLite file, which changes only by applying the journal's entries in order."""

import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ...shared.database import (
    REBUILD,
    REWRITTEN_BYTES_MAX,
    Database,
    DisturbedReader,
    connect_reader,
    connect_writer,
    empty_wal,
    explain_sqlite,
    is_damage,
    open_database,
    used_bytes,
)
from ...shared.errors import SagalabError, Unavailable
from ...shared.host import this_host
from ...shared.locks import file_lock, shared_lock
from ...shared.partitions import Partition
from ...shared.settings import Settings
from ...shared.tracing.spans import now_us
from ..core.definition import Definition
from ..core.records import Checkpoint
from . import changes, spans
from .marks import UNJOURNALLED, Mark, has_applied, read_decided, read_mark, write_mark
from .metadata import Stall, StoreMetadata, read_metadata
from .schema import SCHEMA, read_checkpoint, store_path

EXPIRY_S = 10.0


class JournalEntry(NamedTuple):
    """One commit. It is routine if its loss would only repeat work, as that of a takeover would."""

    mark: Mark
    previous: Mark
    is_routine: bool
    changes: Sequence[changes.Change]


class SagaStore:
    def __init__(
        self,
        partition: Partition,
        path: Path,
        database: Database,
        reader: sqlite3.Connection,
        settings: Settings,
    ) -> None:
        self.partition = partition
        self.path = path
        self.database = database
        # For short reads on the event loop, which cost less than a hop to a thread.
        self.reader = reader
        self.id: str = reader.execute("SELECT store_id FROM control").fetchone()[0]
        self._span_retention_s = settings.span_retention
        self._expire_at_us = 0
        self._scrubbed = StoreMetadata().removals

    @property
    def checkpoint(self) -> Checkpoint:
        return read_checkpoint(self.reader)

    @property
    def metadata(self) -> StoreMetadata:
        return read_metadata(self.reader)

    @property
    def mark(self) -> Mark:
        return read_mark(self.reader)

    @property
    def decided(self) -> Mark:
        return read_decided(self.reader)

    @property
    def is_replaying(self) -> bool:
        """Whether a reset has taken back records that have yet to be handled again."""
        return self.checkpoint.position < self.metadata.replay_until

    def has_applied(self, mark: Mark) -> bool:
        return has_applied(self.reader, mark)

    def skips(self) -> set[Checkpoint]:
        rows = self.reader.execute("SELECT position, time_us FROM actions WHERE kind = 'skip'")
        return {Checkpoint._make(row) for row in rows}

    def first_known_from(self, position: int) -> Checkpoint:
        """The first handled record from this position on of which the store has the time."""
        floor = self.metadata.floor
        if position <= floor.checkpoint.position and floor.checkpoint.time_us:
            return floor.checkpoint
        found = self.reader.execute(
            "SELECT position, time_us FROM history WHERE id > ?1 AND position >= ?2"
            " UNION ALL SELECT position, time_us FROM parked_records WHERE position >= ?2"
            " ORDER BY position LIMIT 1",
            (floor.history_id, position),
        ).fetchall()
        return Checkpoint(*found[0]) if found else self.checkpoint

    async def apply(self, entries: Iterable[JournalEntry]) -> bool:
        """In one transaction. It stops, with False, at an entry that does not follow the last.

        Nodes that share the file may apply the same entry, and only the first of them changes it.
        """

        def in_order(db: sqlite3.Connection) -> bool:
            for entry in entries:
                if entry.previous == read_mark(db):
                    changes.apply(db, entry.changes)
                    write_mark(db, entry.previous, entry.mark, is_routine=entry.is_routine)
                elif not has_applied(db, entry.mark):
                    return False
            return True

        return await self.database.transaction(in_order)

    async def expire_spans(self) -> bool:
        """Delete some spans past their retention, if it is time to. Returns whether any went.

        Nothing depends on spans, so each store does this by itself, outside the journal.
        """
        if now_us() < self._expire_at_us:
            return False
        before_us = now_us() - int(1e6 * self._span_retention_s)
        deleted = await self.database.transaction(lambda db: spans.expire(db, before_us))
        self._expire_at_us = 0 if deleted else now_us() + int(1e6 * EXPIRY_S)
        return bool(deleted)

    async def scrub(self) -> None:
        """Rid the files of what has been removed, unless a reader keeps it from doing so yet."""
        removals = self.metadata.removals
        if removals != self._scrubbed and await self.database.run(_scrub):
            self._scrubbed = removals

    def stall_on(self, error: sqlite3.Error) -> Stall:
        # A stall shows its remedy apart from its cause.
        problem = f"cannot write {self.path}: {explain_sqlite(error)}".replace(f"; {REBUILD}", "")
        remedy = REBUILD if is_damage(error) else None
        return Stall(kind="store", error=problem, remedy=remedy, since_us=now_us())


def _scrub(db: sqlite3.Connection) -> bool:
    if not empty_wal(db):
        return False
    if used_bytes(db) <= REWRITTEN_BYTES_MAX:
        db.execute("VACUUM")
    return empty_wal(db)


@asynccontextmanager
async def open_store(
    definition: Definition, settings: Settings, number: int = 0
) -> AsyncIterator[SagaStore]:
    partition = Partition(definition.type, number)
    path = store_path(settings.dir, *partition)
    # Partitions are added while the nodes run, so no deploy can make their files beforehand.
    create = settings.create_schema or (number > 0 and not path.exists())
    async with open_database(path, SCHEMA, create=create) as database:
        in_use = path.with_suffix(".lock")
        with naming_errors(path), file_lock(in_use) as is_alone:
            if is_alone:  # Containers that share a volume each see it in a place of their own.
                _tell_from_original(path, settings.dir)
        factory = DisturbedReader if settings.faults else sqlite3.Connection
        with shared_lock(in_use), closing(connect_reader(path, factory)) as reader:
            with naming_errors(path):
                store = SagaStore(partition, path, database, reader, settings)
            yield store


def _tell_from_original(path: Path, at: Path) -> None:
    """Give a new id to a store that is opened in another place than the last time.

    It may be a backup, and nodes whose stores have one id believe that they share a file. An
    upgrade needs the id until the journal has begun (see migrations/first_term.py).
    """
    place = f"{this_host().name()}:{this_host().locate(at)}"
    update = (
        "UPDATE control SET place = ?1, store_id = iif(place = '' OR term = ?2,"
        " store_id, lower(hex(randomblob(8))))"
    )
    with closing(connect_writer(path)) as db:
        if db.execute("SELECT 1 FROM control WHERE place != ?", (place,)).fetchall():
            db.execute(update, (place, UNJOURNALLED))


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """For where a failed read must end the process or a request, with its cause in one line."""
    try:
        yield
    except sqlite3.Error as error:
        kind = SagalabError if is_damage(error) else Unavailable
        raise kind(f"cannot read {path}: {explain_sqlite(error)}") from None
