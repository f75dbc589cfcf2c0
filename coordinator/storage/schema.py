"""A saga type's SQLite file and its checkpoint. The tables are in migrations/scripts.py."""

import sqlite3
from contextlib import AbstractContextManager
from pathlib import Path

from ...shared.migrated_copies import reading_migrated
from ...shared.outbox import table as outbox
from ...shared.partitions import Partition
from ...shared.tracing import spans
from ..core.records import Checkpoint
from ..migrations.scripts import SCRIPTS

STORE_SUFFIX = ".saga.db"

SCHEMA = {"coordinator": SCRIPTS, "outbox": outbox.MIGRATIONS, "spans": spans.MIGRATIONS}


def store_path(directory: Path, saga_type: str, partition: int = 0) -> Path:
    return directory / f"{Partition(saga_type, partition)}{STORE_SUFFIX}"


def inspecting(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """One consistent view of a store, in today's format. The file is left as it is."""
    return reading_migrated(path, SCHEMA)


def read_checkpoint(db: sqlite3.Connection) -> Checkpoint:
    return Checkpoint._make(db.execute("SELECT position, time_us FROM control").fetchone())


def write_checkpoint(db: sqlite3.Connection, checkpoint: Checkpoint) -> None:
    db.execute("UPDATE control SET position = ?, time_us = ?", checkpoint)
