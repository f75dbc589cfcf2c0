"""A participant's records in a SQLite file, which one process has to itself."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic_core import to_json

from ...shared.database import (
    REWRITTEN_BYTES_MAX,
    Database,
    Schema,
    empty_wal,
    execute_rows,
    fetch_rows,
    open_database,
    used_bytes,
)
from ...shared.errors import SagalabError
from ...shared.locks import file_lock
from ...shared.migrated_copies import reading_migrated
from ...shared.outbox import application
from ...shared.outbox import table as outbox
from ...shared.outbox.table import Outgoing
from ...shared.settings import Settings
from ...shared.tracing import spans
from ...shared.tracing.spans import Span
from ..api.participant import Participant
from ..migrations.sqlite import EVENTS, RECORDS
from ..protocol.records import (
    EVENTS_KEY,
    RECORD_COLUMNS,
    Changes,
    EventCopy,
    OperationRecord,
    Transaction,
    kept_event,
    kept_row,
)
from .base import ParticipantStore, Reader, StoreUnavailable, TransactionRefused

T = TypeVar("T")

_SCHEMA = {
    "participant": RECORDS,
    "outbox": outbox.MIGRATIONS,
    "spans": spans.MIGRATIONS,
    "events": EVENTS,
}
_KEEP_EVENTS = """
    INSERT INTO sagalab_kept_events (subject, message_id, traceparent, body, sequence, time_us)
    VALUES {rows}
    ON CONFLICT (message_id) DO UPDATE SET sequence = excluded.sequence, time_us = excluded.time_us
"""
_TABLES_WITH_DATA = (
    *("operations", "spans", "complaints", "outbox"),
    *("sagalab_kept_events", "sagalab_outbox"),
)
_LIST = "(SELECT value FROM json_each(?))"
_NO_CHANGES = Changes()


class SqliteTransaction:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.tx = db

    def is_ended_by(self, error: Exception) -> bool:
        """A constraint or a trigger can be declared to roll everything back."""
        return isinstance(error, sqlite3.Error) and not self.tx.in_transaction

    def lock(self, operation_ids: Collection[str]) -> dict[str, OperationRecord]:
        ids = to_json(list(operation_ids)).decode()
        return {r.id: r for r in self._select(f"id IN {_LIST}", ids)}

    def may_call(self, operation: str) -> bool:
        return True

    def save(self, changes: Changes) -> list[Outgoing]:
        # An empty batch tests the store after an outage, so it has to write something.
        if changes == _NO_CHANGES:
            self.tx.execute("PRAGMA user_version = 0")
        rows = [record.as_row() for record in changes.records.values()]
        execute_rows(self.tx, "REPLACE INTO operations VALUES {rows}", rows)
        execute_rows(self.tx, "INSERT INTO complaints VALUES {rows}", changes.message_problems)
        outbox.delete_sent(self.tx, changes.sent)
        events = [(*event, spans.now_us()) for event in changes.sent_events]
        execute_rows(self.tx, "INSERT INTO sagalab_sent_events VALUES {rows}", events)
        execute_rows(self.tx, _KEEP_EVENTS, [kept_row(event) for event in changes.kept_events])
        outbox.store_outgoing(self.tx, changes.outgoing)
        spans.store_spans(self.tx, changes.spans)
        if changes.forgotten:
            self._forget(changes)
        return changes.outgoing

    def _forget(self, changes: Changes) -> None:
        # Pruned records go to the table's start, so that the latest decision stays at its end.
        # Their rowids stay below 1 until `_rewrite` has numbered the rows anew.
        first = "SELECT min(rowid) FROM operations"
        self.tx.executemany(
            f"UPDATE operations SET rowid = min(({first}), 1) - 1 WHERE id = ?",
            [(action,) for action in changes.forgotten],
        )
        sagas = to_json(changes.forgotten_sagas).decode()
        self.tx.execute(
            f"""DELETE FROM spans WHERE saga IN {_LIST}
            AND attributes ->> '$."saga.operation_id"' IN {_LIST}""",
            (sagas, to_json(changes.forgotten_operations).decode()),
        )
        self.tx.execute(f"DELETE FROM complaints WHERE saga IN {_LIST}", (sagas,))

    def adopt(self) -> tuple[list[OperationRecord], list[Outgoing]]:
        under_way = self._select("action = 'under way' OR undo = 'under way'")
        return under_way, outbox.load_unsent(self.tx)

    def kept_subjects(self) -> list[str]:
        return [s for (s,) in self.tx.execute("SELECT DISTINCT subject FROM sagalab_kept_events")]

    def kept_events(self, subject: str, limit: int | None) -> list[Outgoing]:
        query = "SELECT * FROM sagalab_kept_events WHERE subject = ? ORDER BY id DESC LIMIT ?"
        return [kept_event(row) for row in self.tx.execute(query, (subject, limit or -1))][::-1]

    def forget_events(self, subject: str, before_us: int) -> None:
        events = "FROM sagalab_kept_events WHERE subject = ?1"
        first_to_stay = f"SELECT id {events} AND time_us >= ?2 ORDER BY id LIMIT 1"
        end = f"coalesce(({first_to_stay}), (SELECT max(id) + 1 {events}))"
        self.tx.execute(f"DELETE {events} AND id < {end}", (subject, before_us))

    def expire(self, before_us: int) -> int:
        self.tx.execute("DELETE FROM complaints WHERE time_us < ?", (before_us,))
        events = self.tx.execute(
            "DELETE FROM sagalab_sent_events WHERE time_us < ?"
            " AND rowid < (SELECT min(rowid) FROM sagalab_sent_events) + ?",
            (before_us, spans.EXPIRED_A_PASS),
        ).rowcount
        return events + spans.expire_spans(self.tx, before_us)

    def sent_events(self) -> list[EventCopy]:
        return [
            EventCopy(*row[:-1]) for row in self.tx.execute("SELECT * FROM sagalab_sent_events")
        ]

    def unsent_events(self) -> list[EventCopy]:
        return [EventCopy.of(m) for m in outbox.load_unsent(self.tx) if m.key == EVENTS_KEY]

    def operations(self, prefix: str, containing: str = "") -> list[OperationRecord]:
        where = "id BETWEEN ? AND ? AND instr(id, ?)"
        return self._select(where, prefix, f"{prefix}\x7f", containing)

    def operations_after(self, id: str, limit: int) -> list[OperationRecord]:
        return self._select("id > ? ORDER BY id LIMIT ?", id, limit)

    def spans(self, saga_id: str, containing: str = "") -> list[Span]:
        return spans.load_spans(self.tx, saga_id, containing)

    def message_problems(self, limit: int) -> list[tuple[int, str, str, str]]:
        query = "SELECT * FROM complaints ORDER BY rowid DESC LIMIT ?"
        return self.tx.execute(query, (limit,)).fetchall()

    def last_decided_us(self) -> int | None:
        # Each change replaces the row, so the latest has the highest rowid.
        row = self.tx.execute(
            "SELECT coalesce(undone_us, decided_us) FROM operations"
            " WHERE decided_us IS NOT NULL ORDER BY rowid DESC LIMIT 1"
        ).fetchone()
        return row[0] if row else None

    def _select(self, where: str, *values: object) -> list[OperationRecord]:
        query = f"SELECT * FROM operations WHERE {where}"
        rows = fetch_rows(self.tx, len(RECORD_COLUMNS), query, *values)
        return [OperationRecord.of_row(row) for row in rows]


class SqliteStore:
    adopt_every_s: float | None = None

    def __init__(self, path: Path, database: Database, identity: str) -> None:
        self.identity = identity
        self._path = path
        self._database = database
        self._is_working = False

    def authorize(self, action: int, *details: object) -> int:
        """Deny a handler's own commit, which would keep its effect with no outcome recorded."""
        ends_transaction = self._is_working and action == sqlite3.SQLITE_TRANSACTION
        return sqlite3.SQLITE_DENY if ends_transaction else sqlite3.SQLITE_OK

    async def enforce_foreign_keys(self) -> None:
        await self._database.run(lambda db: db.execute("PRAGMA foreign_keys = ON").close())

    async def scrub(self) -> bool:
        try:
            if await self._database.run(_is_to_be_rewritten):
                await self._database.transaction(_rewrite)
            return await self._database.run(empty_wal)
        except sqlite3.DatabaseError:  # The next batch reports it.
            return False

    async def transaction(self, work: Callable[[Transaction], T]) -> T:
        def guarded(db: sqlite3.Connection) -> T:
            self._is_working = True
            try:
                return work(SqliteTransaction(db))
            finally:
                self._is_working = False

        try:
            return await self._database.transaction(guarded)
        except sqlite3.IntegrityError as error:
            raise TransactionRefused(f"SQLite refuses the transaction: {error}") from None
        except sqlite3.OperationalError as error:
            raise StoreUnavailable(f"cannot write {self._path}: {error}") from None


