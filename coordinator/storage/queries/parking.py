"""Queries about parked sagas."""

import json
import sqlite3
from collections.abc import Sequence

from ....shared.database import rows_as_dicts
from ....shared.values import Json

_PARKED = """
    SELECT saga, kind, error, traceback, since_us / 1e6 AS since, attempts,
        arrived_position AS position, event, count(*) AS records, min(place) AS place
    FROM parked JOIN parked_records USING (saga)
    WHERE ?1 = 'null' OR saga IN (SELECT value FROM json_each(?1)) GROUP BY saga ORDER BY since_us
"""
# As rows of `sagas`: those that are parked on their start, and so have no row there yet.
PARKED_UNSTARTED = """
    SELECT saga AS id, 0 AS head, 'unstarted' AS status, 0 AS archived, 0 AS escalated,
        0 AS disputed, '' AS waiting_for, 0 AS at_risk_cents, since_us AS started_us,
        since_us AS updated_us, 0 AS late, 0 AS duplicate, 0 AS rejected, 0 AS conflict
    FROM parked WHERE saga NOT IN (SELECT id FROM sagas)
"""


def all_sagas(db: sqlite3.Connection) -> str:
    """SQL for a table of all sagas. Mostly that is `sagas` itself, which has the indexes."""
    if db.execute(f"{PARKED_UNSTARTED} LIMIT 1").fetchall():
        return f"(SELECT * FROM sagas UNION ALL {PARKED_UNSTARTED})"
    return "sagas"


def parked(db: sqlite3.Connection, *, ids: Sequence[str] | None = None) -> dict[str, Json]:
    """By saga id: the record that it is parked on, the failure, and how many records wait."""
    rows = rows_as_dicts(db.execute(_PARKED, (json.dumps(ids),)))
    return {row["saga"]: {k: row[k] for k in row if k not in ("saga", "place")} for row in rows}


def parked_messages(db: sqlite3.Connection, sagas: Sequence[str]) -> dict[str, str]:
    """By message id: the error behind which each waiting message of these sagas is parked."""
    query = (
        "SELECT message_id, error FROM parked JOIN parked_records USING (saga)"
        " WHERE saga IN (SELECT value FROM json_each(?))"
    )
    return dict(db.execute(query, (json.dumps(sagas),)))
