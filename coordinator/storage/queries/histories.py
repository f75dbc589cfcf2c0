"""Queries that page through every stored history, for a replay under other code."""

import sqlite3
from collections.abc import Sequence

from ....shared.values import Json
from ...core.instance import BUSINESS_KEY
from ..metadata import count_actions, read_metadata
from .declaring import query

PAGE_ROWS = 2000
PAGE_BYTES = 4_000_000

# A record that does not decode belongs to no saga, so its `saga` is empty and it is left out.
_ROWS = """
    SELECT saga, id, position, time_us, event, verdict, CAST(message AS TEXT), sent, changes,
        instance
    FROM history INDEXED BY history_by_saga WHERE {where} AND saga != '' AND NOT (
        :only_open AND EXISTS (SELECT 1 FROM sagas s WHERE s.id = history.saga AND s.archived))
    ORDER BY saga, id
"""


@query(None)
def history_totals(db: sqlite3.Connection, *, only_open: bool = False) -> Json:
    """How many sagas a replay will read, what it cannot read, and the store's control row."""
    (sagas,) = db.execute("SELECT count(DISTINCT saga) FROM history WHERE saga != ''").fetchone()
    if only_open:
        sagas -= db.execute("SELECT count(*) FROM archive").fetchone()[0]
    else:
        keys = "SELECT count(*) FROM sagas WHERE status = ?"
        sagas -= db.execute(keys, (BUSINESS_KEY,)).fetchone()[0]
    (unhandled,) = db.execute("SELECT count(*) FROM publications WHERE status != 'done'").fetchone()
    unhandled += db.execute("SELECT count(*) FROM parked_records").fetchone()[0]
    metadata = read_metadata(db)
    return {
        "sagas": sagas,
        "unhandled_records": unhandled + bool(metadata.stall and metadata.stall.position),
        "generation": count_actions(db),
        "control": db.execute("SELECT position, time_us, details FROM control").fetchone(),
    }


@query(None)
def history_page(
    db: sqlite3.Connection, *, after: Sequence[str | int] = ("", 0), only_open: bool = False
) -> Json:
    """The rows that follow a (saga, row id), in that order. The last page is empty."""
    values = {"saga": after[0], "id": after[1], "only_open": only_open}
    rows: list[tuple[object, ...]] = []
    size = 0
    for where in ("saga = :saga AND id > :id", "saga > :saga"):
        cursor = db.execute(_ROWS.format(where=where), values)
        while len(rows) < PAGE_ROWS and size < PAGE_BYTES and (row := cursor.fetchone()):
            rows.append(row)
            size += sum(len(text) for text in row[6:] if text)
    return {"rows": rows, "generation": count_actions(db)}
