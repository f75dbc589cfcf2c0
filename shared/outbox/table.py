"""Messages that are committed with the work that made them, and sent afterwards."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_json

from ..database import execute_rows
from ..wire.envelope import Envelope

# How long the broker may still lose what it has acknowledged. nats-server syncs every two minutes,
# and an operating system writes back sooner than that.
KEEP_S = 180.0

MIGRATIONS = (
    """
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
    );
    """,
)


@dataclass(slots=True, eq=False)
class Outgoing:
    """Messages with the same key and subject are sent in order."""

    key: str
    subject: str
    message_id: str
    traceparent: str | None
    body: bytes
    # Its row in the store; 0 until it is stored.
    row: int = 0
    # Its place in its stream; None until the broker has stored it.
    sequence: int | None = None

    @classmethod
    def of(cls, message: Envelope, subject: str, key: str | None = None) -> Self:
        return cls(
            key or message.subject, subject, message.id, message.traceparent, message.encode()
        )

    def envelope(self) -> Envelope:
        return Envelope.model_validate_json(self.body)


def store_outgoing(db: sqlite3.Connection, messages: Sequence[Outgoing]) -> None:
    if messages:
        (last,) = db.execute("SELECT coalesce(max(id), 0) FROM outbox").fetchone()
        for row, message in enumerate(messages, last + 1):
            message.row = row
        rows = [(m.row, m.key, m.subject, m.message_id, m.traceparent, m.body) for m in messages]
        execute_rows(db, "INSERT INTO outbox VALUES {rows}", rows)


def delete_sent(db: sqlite3.Connection, messages: Sequence[Outgoing]) -> None:
    if messages:
        rows = to_json([message.row for message in messages]).decode()
        db.execute("DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))", (rows,))


def load_unsent(db: sqlite3.Connection) -> list[Outgoing]:
    rows = db.execute(
        "SELECT key, subject, message_id, traceparent, body, id FROM outbox ORDER BY id"
    )
    return [Outgoing(*row) for row in rows]
