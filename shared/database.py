"""SQLite files: durable settings, migrations, and transactions that take one thread hop."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json

from .errors import SagalabError, Unavailable
from .host import ConnectionThread, this_host
from .locks import file_lock
from .privacy import keep_directory_private

T = TypeVar("T")

# SQL, or a function that commits its own work, and goes on where it was if it is run again.
Migration = str | Callable[[sqlite3.Connection], None]
# The migrations of each part of a file, in order. Never edit a released one; add another.
Schema = Mapping[str, Sequence[Migration]]

BUSY_TIMEOUT_S = 2.0
# The queries use the JSON operators -> and ->>.
_SQLITE_MIN = (3, 38)
REBUILD = (
    "stop its process and move the file away, with its -wal and -shm. A coordinator then rebuilds "
    "its store from the latest snapshot and the journal; restore a participant's from a backup"
)
# A row that SQLite has moved can leave a copy in the unused part of its old page. So after a prune,
# a file of up to this size is written anew, which holds its work up for about a quarter second.
REWRITTEN_BYTES_MAX = 32 * 1024 * 1024
_ROWS_A_STATEMENT = (64, 16, 4, 2, 1)


def connect_writer(path: Path) -> sqlite3.Connection:
    """A connection that writes durably."""
    db = this_host().connect_sqlite(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, cached_statements=256
    )
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA temp_store = MEMORY")
    # Deleted rows are overwritten. Most builds do so by default, and a prune depends on it.
    db.execute("PRAGMA secure_delete = ON")
    # This is 32 MB. Batches rewrite the same few pages, and each checkpoint syncs them again.
    db.execute("PRAGMA wal_autocheckpoint = 8000")
    return db


class Database:
    """The one writing connection to a file.

    A whole transaction runs on the connection's thread. It runs to its end even if the caller is
    cancelled, so none is ever left open.
    """

    def __init__(self, thread: ConnectionThread) -> None:
        self._thread = thread
        # Called before each commit, so that a fault can make it fail.
        self.disturb: Callable[[type[Exception]], None] = lambda error: None

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._thread.run(work)

    async def transaction(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def atomically(connection: sqlite3.Connection) -> T:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                result = work(connection)
                self.disturb(sqlite3.OperationalError)
                return result

        try:
            return await self.run(atomically)
        except sqlite3.DatabaseError as error:
            if is_damage(error):  # Callers treat an OperationalError as an unavailable store.
                raise sqlite3.OperationalError(explain_sqlite(error)) from error
            raise


def empty_wal(db: sqlite3.Connection) -> bool:
    """The WAL has earlier versions of pages, and so deleted rows. False if a reader is in the way.

    It waits only a moment for readers, since nothing can be written meanwhile.
    """
    db.execute("PRAGMA busy_timeout = 50")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {round(1000 * BUSY_TIMEOUT_S)}")


def used_bytes(db: sqlite3.Connection) -> int:
    """The size of the pages that are in use, with those that are still in the WAL."""
    pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    ((size,),) = db.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}")
    return int(size)


def check_sqlite() -> None:
    """An older SQLite would run the sagas, and then fail each query about them."""
    if sqlite3.sqlite_version_info < _SQLITE_MIN:
        raise SagalabError(
            f"this Python uses SQLite {sqlite3.sqlite_version}, and sagalab needs "
            f"{'.'.join(map(str, _SQLITE_MIN))} or later; use a Python that brings its own, "
            "such as one from uv or conda-forge"
        )


def is_damage(error: BaseException) -> bool:
    error = error.__cause__ or error
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def explain_sqlite(error: Exception) -> str:
    """The error in words, with the remedy if the file is damaged."""
    is_explained = error.__cause__ is not None
    if is_damage(error) and not is_explained:
        return f"the file is damaged; {REBUILD}. SQLite says: {error}"
    return str(error)


@asynccontextmanager
async def open_database(path: Path, schema: Schema, *, create: bool) -> AsyncIterator[Database]:
    await asyncio.to_thread(prepare, path, schema, create=create)
    async with this_host().sqlite_thread(lambda: connect_writer(path)) as thread:
        yield Database(thread)


def prepare(path: Path, schema: Schema, *, create: bool) -> None:
    """Create a file, or bring it up to the schema."""
    check_sqlite()
    if not create and not path.exists():
        raise SagalabError(f"{path} does not exist, and create_schema is off")
    try:
        keep_directory_private(path.parent)
        with file_lock(path.with_suffix(".migrating"), wait=True), _existing_or_new(path) as db:
            migrate(db, str(path), schema, may_migrate=create)
    except (sqlite3.Error, OSError) as error:
        raise SagalabError(f"cannot open {path}: {explain_sqlite(error)}") from None


def migrate(db: sqlite3.Connection, what: str, schema: Schema, *, may_migrate: bool) -> None:
    """Run the missing migrations. Each commits with its version, so a crash loses nothing."""
    db.execute("CREATE TABLE IF NOT EXISTS schema_versions (part PRIMARY KEY, version)")
    versions = dict(db.execute("SELECT part, version FROM schema_versions"))
    for part, migrations in schema.items():
        found = versions.get(part, 0)
        check_version(f"{what} ({part})", found, len(migrations), may_migrate=may_migrate)
        for version, script in enumerate(migrations[found:], found + 1):
            if callable(script):
                script(db)
            with db:
                db.executescript(f"BEGIN IMMEDIATE; {'' if callable(script) else script}")
                db.execute("REPLACE INTO schema_versions VALUES (?, ?)", (part, version))


def _existing_or_new(path: Path) -> closing[sqlite3.Connection]:
    """Open the file, creating it if it is missing.

    SQLite treats an empty file as a new database, which would hide a store that was truncated to
    nothing. So a new file gets its name only once it has a header, and an empty one is refused.
    """
    if not path.exists():
        draft = path.with_name(f"{path.name}.draft")
        draft.touch(mode=0o600)  # SQLite gives the -wal and the -shm the same mode.
        connect_writer(draft).close()
        draft.replace(path)
    _refuse_empty(path)
    return closing(connect_writer(path))


def _refuse_empty(path: Path) -> None:
    if path.exists() and not path.stat().st_size:
        raise SagalabError(f"cannot open {path}: the file is damaged (it is empty); {REBUILD}")


def check_version(what: str, found: int, wanted: int, *, may_migrate: bool) -> None:
    if found > wanted:
        raise SagalabError(f"{what} has schema {found}; this code knows up to {wanted}: upgrade it")
    if found < wanted and not may_migrate:
        raise SagalabError(
            f"{what} has schema {found}, not {wanted}, and create_schema is off; "
            "start once with it on"
        )


class DisturbedReader(sqlite3.Connection):
    """It calls `disturb` before each statement, so that a fault can make that fail."""

    disturb: Callable[[str, type[Exception]], None] | None = None

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        if self.disturb:
            self.disturb(sql, sqlite3.OperationalError)
        return super().execute(sql, parameters)


def connect_reader(
    path: Path, factory: type[sqlite3.Connection] = sqlite3.Connection
) -> sqlite3.Connection:
    """Open the file read-only. In WAL mode a reader never waits for a writer."""
    check_sqlite()
    _refuse_empty(path)
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, factory=factory)
    connection.isolation_level = None
    return connection


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a file."""
    try:
        with closing(connect_reader(path)) as connection:
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        kind = Unavailable if is_busy else SagalabError
        raise kind(f"cannot read {path}: {explain_sqlite(error)}") from None


