"""Some sagas' rows of any table, as JSON that another store can insert."""

import sqlite3
from collections.abc import Sequence

from pydantic_core import to_json

from ...shared.database import execute_rows
from ...shared.values import Json


def export_rows(db: sqlite3.Connection, table: str, saga_column: str, sagas: Sequence[str]) -> Json:
    """History rows leave their ids behind, and keep their order. A blob becomes a list of one."""
    names = [column[1] for column in db.execute(f"PRAGMA table_info({table})")]
    columns = ", ".join(name for name in names if (table, name) != ("history", "id"))
    rows = db.execute(
        f"SELECT {columns} FROM {table} WHERE {saga_column} IN (SELECT value FROM json_each(?))"
        + (" ORDER BY id" if table == "history" else ""),
        (to_json(sagas).decode(),),
    )
    plain = [[[v.decode("latin-1")] if isinstance(v, bytes) else v for v in row] for row in rows]
    return {"columns": columns, "rows": plain}


def import_rows(db: sqlite3.Connection, table: str, exported: Json) -> None:
    rows = [
        [value[0].encode("latin-1") if isinstance(value, list) else value for value in row]
        for row in exported["rows"]
    ]
    execute_rows(db, f"INSERT INTO {table} ({exported['columns']}) VALUES {{rows}}", rows)
