"""Moves sagas from one partition's store to another's. cluster/repartitioning.py says when."""

import sqlite3
from collections.abc import Sequence

from ...shared.partitions import partition_of
from ...shared.values import Json
from . import history
from .metadata import RecordedCode, read_metadata
from .table_rows import export_rows, import_rows

# The tables that have rows about a saga, besides those that the history keeps.
_TABLES = ("parked", "parked_records", "spans")
_EVERY_SAGA = "SELECT saga FROM history UNION SELECT saga FROM parked"


def _owners(db: sqlite3.Connection, count: int) -> dict[str, int]:
    """A record that names no saga has none, and stays where it is."""
    sagas = (saga for (saga,) in db.execute(_EVERY_SAGA) if saga and saga[0] != "@")
    return {saga: partition_of(saga, count) for saga in sagas}


def missing_from(
    owner: sqlite3.Connection, db: sqlite3.Connection, partition: int, count: int
) -> list[str]:
    """The sagas in `db` that belong to this partition, and that its store `owner` does not have."""
    has = {saga for (saga,) in owner.execute(_EVERY_SAGA)}
    return [
        saga for saga, its in _owners(db, count).items() if its == partition and saga not in has
    ]


def export(db: sqlite3.Connection, sagas: Sequence[str]) -> Json:
    tables = {table: export_rows(db, table, "saga", sagas) for table in _TABLES}
    return {"history": history.export_sagas(db, sagas), "tables": tables}


def take(db: sqlite3.Connection, exported: Json) -> None:
    history.import_sagas(db, exported["history"])
    for table, rows in exported["tables"].items():
        import_rows(db, table, rows)


def drop_others(db: sqlite3.Connection, partition: int, count: int) -> None:
    """Delete the sagas that belong to other partitions."""
    gone = [saga for saga, owner in _owners(db, count).items() if owner != partition]
    history.delete_sagas(db, gone)
    for table in _TABLES:
        db.executemany(f"DELETE FROM {table} WHERE saga = ?", zip(gone))


def code_with_plans_of(
    db: sqlite3.Connection, givers: Sequence[sqlite3.Connection]
) -> RecordedCode | None:
    """The sagas keep the plans that they started under, which this store may never have had."""
    code = read_metadata(db).setup.code
    has_sagas = bool(db.execute("SELECT 1 FROM sagas LIMIT 1").fetchall())
    for theirs in (read_metadata(giver).setup.code for giver in givers):
        if code and theirs:
            own = code.plans if has_sagas else []
            known = [(plan.version, plan.steps.keys()) for plan in own]
            plans = [p for p in theirs.plans if (p.version, p.steps.keys()) not in known] + own
            code.plans = sorted(plans, key=lambda plan: (plan.version, plan.after_us))
            has_sagas = True
    return code
