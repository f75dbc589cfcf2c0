"""Finds a round's rows in a saga's history."""

import sqlite3


def first_round(db: sqlite3.Connection, saga: str) -> int:
    """The earliest that is not pruned."""
    rows = db.execute(
        "SELECT iif(message IS NULL, instance ->> 'round', 1) FROM history"
        " WHERE saga = ? AND instance IS NOT NULL ORDER BY id LIMIT 1",
        (saga,),
    )
    return next((round for (round,) in rows if round), 1)
