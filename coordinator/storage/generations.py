"""Changes to a store that are not in the log. Each is recorded, and starts a new generation."""

import sqlite3

from ...shared.ids import random_hex
from ...shared.tracing.spans import now_us
from ..core.records import Checkpoint
from .metadata import Floor, change_metadata, read_metadata
from .schema import read_checkpoint

_ANCESTORS_MAX = 20


def record_action(db: sqlite3.Connection, kind: str, at: Checkpoint, who: str, reason: str) -> None:
    db.execute(
        "INSERT INTO actions (kind, position, time_us, who, reason, done_us)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (kind, *at, who, reason, now_us()),
    )


def raise_floor(db: sqlite3.Connection, why: str) -> None:
    """No reset goes back past the present checkpoint."""
    (history_id,) = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
    floor = Floor(checkpoint=read_checkpoint(db), history_id=history_id, why=why)
    change_metadata(db, floor=floor, replay_until=0, undone_by_hand=set())


def record_skip(
    db: sqlite3.Connection,
    at: Checkpoint,
    saga: str | None,
    event: str | None,
    who: str,
    reason: str,
) -> None:
    record_action(db, "skip", at, who, reason)
    # The history cannot always name the record, since a saga may be pruned or moved.
    db.execute(
        "UPDATE actions SET saga = ?, event = ? WHERE id = last_insert_rowid()", (saga, event)
    )


def begin_generation(db: sqlite3.Connection, **changes: object) -> None:
    metadata = read_metadata(db)
    current = metadata.generation
    following = {"number": current.number + 1, "id": random_hex(16), **changes}
    db.execute("DELETE FROM resumed_functions")
    ancestors = [*metadata.ancestors, current.name][-_ANCESTORS_MAX:]
    generation = current.model_copy(update=following)
    change_metadata(db, generation=generation, ancestors=ancestors, stall=None)
