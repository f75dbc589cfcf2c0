"""The plan of one saga: its steps, and which of them waits for which."""

from collections.abc import Iterable, Iterator

from ..core.definition import Step


class Plan:
    """A graph of steps, in the order in which they were added. Adding one takes constant time."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.steps: dict[str, Step] = {}
        self.point_of_no_return: str | None = None
        self._waiting_for: dict[str, list[str]] = {}
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        self.steps[step.name] = step
        if step.point_of_no_return:
            self.point_of_no_return = step.name
        for earlier in step.after:
            self._waiting_for.setdefault(earlier, []).append(step.name)

    def add_join(self, name: str, after: Iterable[str]) -> None:
        """A name that stands for several steps in another step's `after`. It is no step itself."""
        for earlier in after:
            self._waiting_for.setdefault(earlier, []).append(name)

    def is_awaited(self, name: str) -> bool:
        """Whether any step comes after this one."""
        return name in self._waiting_for

    def later(self, name: str) -> Iterator[str]:
        """Every step that waits for this one, directly or not.

        The graph is walked on demand, so a caller that stops early does not pay for a long plan.
        """
        seen: set[str] = set()
        to_visit = [name]
        while to_visit:
            for waiting in self._waiting_for.get(to_visit.pop(), ()):
                if waiting not in seen:
                    seen.add(waiting)
                    to_visit.append(waiting)
                    yield waiting
