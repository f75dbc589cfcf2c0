"""Records that a store has handled, and that neither the log nor a snapshot can bring back.

A store with such records is never replaced. Its node tells the holder, which stalls if its own
store lacks them too, until an operator rebases the saga type on one store or the other.
"""

import sqlite3
from pathlib import Path

from pydantic import BaseModel

from ...shared.database import reading
from .metadata import read_metadata
from .schema import read_checkpoint

# Whether the history `theirs` covers the record `ours`. Pruning keeps only a saga's last row.
_COVERS = """
    theirs.saga = ours.saga AND (
        theirs.time_us = ours.time_us OR theirs.note = 'pruned' AND theirs.time_us > ours.time_us)
"""


class Unlogged(BaseModel):
    """How many sagas such records belong to, and which record is the newest."""

    sagas: int
    saga: str
    time_us: int


def everything_in(store: Path) -> Unlogged | None:
    """For a store whose checkpoint the log no longer has."""
    with reading(store) as db:
        newest = db.execute("SELECT saga, time_us FROM history ORDER BY id DESC LIMIT 1").fetchone()
        (sagas,) = db.execute("SELECT count(*) FROM sagas").fetchone()
    return Unlogged(sagas=sagas, saga=newest[0], time_us=newest[1]) if newest else None


def lost_by_loading(store: Path, snapshot: Path, log_first: int | None) -> Unlogged | None:
    """What the store would lose if the snapshot replaced it and the log was then read on.

    `log_first` is the log's first position, or None if the store has read another log.
    """
    with reading(snapshot) as db:
        replayed_after = read_checkpoint(db).position
        abandoned = read_metadata(db).abandoned
    with reading(store) as db:
        (store_id,) = db.execute("SELECT store_id FROM control").fetchone()
        db.execute("ATTACH ? AS snapshot", (f"{snapshot.resolve().as_uri()}?mode=ro",))
        # Rows from before a rebase have positions in a log that is gone.
        sagas, saga, time_us = db.execute(
            f"""
            SELECT count(DISTINCT saga), saga, max(time_us) FROM main.history ours
            WHERE time_us > :abandoned_us
            AND NOT coalesce(position >= :first AND position > :replayed_after AND id > :rebased, 0)
            AND NOT EXISTS (SELECT 1 FROM snapshot.history theirs WHERE {_COVERS})
            """,
            {
                "abandoned_us": abandoned.get(store_id, 0),
                "first": log_first,
                "replayed_after": replayed_after,
                "rebased": _last_row_before_rebase(db),
            },
        ).fetchone()
    return Unlogged(sagas=sagas, saga=saga, time_us=time_us) if sagas else None


def has_handled(db: sqlite3.Connection, unlogged: Unlogged) -> bool:
    ours = "(SELECT ? AS saga, ? AS time_us) ours"
    query = f"SELECT 1 FROM {ours}, history theirs WHERE {_COVERS} LIMIT 1"
    return bool(db.execute(query, (unlogged.saga, unlogged.time_us)).fetchall())


def _last_row_before_rebase(db: sqlite3.Connection) -> int:
    query = """
        SELECT coalesce(max(id), 0) FROM main.history
        WHERE committed_us <= (SELECT max(done_us) FROM main.actions WHERE kind = 'rebase')
    """
    return int(db.execute(query).fetchone()[0])
