"""A stored history row, as the `history_page` query returns it."""

from typing import NamedTuple

from ..core.state import SagaState, changes_in
from ..storage.history import instance_of


class Row(NamedTuple):
    saga: str
    id: int
    position: int | None
    time_us: int
    event: str
    verdict: str
    # The envelope, as JSON. It is None once the saga has been pruned.
    message: str | None
    sent: str | None
    changes: str | None
    # It is None while only orphans have arrived.
    instance: str | None

    def apply_to(self, state: SagaState) -> None:
        """Move the saga on as this record did when it was stored."""
        state.apply(instance_of(self.instance) if self.instance else None, changes_in(self.changes))
        state.engine = None
