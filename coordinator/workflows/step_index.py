"""For a large workflow: its steps grouped by how they stand, and which ones a record has changed.

The step protocol asks after each record which steps are unknown, due or disputed. With this index
the answer, and the patch to the stored state, cost the same however many steps there are.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from .calls import WorkflowProgress

# All that the protocol's questions may depend on.
_standing = attrgetter(
    *("outcome", "undo", "disputed", "attested", "fence", "silent", "disowned"),
    *("deadline", "overdue", "passed_over", "is_saga", "attempt"),
)


@dataclass(slots=True)
class _Group:
    example: WorkflowProgress
    names: set[str] = field(default_factory=set)
    amount_cents: int = 0


class IndexedSteps(dict[str, WorkflowProgress]):
    """A step that is fetched by name may be changed by whoever fetched it, so that is noted."""

    def __init__(self, steps: dict[str, WorkflowProgress]) -> None:
        super().__init__(steps)
        self._groups: dict[Any, _Group] = {}
        self._indexed: dict[str, WorkflowProgress] = {}
        self._fetched = set(steps)
        self._changed: set[str] = set()
        self.take_changed()

    def __getitem__(self, name: str) -> WorkflowProgress:
        progress = super().__getitem__(name)
        self._fetched.add(name)
        return progress

    def __setitem__(self, name: str, progress: WorkflowProgress) -> None:
        super().__setitem__(name, progress)
        self._fetched.add(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is `get`)

    def groups(self, test: Callable[[WorkflowProgress], object]) -> Iterator[_Group]:
        self._refresh()
        return (group for group in self._groups.values() if test(group.example))

    def take_changed(self) -> dict[str, WorkflowProgress]:
        """The steps that have changed since the last call, which is made after each record."""
        self._refresh()
        changed = {name: self._indexed[name] for name in self._changed}
        self._fetched, self._changed = set(), set()
        return changed

    def _refresh(self) -> None:
        for name in self._fetched:
            now, before = super().__getitem__(name), self._indexed.get(name)
            if now == before:
                continue
            if before:
                group = self._groups[_standing(before)]
                group.names.remove(name)
                group.amount_cents -= before.amount_cents
                if not group.names:
                    del self._groups[_standing(before)]
            self._indexed[name] = indexed = copy(now)
            group = self._groups.setdefault(_standing(now), _Group(indexed))
            group.names.add(name)
            group.amount_cents += now.amount_cents
            self._changed.add(name)
