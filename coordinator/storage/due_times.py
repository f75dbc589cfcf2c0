"""When a deadline is due. The holder works that out once, and it is then a recorded fact."""

from collections.abc import Mapping

from ...shared.values import DURATION_S_MAX
from ..core.definition import SCHEDULE_DUE, Definition
from ..core.scheduled_runs import SCHEDULE_PREFIX


class DueTimes:
    def __init__(self, definition: Definition, overrides: Mapping[str, float]) -> None:
        self._definition = definition
        self._overrides = overrides

    def due_us(self, saga: str, deadline: str, times: float, from_us: int) -> int | None:
        """None for a deadline that has no duration."""
        if deadline == SCHEDULE_DUE and saga.startswith(SCHEDULE_PREFIX):
            return int(1e6 * times)
        wait_s = self._definition.wait_s(saga, deadline, times, self._overrides)
        return None if wait_s is None else from_us + int(1e6 * min(wait_s, DURATION_S_MAX))
