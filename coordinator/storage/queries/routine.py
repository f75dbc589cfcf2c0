"""The duplicate and rejected records that a healthy workflow brings on itself.

A workflow repeats what is not answered soon, and the timer for that can fire just as the answer
arrives. Such records say nothing about its health, so its figures leave them out.
"""

import json
import sqlite3
from collections import Counter
from functools import cache, partial

from ....shared.wire.messages import OperationId
from ..metadata import read_metadata
from .rounds import ALL_ROWS, Rows, find

_UNAPPLIED = """
    SELECT id, verdict, CAST(message AS TEXT) ->> 'source', CAST(message AS TEXT) ->> 'operationid'
    FROM history INDEXED BY unapplied_by_saga
    WHERE saga = ? AND id BETWEEN ? AND ? AND verdict IN ('duplicate', 'rejected')
        AND json_valid(CAST(message AS TEXT))
"""


def has_workflows(db: sqlite3.Connection) -> bool:
    code = read_metadata(db).setup.code
    return bool(code and code.workflow)


def routine_rows(db: sqlite3.Connection, workflow: str, rows: Rows = ALL_ROWS) -> dict[int, str]:
    """The verdict of each such row of its history, by the row's id."""
    found, sendings = {}, cache(partial(_sendings, db, workflow))
    for row, verdict, source, operation in db.execute(_UNAPPLIED, (workflow, *rows)).fetchall():
        if str(source).startswith("coordinator/"):
            # It is a timer, or else it has an operation id and comes from a relative.
            is_routine = verdict == "duplicate" or not operation
        else:
            round = OperationId.parse(str(operation)).round
            is_routine = verdict == "duplicate" and sendings(round)[operation] > 1
        if is_routine:
            found[row] = verdict
    return found


def _sendings(db: sqlite3.Connection, workflow: str, round: int) -> Counter[str]:
    """By operation id: how often that round has sent it, or inquired about it."""
    query = "SELECT sent FROM history WHERE saga = ? AND id BETWEEN ? AND ?"
    rows = db.execute(query, (workflow, *find(db, workflow, round).rows))
    return Counter(one["operation_id"] for (sent,) in rows for one in json.loads(sent or "[]"))


def with_routine_duplicates_only(db: sqlite3.Connection) -> list[str]:
    counted = db.execute("SELECT id, duplicate FROM sagas WHERE duplicate").fetchall()
    return [
        workflow
        for workflow, count in counted
        if count == Counter(routine_rows(db, workflow).values())["duplicate"]
    ]
