"""The tables of parked sagas: why each is parked, and the records that wait for it."""

import sqlite3
from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import to_json

from ...shared.database import execute_rows
from ..core.records import Checkpoint, Record, Waiting
from ..workflows.running import RESUME_AFTER

Rows = Sequence[Sequence[Any]]

# SQL for every saga that is parked, on a record or in its function.
PARKED_IDS = "(SELECT saga FROM parked UNION SELECT saga FROM parked_functions)"
_PARK = """
    INSERT INTO parked VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET
        kind = excluded.kind, error = excluded.error, traceback = excluded.traceback,
        attempts = attempts + 1
"""
_PLACES = (
    "SELECT coalesce(min(place), 0), coalesce(max(place), 0) FROM parked_records WHERE saga = ?"
)


def among(db: sqlite3.Connection, sagas: Collection[str]) -> set[str]:
    query = "SELECT saga FROM parked WHERE saga IN (SELECT value FROM json_each(?))"
    return {saga for (saga,) in db.execute(query, (to_json([*sagas]).decode(),))}


def first_records(db: sqlite3.Connection) -> dict[str, Checkpoint]:
    """For each parked saga, the record that it is parked on."""
    rows = db.execute(
        "SELECT saga, arrived_position, arrived_us FROM parked JOIN parked_records r USING (saga)"
        " WHERE place = (SELECT min(place) FROM parked_records WHERE saga = r.saga)"
    )
    return {saga: Checkpoint(position, time_us) for saga, position, time_us in rows}


def functions(db: sqlite3.Connection) -> set[str]:
    """The workflows whose function is parked."""
    return {saga for (saga,) in db.execute("SELECT saga FROM parked_functions")}


def wake_functions(db: sqlite3.Connection, now_us: int) -> None:
    """Make their next attempts due. An attempt changes the state, so it must be a record."""
    db.execute(
        "UPDATE deadlines SET due_us = min(due_us, ?) WHERE name = ?"
        " AND saga IN (SELECT saga FROM parked_functions)",
        (now_us, RESUME_AFTER),
    )


def records_of(db: sqlite3.Connection, saga: str, limit: int) -> list[Record]:
    rows = db.execute(
        "SELECT position, time_us, message, arrived_position, arrived_us FROM parked_records"
        " WHERE saga = ? ORDER BY place LIMIT ?",
        (saga, limit),
    )
    return [Record(row[0], row[1], row[2], arrived=Checkpoint(*row[3:])) for row in rows]


def as_rows(waiting: Sequence[Waiting]) -> list[Sequence[Any]]:
    """As plain data: the saga, why it is parked if this record parks it, and the record."""
    return [
        (
            *(saga, failure, record.position, record.time_us, *record.identity),
            *((message.type, message.id) if message else ("?", "")),
            record.body.decode("latin-1"),
        )
        for saga, (record, _, message, _), failure in waiting
    ]


def add(db: sqlite3.Connection, waiting: Rows, now_us: int, *, ahead_of: str | None = None) -> None:
    """Queue records behind their sagas' others; for the saga `ahead_of`, before its others."""
    by_saga: dict[str, list[Sequence[Any]]] = {}
    for row in waiting:
        by_saga.setdefault(row[0], []).append(row)
    for saga, its in by_saga.items():
        if failure := its[0][1]:
            db.execute(_PARK, (saga, *failure, now_us))
        first, last = db.execute(_PLACES, (saga,)).fetchone()
        places = enumerate(its, first - len(its) if saga == ahead_of else last + 1)
        rows = [(saga, place, *row[2:-1], row[-1].encode("latin-1")) for place, row in places]
        execute_rows(db, "INSERT INTO parked_records VALUES {rows}", rows)


def replace_first(db: sqlite3.Connection, saga: str, count: int, left: Rows, now_us: int) -> None:
    """A saga's first `count` records were tried again, and those that are `left` still wait."""
    db.execute(
        "DELETE FROM parked_records WHERE saga = ?1 AND place IN"
        " (SELECT place FROM parked_records WHERE saga = ?1 ORDER BY place LIMIT ?2)",
        (saga, count),
    )
    add(db, left, now_us, ahead_of=saga)
    _release_sagas_without_records(db)


def as_of(db: sqlite3.Connection, position: int) -> set[str]:
    """The sagas that are parked on a record up to this position."""
    query = "SELECT DISTINCT saga FROM parked_records WHERE position <= ?"
    return {saga for (saga,) in db.execute(query, (position,))}


def rewind(db: sqlite3.Connection, position: int) -> None:
    """The replay brings the later records again."""
    db.execute("DELETE FROM parked_records WHERE position > ?", (position,))
    _release_sagas_without_records(db)


def rebase(db: sqlite3.Connection, position: int) -> None:
    """Later positions now belong to other records, so no reset may take these for those."""
    db.execute("UPDATE parked_records SET position = ?1 WHERE position > ?1", (position,))


def _release_sagas_without_records(db: sqlite3.Connection) -> None:
    records = "SELECT 1 FROM parked_records WHERE saga = parked.saga"
    db.execute(f"DELETE FROM parked WHERE NOT EXISTS ({records})")
