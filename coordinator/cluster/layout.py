"""What one node knows of a saga type's partitions, from the leases that it watches or holds."""

import asyncio
from collections.abc import Mapping

from ...shared.partitions import givers
from ..storage.store import SagaStore
from .lease import Lease

_CHECKED_AT_FULL_RATE = 8


class Layout:
    def __init__(self, all_types: Mapping[str, "Layout"]) -> None:
        # Every count that the type has had, oldest first. The last may still be on its way.
        self.counts = [1]
        # Whether every partition has been seen to work under the last count.
        self.is_settled = True
        # Set while it is not.
        self.unsettled = asyncio.Event()
        self.leases: dict[int, Lease] = {}
        self.stores: dict[int, SagaStore] = {}
        self._all_types = all_types

    @property
    def is_partitioned(self) -> bool:
        return self.counts != [1]

    @property
    def is_changing(self) -> bool:
        return len(self.counts) > 1 and not self.is_settled

    @property
    def count(self) -> int:
        """The count by which to address messages."""
        return self.counts[-2 if self.is_changing else -1]

    @property
    def numbers(self) -> range:
        """With the retired partitions, which go on forwarding what is still sent to them."""
        return range(max(self.counts))

    @property
    def givers(self) -> range:
        """The partitions that sagas leave in the last change."""
        return givers(*self.counts[-2:]) if self.counts[1:] else range(0)

    @property
    def takers(self) -> list[int]:
        return [number for number in self.numbers if number not in self.givers]

    @property
    def begun(self) -> set[int]:
        """The partitions whose leases show that their journals have had an entry."""
        return {number for number, lease in self.leases.items() if lease.record.has_setup}

    @property
    def idle_factor(self) -> float:
        """With many partitions, each makes its routine checks less often, to keep the sum low."""
        return max(1, len(self.numbers) / _CHECKED_AT_FULL_RATE)

    def count_of(self, saga_type: str) -> int:
        """For a type that this node does not serve, partition 0 will forward the message."""
        layout = self._all_types.get(saga_type)
        return layout.count if layout else 1

    def has_changed_over(self, number: int) -> bool:
        record = self.leases[number].record if number in self.leases else None
        return bool(record and record.has_setup and record.setup.counts == self.counts)

    def has_made_change(self, number: int) -> bool:
        """Like `has_changed_over`, but while the lease is lost, this node's store answers."""
        if number in self.leases and not self.leases[number].record.has_setup:
            return self.stores[number].metadata.setup.counts == self.counts
        return self.has_changed_over(number)

    def is_frozen(self, number: int) -> bool:
        return number in self.leases and self.leases[number].record.setup.is_frozen

    def refresh(self) -> None:
        """Partition 0 has the last word, and its store has it while its lease is lost."""
        first = self.leases[0].record
        setup = first.setup if first.has_setup else self.stores[0].metadata.setup
        if setup.announced_counts != self.counts:
            self.counts, self.is_settled = setup.announced_counts, False
            self.unsettled.set()
        if not self.is_settled and all(map(self.has_changed_over, self.numbers)):
            self.is_settled = True
            self.unsettled.clear()
