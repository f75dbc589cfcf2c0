"""Runs the check that a coordinator makes at its start, on a copy of a few sagas at a time.

The store itself may be on another machine, so the sagas are copied into an empty store in memory.
"""

import sqlite3
from collections.abc import Sequence

from ...shared.database import migrate
from ...shared.errors import describe
from ..core.saga import Saga
from ..migrations.first_start import converted_metadata
from ..storage.history import APPLY_CHANGES
from ..storage.schema import SCHEMA
from ..storage.versions import check_stored_states
from .rows import Row

_COPY_ROWS = """
    INSERT INTO history (saga, id, position, time_us, event, verdict, message, sent,
        changes, instance, committed_us, message_id, note)
    VALUES (?, ?, ?, ?, ?, ?, CAST(? AS BLOB), ?, ?, ?, 0, '', '')
"""
_INDEX_SAGAS = """
    INSERT INTO sagas (id, head, status, archived, escalated, disputed, waiting_for, at_risk_cents,
        started_us, updated_us, late, duplicate, rejected, conflict)
    SELECT s.saga, head, json_extract(instance, '$.standing.status'),
        coalesce(json_extract(instance, '$.ended'), 0), 0, 0, '', 0, started_us, time_us, 0, 0, 0, 0
    FROM (
        SELECT saga, max(id) AS head, min(time_us) AS started_us FROM history
        WHERE instance IS NOT NULL GROUP BY saga
    ) s JOIN history ON id = head
"""


class StartCheck:
    def __init__(self, saga: type[Saga], control: Sequence[object]) -> None:
        """`control` is the store's checkpoint and metadata, as `history_totals` gives them."""
        self._saga = saga
        self._db = sqlite3.connect(":memory:")
        migrate(self._db, "a store in memory", SCHEMA, may_migrate=True)
        with self._db:
            self._db.execute("UPDATE control SET position = ?, time_us = ?, details = ?", control)

    def refusal_of(self, rows: Sequence[Row]) -> str | None:
        """Why a coordinator would not start on a store that has these whole histories."""
        self._db.executemany(_COPY_ROWS, rows)
        self._db.execute(_INDEX_SAGAS)
        self._db.execute(APPLY_CHANGES.format(rows="true"))
        try:
            check_stored_states(self._db, self._saga, converted_metadata(self._db, self._saga))
        except (Exception, SystemExit) as error:  # An @upgrade is the user's code.
            return describe(error)
        finally:
            self._db.rollback()
        return None

    def close(self) -> None:
        self._db.close()
