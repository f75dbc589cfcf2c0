"""A saga type's SQLite file: its tables, and the values in its one `control` row."""

import sqlite3
from pathlib import Path

from pydantic import BaseModel

from ...shared.outbox import table as outbox
from ...shared.tracing import spans
from ..core.records import Checkpoint

STORE_SUFFIX = ".saga.db"

_MIGRATIONS = (
    """
    CREATE TABLE control (
        store_id TEXT NOT NULL,
        claim TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        details TEXT NOT NULL
    );
    INSERT INTO control VALUES (lower(hex(randomblob(8))), '', 0, 0, '{}');

    -- A row for each record. `state` and `instance` are the saga after it.
    CREATE TABLE history (
        id INTEGER PRIMARY KEY,
        position INTEGER,  -- NULL for an event from the live path
        time_us INTEGER NOT NULL,
        committed_us INTEGER NOT NULL,
        saga TEXT NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        verdict TEXT NOT NULL,
        note TEXT NOT NULL,
        facts TEXT,
        sent TEXT,
        message BLOB,
        state TEXT,
        instance TEXT
    );
    CREATE INDEX history_by_saga ON history (saga);
    CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';

    -- What lists need of each saga. It follows from the history, whose row `head` is the latest.
    CREATE TABLE sagas (
        id TEXT PRIMARY KEY,
        head INTEGER NOT NULL,
        status TEXT NOT NULL,
        archived INTEGER NOT NULL,
        escalated INTEGER NOT NULL,
        disputed INTEGER NOT NULL,
        waiting_for TEXT NOT NULL,
        at_risk_cents INTEGER NOT NULL,
        started_us INTEGER NOT NULL,
        updated_us INTEGER NOT NULL,
        late INTEGER NOT NULL,
        duplicate INTEGER NOT NULL,
        rejected INTEGER NOT NULL,
        conflict INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
    CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;

    CREATE TABLE deadlines (
        saga TEXT NOT NULL,
        name TEXT NOT NULL,
        arming INTEGER NOT NULL,
        due_us INTEGER NOT NULL,
        traceparent TEXT,
        firings INTEGER NOT NULL DEFAULT 0,
        message_id TEXT,
        PRIMARY KEY (saga, name)
    ) WITHOUT ROWID;
    CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
    CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;

    CREATE TABLE publications (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        message BLOB NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        error TEXT,
        UNIQUE (sequence, time_us)
    );
    CREATE INDEX publications_open ON publications (status) WHERE status != 'done';

    -- Each skip, reset, rebase, trim, prune and new version.
    CREATE TABLE actions (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        who TEXT NOT NULL,
        reason TEXT NOT NULL,
        done_us INTEGER NOT NULL
    );
    """,
)

SCHEMA = {"coordinator": _MIGRATIONS, "outbox": outbox.MIGRATIONS, "spans": spans.MIGRATIONS}


def store_path(directory: Path, saga_type: str) -> Path:
    return directory / f"{saga_type}{STORE_SUFFIX}"


class Generation(BaseModel):
    """A stretch in which a store is a function of the log. Anything else starts the next."""

    number: int = 0
    id: str = ""
    version: int = 0
    # Its holder takes events by the live path, so no other store can follow.
    takes_live: bool = False

    @property
    def name(self) -> str:
        """Its snapshot's name in the Object Store."""
        return f"{self.number}-{self.id}"


class Floor(BaseModel):
    """The point that no reset goes back past."""

    checkpoint: Checkpoint = Checkpoint()
    history_id: int = 0
    why: str = ""


class Stall(BaseModel):
    kind: str
    error: str
    since_us: int
    position: int | None = None
    time_us: int = 0
    saga: str | None = None
    event: str | None = None
    traceback: str | None = None
    # What mends it, where that is not the usual for its kind.
    remedy: str | None = None
    # The id of another node's store, which has records that the holder's lacks.
    ahead: str | None = None


class PlannedStep(BaseModel):
    participant: str
    command: str
    undo: str | None
    harmless: bool
    # When the code first had this step; 0 if it always has.
    since_us: int = 0


class StoreMetadata(BaseModel):
    generation: Generation = Generation()
    # The names of the latest generations that this one has come from.
    ancestors: list[str] = []
    # By store id: an operator has given up what only that store knew, up to this record's time.
    abandoned: dict[str, int] = {}
    floor: Floor = Floor()
    # Until the checkpoint is back here after a reset, the states are not the present ones.
    replay_until: int = 0
    pruned_us: int = 0
    took_live: bool = False
    # Another store has driven since this one last did.
    has_followed: bool = False
    # The (saga, compensation) pairs that a replay does not send: an operator has seen to them.
    undone_by_hand: set[tuple[str, str]] = set()
    # Of the state's JSON Schema, as last checked against the stored sagas.
    state_schema: str = ""
    # For inspection, which must work without the saga's code.
    steps: dict[str, PlannedStep] = {}
    stall: Stall | None = None


def read_checkpoint(db: sqlite3.Connection) -> Checkpoint:
    return Checkpoint._make(db.execute("SELECT position, time_us FROM control").fetchone())


def write_checkpoint(db: sqlite3.Connection, checkpoint: Checkpoint) -> None:
    db.execute("UPDATE control SET position = ?, time_us = ?", checkpoint)


def read_metadata(db: sqlite3.Connection) -> StoreMetadata:
    return StoreMetadata.model_validate_json(
        db.execute("SELECT details FROM control").fetchone()[0]
    )


def change_metadata(db: sqlite3.Connection, **changes: object) -> None:
    details = read_metadata(db).model_copy(update=changes)
    db.execute("UPDATE control SET details = ?", (details.model_dump_json(),))
