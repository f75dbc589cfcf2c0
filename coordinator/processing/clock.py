"""The broker's time, as a coordinator knows it without reading its own wall clock."""

import math
from collections.abc import Callable

from ...shared.host import monotonic, this_host


class BrokerClock:
    """Counts on from the broker's latest timestamp with the monotonic clock.

    Deadlines are armed and fired by this clock, so they do not move when a node's wall clock
    jumps, or when a node with a different wall clock takes over.
    """

    def __init__(self) -> None:
        self.on_jump: Callable[[], object] = lambda: None
        self._offset_us: int | None = None
        self._leapt_at = -math.inf
        this_host().on_leap(self._leap)

    def observe(self, stamp_us: int, sent_at: float, answered_at: float) -> None:
        """The broker stamped a message between these two moments of the monotonic clock.

        An offset that fits is kept, so a slow answer or a paused process does not spoil it.
        """
        if sent_at <= self._leapt_at and self._offset_us is not None:
            return
        low, high = stamp_us - int(1e6 * answered_at), stamp_us - int(1e6 * sent_at)
        known = (low + high) // 2 if self._offset_us is None else self._offset_us
        self._offset_us = min(max(known, low), high)
        if self._offset_us > known:
            self.on_jump()

    def _leap(self, length_us: int) -> None:
        """A simulation would otherwise have to live until the lease's next renewal at each leap."""
        if self._offset_us is not None:
            self._offset_us += length_us
            self._leapt_at = monotonic()
            self.on_jump()

    def time_us(self, moment: float) -> int:
        """The broker's time at a moment of the monotonic clock."""
        assert self._offset_us is not None, "taking the lease sets the clock"
        return int(1e6 * moment) + self._offset_us

    def now_us(self) -> int:
        return self.time_us(monotonic())
