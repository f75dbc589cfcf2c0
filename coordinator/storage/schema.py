"""The tables of a saga type's SQLite file, and its checkpoint."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...shared.database import reading
from ...shared.outbox import table as outbox
from ...shared.partitions import Partition
from ...shared.tracing import spans
from ..core.records import Checkpoint
from . import packing

STORE_SUFFIX = ".saga.db"

_PARKING = """
    CREATE TABLE parked (
        saga TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        error TEXT NOT NULL,
        traceback TEXT,
        since_us INTEGER NOT NULL,
        attempts INTEGER NOT NULL
    );
    -- The records that a parked saga has yet to handle, in the order of `place`. An orphan
    -- is handled at its start's position and time, so where it arrived is kept beside those.
    CREATE TABLE parked_records (
        saga TEXT NOT NULL,
        place INTEGER NOT NULL,
        position INTEGER,
        time_us INTEGER NOT NULL,
        arrived_position INTEGER NOT NULL,
        arrived_us INTEGER NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        message BLOB NOT NULL,
        PRIMARY KEY (saga, place)
    );
    -- Workflows whose function is parked, and which still handle their records.
    CREATE TABLE parked_functions (
        saga TEXT PRIMARY KEY,
        error TEXT NOT NULL,
        traceback TEXT NOT NULL,
        since_us INTEGER NOT NULL
    );
    -- Those that have stopped being parked since the generation began.
    CREATE TABLE resumed_functions (since_us INTEGER NOT NULL);
    """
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
    _PARKING,
    """
    -- A coordinator from before partitions may have this file open still. It would handle the
    -- sagas of all partitions here, so it cannot claim the store. Its write tokens have no dash.
    CREATE TRIGGER keep_older_releases_out BEFORE UPDATE OF claim ON control
    WHEN NEW.claim != '' AND NOT instr(NEW.claim, '-')
        AND coalesce(json_extract(NEW.details, '$.generation.counts'), '[1]') != '[1]'
    BEGIN SELECT RAISE(ABORT, 'this saga type has partitions: upgrade this coordinator'); END;
    """,
    packing.migration(),
)

SCHEMA = {"coordinator": _MIGRATIONS, "outbox": outbox.MIGRATIONS, "spans": spans.MIGRATIONS}


def store_path(directory: Path, saga_type: str, partition: int = 0) -> Path:
    return directory / f"{Partition(saga_type, partition)}{STORE_SUFFIX}"


@contextmanager
def inspecting(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a store, which is not migrated. The tables it lacks are empty."""
    with reading(path) as db:
        if not db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'parked'").fetchall():
            for table in _PARKING.split(";")[:-1]:
                db.execute(table.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        yield db


def read_checkpoint(db: sqlite3.Connection) -> Checkpoint:
    return Checkpoint._make(db.execute("SELECT position, time_us FROM control").fetchone())


def write_checkpoint(db: sqlite3.Connection, checkpoint: Checkpoint) -> None:
    db.execute("UPDATE control SET position = ?, time_us = ?", checkpoint)
