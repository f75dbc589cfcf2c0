"""Event-sourced accounts: rebuilt from their events, appended to with optimistic concurrency."""

import json
import sqlite3
from dataclasses import dataclass, replace

from ...shared import SourcedEvent
from ...shared.contracts.purchase import Cents
from ...shared.contracts.transfer import CreditConfirmed, DebitConfirmed, DebitPaidBack
from ...shared.host import wall_time

SNAPSHOT_EVERY = 50

MIGRATIONS = [
    """
    CREATE TABLE events (
        position INTEGER PRIMARY KEY,
        stream TEXT NOT NULL,
        version INTEGER NOT NULL,
        type TEXT NOT NULL,
        data TEXT NOT NULL,
        operation_id TEXT,
        time REAL NOT NULL,
        UNIQUE (stream, version)
    );
    CREATE INDEX events_by_operation ON events (operation_id);
    CREATE TABLE snapshots (stream TEXT PRIMARY KEY, version INTEGER, balance_cents INTEGER);
    """
]


class AccountOpened(SourcedEvent):
    amount_cents: Cents


SIGNS = {
    AccountOpened.message_type: +1,
    DebitConfirmed.message_type: -1,
    CreditConfirmed.message_type: +1,
    DebitPaidBack.message_type: +1,
}


class ConcurrentAppend(Exception):
    """The stream has moved on since it was read. The command is tried again from a fresh read."""


@dataclass(frozen=True)
class Stream:
    """An account, or one transfer's own events, as of `version`. Version 0 does not exist."""

    name: str
    version: int = 0
    balance_cents: int = 0

    def after(self, kind: str, data: str) -> "Stream":
        change = SIGNS[kind] * json.loads(data)["amount_cents"] if kind in SIGNS else 0
        return replace(self, version=self.version + 1, balance_cents=self.balance_cents + change)


def load(tx: sqlite3.Connection, name: str) -> Stream:
    snapshot = tx.execute("SELECT * FROM snapshots WHERE stream = ?", (name,)).fetchone()
    stream = Stream(*snapshot) if snapshot else Stream(name)
    query = "SELECT type, data FROM events WHERE stream = ? AND version > ? ORDER BY version"
    for kind, data in tx.execute(query, (name, stream.version)):
        stream = stream.after(kind, data)
    return stream


def append(
    tx: sqlite3.Connection, stream: Stream, event: SourcedEvent, operation_id: str | None
) -> None:
    data = event.model_dump_json()
    after = stream.after(event.message_type, data)
    row = (stream.name, after.version, event.message_type, data, operation_id, wall_time())
    try:
        tx.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
    except sqlite3.IntegrityError:
        raise ConcurrentAppend(f"{stream.name} is past version {stream.version}") from None
    if after.version % SNAPSHOT_EVERY == 0:
        snapshot = (after.name, after.version, after.balance_cents)
        tx.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", snapshot)
