"""A simulated card provider, with a ledger of its own that no payment transaction covers."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from hashlib import blake2b
from pathlib import Path

from ...shared.database import Database, execute_rows, open_database, reading, select_by_ids
from ...shared.host import wall_time

_FILE = "gateway.db"
_SCHEMA = {
    "gateway": (
        """
        CREATE TABLE entries (
            reference TEXT NOT NULL,
            idempotency_key TEXT NOT NULL,
            kind TEXT NOT NULL,
            amount_cents INTEGER NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (reference, idempotency_key)
        ) WITHOUT ROWID;
        """,
    )
}
_Entry = tuple[str, str, str, int, float]


class Gateway:
    """Calls that arrive while a commit is running share the next one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[tuple[_Entry, asyncio.Future[None]]] = []
        self._arrived = asyncio.Event()

    async def post(self, kind: str, idempotency_key: str, reference: str, amount_cents: int) -> str:
        """Move money, once for each key. Returns the entry's id when it is on disk."""
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(
            ((reference, idempotency_key, kind, amount_cents, wall_time()), stored)
        )
        self._arrived.set()
        await stored
        return f"{kind[:2]}_{blake2b(idempotency_key.encode(), digest_size=8).hexdigest()}"

    async def run(self) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            calls, self._waiting = self._waiting, []
            insert = "INSERT OR IGNORE INTO entries VALUES {rows}"
            write = partial(execute_rows, sql=insert, rows=[entry for entry, _ in calls])
            failure = None
            try:
                await self._database.transaction(write)
            except Exception as error:
                failure = error
            for _, stored in calls:
                if stored.done():  # Its caller has timed out.
                    continue
                if failure:
                    stored.set_exception(failure)
                else:
                    stored.set_result(None)


@asynccontextmanager
async def open_gateway(directory: Path, *, create: bool) -> AsyncIterator[Gateway]:
    async with open_database(directory / _FILE, _SCHEMA, create=create) as database:
        gateway = Gateway(database)
        task = asyncio.create_task(gateway.run())
        try:
            yield gateway
        finally:
            task.cancel()


def statement(
    directory: Path, references: Sequence[str] | None
) -> Iterator[tuple[str, str, int, float]]:
    query = "SELECT reference, kind, amount_cents, time FROM entries"
    with reading(directory / _FILE) as db:
        yield from select_by_ids(db, query, "reference", references)
