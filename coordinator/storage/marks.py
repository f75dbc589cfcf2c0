"""Where a store is in its partition's journal, and which entries it has applied."""

import sqlite3
from typing import NamedTuple

# The term of a store that was written before it had a journal. Its sequence is a record's time.
UNJOURNALLED = "unjournalled"


class Mark(NamedTuple):
    """Names an entry. A journal that loses entries reuses their sequences, but never in one term.

    A term is one holder's time with the lease. The default is the mark of an empty store.
    """

    term: str = ""
    sequence: int = 0

    def covers(self, other: "Mark") -> bool:
        return self.term == other.term and self.sequence >= other.sequence


def read_mark(db: sqlite3.Connection) -> Mark:
    """The last entry that the store has applied."""
    return Mark._make(db.execute("SELECT term, sequence FROM control").fetchone())


def read_decided(db: sqlite3.Connection) -> Mark:
    """The last one that was more than routine, and so must not be lost."""
    return Mark._make(db.execute("SELECT decided_term, decided_sequence FROM control").fetchone())


def write_mark(db: sqlite3.Connection, previous: Mark, mark: Mark, *, is_routine: bool) -> None:
    if previous.term != mark.term:
        db.execute("REPLACE INTO terms VALUES (?, ?)", previous)
    decided = "" if is_routine else ", decided_term = ?1, decided_sequence = ?2"
    db.execute(f"UPDATE control SET term = ?1, sequence = ?2{decided}", mark)


def has_applied(db: sqlite3.Connection, mark: Mark) -> bool:
    if mark == Mark() or read_mark(db).covers(mark):
        return True
    return bool(db.execute("SELECT 1 FROM terms WHERE term = ? AND last >= ?", mark).fetchall())
