"""Keeps a partition to its own sagas.

A record can be in the wrong log: its sender did not know the count, or the count has changed since.
The holder passes it on through the outbox, and stores nothing else about it. A message can then
reach its saga by two ways, which the broker cannot see, so the second arrival is dropped here.
So is that of a domain event, which its publisher sends again if the broker may have lost it.
"""

import sqlite3
from collections.abc import Sequence, Set

from pydantic_core import to_json

from ...shared.database import fetch_rows
from ...shared.outbox.table import Outgoing
from ...shared.partitions import FORWARD_KEY, partition_of
from ..core.records import Checkpoint, Item

_ARRIVALS = """
    SELECT saga, message_id, coalesce(position, 0), time_us FROM (
        SELECT saga, message_id, position, time_us, 0 AS part, id FROM history
        WHERE saga IN (SELECT value FROM json_each(?1))
        UNION ALL SELECT saga, message_id, arrived_position, arrived_us, 1, place
        FROM parked_records WHERE saga IN (SELECT value FROM json_each(?1)))
    WHERE message_id IN (SELECT value FROM json_each(?2)) ORDER BY part DESC, id DESC
"""


class Sorting:
    """Tells which of a batch's records this partition handles."""

    def __init__(
        self,
        db: sqlite3.Connection,
        partition: int,
        counts: Sequence[int],
        events: Set[str],
        items: Sequence[Item],
    ) -> None:
        """`counts` are the numbers of partitions so far, and `events` the domain events' types."""
        # Positions repeat from one partition to the next, so they alone cannot name a record.
        self.nameless_prefix = f"@{partition}." if partition else "@"
        self._partition = partition
        self._count = counts[-1]
        self._has_forwarding = max(counts) > 1
        self._events = events
        # By saga and message id: the first record that brought it.
        self._first_arrivals: dict[tuple[str, str], Checkpoint] = {}
        if keys := [key for item in items if (key := self._identity(item))]:
            values = (to_json(column).decode() for column in zip(*keys, strict=True))
            rows = fetch_rows(db, 4, _ARRIVALS, *values)
            self._first_arrivals = {(saga, id): Checkpoint(*record) for saga, id, *record in rows}

    def other_owner(self, item: Item) -> int | None:
        """The partition to forward it to. A record that names no saga stays where it is."""
        owner = partition_of(item.saga, self._count) if item.saga else self._partition
        return None if owner == self._partition else owner

    def is_repeat(self, item: Item) -> bool:
        if item.record.arrived:  # It was sorted before it was parked.
            return False
        key, record = self._identity(item), item.record.identity
        return key is not None and self._first_arrivals.setdefault(key, record) != record

    def _identity(self, item: Item) -> tuple[str, str] | None:
        """None for a plain reply or a deadline, since their sagas recognise a repeat themselves."""
        message = item.message
        if message is None or message.arming is not None:
            return None
        may_be_forwarded = self._has_forwarding and not message.operationid
        return (item.saga, message.id) if may_be_forwarded or message.type in self._events else None


def forwarded(item: Item, subject: str) -> Outgoing:
    """The record as it is. Its id on the broker is new for each hop, and the same on each node."""
    assert item.message, "a record that names a saga has a message"
    position, time_us = item.record.identity
    hop = f"{item.message.id}@{position}.{time_us}"
    key = item.saga + FORWARD_KEY
    return Outgoing(key, subject, hop, item.message.traceparent, item.record.body)