def _is_to_be_rewritten(db: sqlite3.Connection) -> bool:
    newly_pruned = db.execute("SELECT 1 FROM operations WHERE rowid < 1 LIMIT 1").fetchall()
    return bool(newly_pruned) and used_bytes(db) <= REWRITTEN_BYTES_MAX


def _rewrite(db: sqlite3.Connection) -> None:
    """Only our own tables, since a VACUUM could change the rowids in the participant's."""
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_schema")}
    for table in (table for table in _TABLES_WITH_DATA if table in present):
        db.execute(f"CREATE TEMP TABLE sagalab_rows AS SELECT * FROM {table} ORDER BY rowid")
        db.execute(f"DELETE FROM {table}")
        db.execute(f"INSERT INTO {table} SELECT * FROM sagalab_rows ORDER BY rowid")
        db.execute("DROP TABLE sagalab_rows")


def _schema(participant: Participant) -> Schema:
    if participant.outbox:
        return {**_SCHEMA, "application": application.SQLITE_MIGRATIONS}
    return _SCHEMA


def sqlite_path(participant: Participant, settings: Settings) -> Path:
    return settings.dir / f"{participant.name}.db"


@asynccontextmanager
async def open_sqlite_store(
    participant: Participant, settings: Settings
) -> AsyncIterator[ParticipantStore]:
    path = sqlite_path(participant, settings)
    schema = {**_schema(participant), "own": participant.sqlite}
    with file_lock(path.with_suffix(".lock")) as acquired:
        if not acquired:
            raise SagalabError(f"another {participant.name} process is already using {path}")
        async with open_database(path, schema, create=settings.create_schema) as database:
            row = await database.run(
                lambda db: db.execute("SELECT identity FROM identity").fetchone()
            )
            store = SqliteStore(path, database, row[0])
            await database.run(lambda db: db.set_authorizer(store.authorize))
            yield store


@contextmanager
def open_sqlite_reader(participant: Participant, settings: Settings) -> Iterator[Reader]:
    with reading_migrated(sqlite_path(participant, settings), _schema(participant)) as db:
        yield SqliteTransaction(db)
