"""Which partition of its saga type a saga belongs to."""

from hashlib import sha256
from typing import NamedTuple

PARTITIONS_MAX = 64
# Ends the outbox key of a record that is passed on to its saga's partition.
FORWARD_KEY = "/forward"


class Partition(NamedTuple):
    """One ordered log of a saga type, with its lease and its store."""

    type: str
    number: int = 0

    def __str__(self) -> str:
        return f"{self.type}.{self.number}" if self.number else self.type


def partition_of(saga_id: str, count: int) -> int:
    """Jump consistent hashing (Lamping and Veach, 2014) of the id's SHA-256.

    When the count goes up, sagas move only into the new partitions, and when it goes down, only
    out of those that go. So no partition both gives and takes sagas in one change.
    """
    if count == 1:
        return 0
    key = int.from_bytes(sha256(saga_id.encode()).digest()[:8])
    partition = following = 0
    while following < count:
        partition = following
        key = (key * 2862933555777941757 + 1) % 2**64
        following = ((partition + 1) << 31) // ((key >> 33) + 1)
    return partition


def givers(before: int, after: int) -> range:
    """The partitions that sagas leave when the count changes."""
    return range(before) if after > before else range(after, before)
