"""Watches a saga store for a commit by a holder that another has deposed.

Such a commit is nearly always harmless, so a run's result would seldom show that the write token
has failed. But only a holder ever changes the outbox, and a simulation sees every transaction.
"""

import sqlite3
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_STATE = "SELECT claim, (SELECT group_concat(id) FROM outbox) FROM control"


class FenceWatch:
    """For one process's connection. A breach ends that process on a traceback."""

    def __init__(self) -> None:
        self._own_claim: str | None = None

    def run(self, work: Callable[[sqlite3.Connection], T], db: sqlite3.Connection) -> T:
        claim, outbox = _state_of(db)
        result = work(db)
        claim_after, outbox_after = _state_of(db)
        if claim_after != claim:
            self._own_claim = claim_after
        elif claim and claim != self._own_claim and outbox_after != outbox:
            raise AssertionError("a deposed holder has changed the outbox of another's store")
        return result


def _state_of(db: sqlite3.Connection) -> tuple[str | None, str | None]:
    try:
        return db.execute(_STATE).fetchone() or (None, None)
    except sqlite3.OperationalError:  # It is a participant's store, or has no tables yet.
        return None, None
