"""Which steps of a cancelling saga have nothing left after them, and so can be undone now."""

from collections import Counter
from collections.abc import Mapping

from .calls import Progress


class UndoOrder:
    """A step or a join is blocked while a step that came after it, directly or not, is not clear.

    Each counts its direct successors that block it. So a change touches only the steps whose
    answer it changes, and undoing a long plan takes time in proportion to its length.
    """

    def __init__(self, steps: Mapping[str, Progress], joins: Mapping[str, tuple[str, ...]]) -> None:
        self._steps = steps
        self._joins = joins
        self._blockers = Counter[str]()
        self._blocking: set[str] = set()
        self._visited: set[str] = set()
        for key in steps:
            self.update(key)

    def update(self, key: str) -> None:
        """The step has changed."""
        to_visit = [key]
        while to_visit:
            name = to_visit.pop()
            self._visited.add(name)
            step = self._steps.get(name)
            blocks = self._blockers[name] > 0 or (step is not None and not step.is_clear)
            if blocks != (name in self._blocking):
                self._blocking ^= {name}
                for earlier in step.call.after if step else self._joins.get(name, ()):
                    self._blockers[earlier] += 1 if blocks else -1
                    to_visit.append(earlier)

    def take_unblocked(self) -> list[str]:
        """The steps that are not blocked, of those that may have changed since the last call."""
        visited, self._visited = self._visited, set()
        return sorted(name for name in visited if name in self._steps and not self._blockers[name])
