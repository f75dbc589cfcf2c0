"""Moves sagas from one partition's store to another's. cluster/repartitioning.py says when."""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache

from ...shared.partitions import partition_of
from ..core.saga import StateMismatch
from . import parked
from .generations import raise_floor
from .metadata import StoreMetadata, change_metadata, read_metadata
from .schema import read_checkpoint

# Each table that has rows about a saga, with the column that names it.
_TABLES = {
    "history": "saga",
    "sagas": "id",
    "deadlines": "saga",
    "parked": "saga",
    "parked_records": "saga",
    "parked_functions": "saga",
    "spans": "saga",
}
_WHY = "the number of partitions was changed"


def define_ownership(db: sqlite3.Connection, partition: int, count: int) -> None:
    """Add the SQL function `belongs(saga)`. It is NULL for a record that names no saga."""

    @lru_cache(maxsize=4096)
    def belongs(saga: str) -> bool | None:
        return partition_of(saga, count) == partition if saga and saga[0] != "@" else None

    db.create_function("belongs", 1, belongs)


def take_sagas(
    db: sqlite3.Connection, givers: Sequence[sqlite3.Connection], partition: int, count: int
) -> None:
    """Copy in the givers' sagas that belong to this partition from now on."""
    (last_id,) = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
    for giver in givers:
        _take_plans(db, read_metadata(giver))
        define_ownership(giver, partition, count)
        for table, saga in _TABLES.items():
            names = [column[1] for column in giver.execute(f"PRAGMA table_info({table})")]
            # History rows get new ids, in their old order.
            columns = ", ".join(name for name in names if (table, name) != ("history", "id"))
            order = "ORDER BY id" if table == "history" else ""
            rows = giver.execute(f"SELECT {columns} FROM {table} WHERE belongs({saga}) {order}")
            marks = ",".join("?" * len(rows.description))
            db.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)
    db.execute(
        "UPDATE sagas SET head = (SELECT max(id) FROM history"
        " WHERE saga = sagas.id AND instance IS NOT NULL)"
        " WHERE id IN (SELECT saga FROM history WHERE id > ?)",
        (last_id,),
    )
    parked.rebase(db, read_checkpoint(db).position)
    _close(db)


def drop_sagas(db: sqlite3.Connection, partition: int, count: int) -> None:
    """Delete the sagas that other partitions have taken."""
    define_ownership(db, partition, count)
    for table, saga in _TABLES.items():
        db.execute(f"DELETE FROM {table} WHERE NOT belongs({saga})")
    _close(db)


def one_missing_from(
    owner: sqlite3.Connection, db: sqlite3.Connection, partition: int, count: int
) -> str | None:
    """A saga in `db` that belongs to this partition, and that its store `owner` does not have."""
    define_ownership(db, partition, count)
    sagas = db.execute("SELECT id FROM sagas WHERE belongs(id)").fetchall()
    query = "SELECT 1 FROM sagas WHERE id = ?"
    return next((row[0] for row in sagas if not owner.execute(query, row).fetchall()), None)


def _close(db: sqlite3.Connection) -> None:
    raise_floor(db, _WHY)
    change_metadata(db, moved_through=read_metadata(db).floor.history_id)


def _take_plans(db: sqlite3.Connection, theirs: StoreMetadata) -> None:
    """The sagas keep the plans that they started under, which this store may never have had."""
    ours = read_metadata(db)
    generation, code = ours.generation, theirs.generation.code
    if theirs.generation.version > generation.version:
        raise StateMismatch(
            f"the sagas that move here were written by version {theirs.generation.version}, "
            f"and this code is version {generation.version}"
        )
    if theirs.checked_code != ours.checked_code:
        change_metadata(db, checked_code="")
    if not (code and generation.code):
        return
    if db.execute("SELECT 1 FROM sagas LIMIT 1").fetchall():
        own = generation.code.plans
        known = [(plan.version, plan.steps.keys()) for plan in own]
        plans = [p for p in code.plans if (p.version, p.steps.keys()) not in known] + own
        plans.sort(key=lambda plan: (plan.version, plan.after_us))
    else:
        plans = code.plans
    merged = generation.code.model_copy(update={"plans": plans})
    change_metadata(db, generation=generation.model_copy(update={"code": merged}))
