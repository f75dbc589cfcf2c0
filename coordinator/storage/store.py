"""A partition's SQLite file, and the claim that decides who may write to it."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from pathlib import Path
from typing import TypeVar

from ...shared.database import Database, connect_reader, explain_sqlite, open_database
from ...shared.errors import SagalabError
from ...shared.ids import random_hex
from ...shared.partitions import Partition
from ...shared.settings import Settings
from ...shared.tracing.spans import now_us
from ..core.definition import Definition
from ..core.records import Checkpoint
from . import spans
from .metadata import StoreMetadata, read_metadata
from .schema import SCHEMA, read_checkpoint, store_path

T = TypeVar("T")

# Gives the work that a transaction does besides its own, and hears if the transaction fails.
ExtraWork = Callable[[], AbstractContextManager[Callable[[sqlite3.Connection], object]]]

EXPIRY_S = 10.0


def _no_extra_work() -> AbstractContextManager[Callable[[sqlite3.Connection], object]]:
    return nullcontext(lambda db: None)


class ClaimLost(SagalabError):
    """Another process has written to the store, so whatever this one has cached is out of date."""

    def __init__(self) -> None:
        super().__init__("another coordinator has claimed the store; see `sagalab status`")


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
        self._claim: str | None = None
        self._extra_work: ExtraWork = _no_extra_work

    @property
    def checkpoint(self) -> Checkpoint:
        return read_checkpoint(self.reader)

    @property
    def metadata(self) -> StoreMetadata:
        return read_metadata(self.reader)

    def skips(self) -> set[Checkpoint]:
        rows = self.reader.execute("SELECT position, time_us FROM actions WHERE kind = 'skip'")
        return {Checkpoint._make(row) for row in rows}

    async def expire_spans(self) -> bool:
        """Delete some spans past their retention, if it is time to. Returns whether any went."""
        if now_us() < self._expire_at_us:
            return False
        before_us = now_us() - int(1e6 * self._span_retention_s)
        deleted = await self.write(lambda db: spans.expire(db, before_us))
        self._expire_at_us = 0 if deleted else now_us() + int(1e6 * EXPIRY_S)
        return bool(deleted)

    async def claim(self, extra_work: ExtraWork = _no_extra_work) -> None:
        """Write a new write token, so that from now on no earlier holder can commit."""
        self._claim, self._extra_work = random_hex(16), extra_work
        await self.database.transaction(
            lambda db: db.execute("UPDATE control SET claim = ?", (self._claim,)).close()
        )

    def give_up_claim(self) -> None:
        self._claim, self._extra_work = None, _no_extra_work

    async def write(
        self, work: Callable[[sqlite3.Connection], T], *, expected: Checkpoint | None = None
    ) -> T:
        """One transaction, refused if the claim or the `expected` checkpoint is not the store's.

        A follower has no claim. It only repeats the holder's decisions, so for it the check of
        the checkpoint is enough.
        """
        claim = self._claim
        with self._extra_work() as extra_work:

            def fenced(db: sqlite3.Connection) -> T:
                found = db.execute("SELECT claim, position, time_us FROM control").fetchone()
                if claim not in (None, found[0]) or expected not in (None, found[1:]):
                    raise ClaimLost
                extra_work(db)
                return work(db)

            return await self.database.transaction(fenced)


@asynccontextmanager
async def open_store(
    definition: Definition, settings: Settings, number: int = 0
) -> AsyncIterator[SagaStore]:
    partition = Partition(definition.type, number)
    path = store_path(settings.dir, *partition)
    # Partitions are added while the nodes run, so no deploy can make their files beforehand.
    create = settings.create_schema or (number > 0 and not path.exists())
    async with open_database(path, SCHEMA, create=create) as database:
        with closing(connect_reader(path)) as reader:
            with naming_errors(path):
                store = SagaStore(partition, path, database, reader, settings)
            yield store


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """For where a store that cannot be read must end the process, with its cause in one line."""
    try:
        yield
    except sqlite3.Error as error:
        raise SagalabError(f"cannot read {path}: {explain_sqlite(error)}") from None