def rows_as_dicts(cursor: sqlite3.Cursor) -> list[dict[str, Any]]:
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]


def execute_rows(db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> None:
    """Run `sql` with `{rows}` replaced by a list of values.

    `executemany` gives up and retakes the GIL for each row, which is slow beside a busy event
    loop. The few sizes keep the statement cache small.
    """
    done = 0
    for size in _ROWS_A_STATEMENT if rows else ():
        while len(rows) - done >= size:
            db.execute(_with_rows(sql, size, len(rows[0])), [*chain(*rows[done : done + size])])
            done += size


def fetch_rows(db: sqlite3.Connection, columns: int, sql: str, *values: object) -> list[list[Any]]:
    """Fetch all rows in one step, so that the GIL is retaken only once. No column may be a blob."""
    (text,) = db.execute(_as_one_json_array(sql, columns), values).fetchone()
    rows: list[list[Any]] = from_json(text, cache_strings=False)
    return rows


def select_by_ids(
    db: sqlite3.Connection, query: str, column: str, ids: Sequence[str] | None
) -> sqlite3.Cursor:
    """Run `query` for the rows whose `column` is one of `ids`, or for all rows if that is None."""
    if ids is None:
        return db.execute(query)
    narrowed = f"{query} WHERE {column} IN (SELECT value FROM json_each(?))"
    return db.execute(narrowed, [json.dumps(list(ids))])


@lru_cache(maxsize=256)
def _as_one_json_array(sql: str, columns: int) -> str:
    names = ",".join(f"c{number}" for number in range(columns))
    return f"WITH found({names}) AS ({sql}) SELECT json_group_array(json_array({names})) FROM found"


@lru_cache(maxsize=256)
def _with_rows(sql: str, count: int, columns: int) -> str:
    return sql.format(rows=",".join([f"({','.join('?' * columns)})"] * count))
