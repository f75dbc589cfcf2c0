"""A stored history row, as the `history_page` query returns it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..core.instance import Instance
from ..core.state_patches import is_patch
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
    state: str | None
    instance: str | None

    def stored_instance(self) -> Instance | None:
        """The saga after this record. It is None while only orphans have arrived."""
        return instance_of(self.state, self.instance) if self.instance else None


def with_full_states(history: Iterable[Row]) -> Iterator[Row]:
    """A large workflow's row has only a patch, which is put behind the state before it."""
    state = ""
    for row in history:
        if row.state is not None:
            state = state + row.state if is_patch(row.state) else row.state
        yield row if row.state is None else row._replace(state=state)
