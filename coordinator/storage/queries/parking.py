"""Queries about parked sagas."""

import json
import sqlite3
from collections.abc import Sequence

from ....shared.database import rows_as_dicts
from ....shared.questions import validated
from ...core.instance import BUSINESS_KEY
from ..parked import PARKED_IDS
from .answers import ParkedOn

_CHOSEN = "(?1 = 'null' OR saga IN (SELECT value FROM json_each(?1)))"
_ON_RECORDS = f"""
    SELECT saga, kind, error, traceback, since_us / 1e6 AS since, attempts,
        arrived_position AS position, event, count(*) AS records, min(place) AS place
    FROM parked JOIN parked_records USING (saga) WHERE {_CHOSEN} GROUP BY saga
"""
_ON_FUNCTIONS = f"""
    SELECT saga, 'function' AS kind, error, traceback, since_us / 1e6 AS since,
        count(*) FILTER (WHERE facts ->> 'function' = 'parked') AS attempts,
        position, event, 0 AS records, min(id) AS place
    FROM parked_functions JOIN history USING (saga)
    WHERE {_CHOSEN} AND time_us >= since_us GROUP BY saga
"""
# As rows of `sagas`: those that are parked on their start, and so have no row there yet.
PARKED_UNSTARTED = """
    SELECT saga AS id, 0 AS head, 'unstarted' AS status, 0 AS archived, 0 AS escalated,
        0 AS disputed, '' AS waiting_for, 0 AS at_risk_cents, since_us AS started_us,
        since_us AS updated_us, 0 AS late, 0 AS duplicate, 0 AS rejected, 0 AS conflict
    FROM parked WHERE saga NOT IN (SELECT id FROM sagas)
"""


def all_sagas(db: sqlite3.Connection) -> str:
    """SQL for a table of the sagas that users know: not the business keys, unless one is parked."""
    stored = f"SELECT * FROM sagas WHERE status != '{BUSINESS_KEY}' OR id IN {PARKED_IDS}"
    # The union cannot use the indexes, so it is made only when it adds a row.
    if db.execute(f"{PARKED_UNSTARTED} LIMIT 1").fetchall():
        return f"({stored} UNION ALL {PARKED_UNSTARTED})"
    return f"({stored})"


def parked_count(db: sqlite3.Connection) -> int:
    return int(db.execute(f"SELECT count(*) FROM {PARKED_IDS}").fetchone()[0])


def parked(db: sqlite3.Connection, *, ids: Sequence[str] | None = None) -> dict[str, ParkedOn]:
    chosen = (json.dumps(ids),)
    rows = [
        row
        for sql in (_ON_FUNCTIONS, _ON_RECORDS)
        for row in rows_as_dicts(db.execute(sql, chosen))
    ]
    found = {row["saga"]: {k: row[k] for k in row if k not in ("saga", "place")} for row in rows}
    return validated(dict[str, ParkedOn], found)


def parked_messages(db: sqlite3.Connection, sagas: Sequence[str]) -> dict[str, str]:
    """By message id: the error behind which each waiting message of these sagas is parked."""
    query = (
        "SELECT message_id, error FROM parked JOIN parked_records USING (saga)"
        " WHERE saga IN (SELECT value FROM json_each(?))"
    )
    return dict(db.execute(query, (json.dumps(sagas),)))
