"""Records that a store has handled, and that neither the log nor a snapshot can bring back.

A store with such records is never replaced. Its node tells the holder, which stalls if its own
store lacks them too, until an operator rebases the saga type on one store or the other.
"""

import sqlite3
from pathlib import Path

from pydantic import BaseModel

from ...shared.database import reading
from .metadata import read_metadata
from .moved_sagas import define_ownership
from .schema import read_checkpoint

# Whether the history `theirs` covers the record `ours`. Pruning keeps only a saga's last row.
# Times repeat and a rebase changes positions, so the message's id completes a record's identity.
_COVERS = """
    theirs.saga = ours.saga AND (
        theirs.time_us = ours.time_us AND theirs.message_id = ours.message_id
        OR theirs.note = 'pruned' AND theirs.time_us >= ours.time_us)
"""


_IS_KNOWN = f"""
    EXISTS (SELECT 1 FROM {{store}}.history theirs WHERE {_COVERS})
    OR (ours.time_us, ours.message_id) IN (SELECT time_us, message_id FROM {{store}}.parked_records)
"""
_LAST_REBASE = "SELECT coalesce(max(done_us), 0) FROM main.actions WHERE kind = 'rebase'"
# Each record that a store has taken from the log: handled, or waiting with a parked saga.
_TAKEN = """(
    SELECT saga, position, time_us, message_id, committed_us FROM main.history
    UNION ALL SELECT saga, position, time_us, message_id, since_us
    FROM main.parked_records JOIN main.parked USING (saga)
) ours"""
_NEWEST = "ORDER BY time_us DESC, position DESC LIMIT 1"


class LostRecords(BaseModel):
    """How many sagas such records belong to, and which record is the newest."""

    sagas: int
    saga: str
    time_us: int
    message_id: str


def everything_in(store: Path) -> LostRecords | None:
    """For a store whose checkpoint the log no longer has."""
    with reading(store) as db:
        newest = db.execute(f"SELECT saga, time_us, message_id FROM {_TAKEN} {_NEWEST}").fetchone()
        (sagas,) = db.execute("SELECT count(*) FROM sagas").fetchone()
    return _lost(sagas, *newest) if newest else None


def _lost(sagas: int, saga: str, time_us: int, message_id: str) -> LostRecords:
    return LostRecords(sagas=sagas, saga=saga, time_us=time_us, message_id=message_id)


def lost_by_loading(
    store: Path,
    snapshot: Path,
    log_first: int | None,
    partition: int = 0,
    kept_by_givers: list[int] | None = None,
) -> LostRecords | None:
    """What the store would lose if the snapshot replaced it and the log was then read on.

    `log_first` is the log's first position, or None if the store has read another log.
    `kept_by_givers` is given during a change of partitions, while the partitions that give sagas
    away have not deleted them yet. It is the list of counts that the change leads to.
    """
    with reading(snapshot) as db:
        replayed_after = read_checkpoint(db).position
        theirs = read_metadata(db)
    with reading(store) as db:
        ours, their_counts = read_metadata(db), theirs.generation.counts
        counts = ours.generation.counts
        since_change = "SELECT 1 FROM history WHERE id > ? LIMIT 1", (ours.moved_through,)
        # If this store has only copied sagas in, and their givers still have them, the change can
        # be made again. So the copies are no loss.
        has_only_copies = counts == kept_by_givers and not db.execute(*since_change).fetchall()
        is_snapshot_as_far = their_counts[: len(counts)] == counts
        if has_only_copies or is_snapshot_as_far:
            counts = their_counts  # The snapshot decides which sagas belong here.
        elif len(their_counts) < len(counts):
            log_first = None  # No log brings back the sagas that a change has moved here.
        define_ownership(db, partition, counts[-1])
        (store_id,) = db.execute("SELECT store_id FROM control").fetchone()
        db.execute("ATTACH ? AS snapshot", (f"{snapshot.resolve().as_uri()}?mode=ro",))
        # Rows from before a rebase have positions in a log that is gone. Sagas that have
        # moved to another partition are not lost.
        found = db.execute(
            f"""
            WITH lost AS (
                SELECT * FROM {_TAKEN}
                WHERE time_us > :abandoned_us AND belongs(saga) IS NOT false
                AND NOT coalesce(position >= :first AND committed_us > :rebased_us, 0)
                AND NOT ({_IS_KNOWN.format(store="snapshot")}))
            SELECT (SELECT count(DISTINCT saga) FROM lost), saga, time_us, message_id
            FROM lost {_NEWEST}
            """,
            {
                "abandoned_us": theirs.abandoned.get(store_id, 0),
                "first": None if log_first is None else max(log_first, replayed_after + 1),
                "rebased_us": db.execute(_LAST_REBASE).fetchone()[0],
            },
        ).fetchone()
    return _lost(*found) if found else None


def has_handled(db: sqlite3.Connection, lost_records: LostRecords) -> bool:
    ours = "(SELECT ? AS saga, ? AS time_us, ? AS message_id) ours"
    query = f"SELECT 1 FROM {ours} WHERE {_IS_KNOWN.format(store='main')}"
    newest = lost_records.saga, lost_records.time_us, lost_records.message_id
    return bool(db.execute(query, newest).fetchall())
