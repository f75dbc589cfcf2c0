"""Virtual time: a queue of what will happen, and a clock that jumps to each entry in turn.

There are two clocks. Sleeps, timeouts and leases count on the monotonic one, which passes through
every moment at which something is scheduled. The calendar gives dates and the broker's timestamps.
It runs along with the monotonic clock, and can also leap ahead of it (see waiting.py).
"""

import math
from collections.abc import Callable
from datetime import datetime
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Any, NoReturn

from .errors import SimulationError

# A real monotonic clock is far from zero, and code relies on that when it takes 0 for "long ago".
START_US = 100_000 * 1_000_000


class Scheduler:
    def __init__(self, seed: int, begins: datetime) -> None:
        self.now_us = START_US
        # When something last happened that was more than the polling of idle processes.
        self.progressed_us = START_US
        # The first reason why the simulation cannot go on.
        self.failure: BaseException | None = None
        # Each is told the microseconds of every leap, and has a date that no leap may pass, or 0.
        self.leap_watchers: dict[Callable[[int], object], float] = {}
        self._seed = seed
        self._calendar_offset_us = round(begins.timestamp() * 1e6) - START_US
        self._queue: list[tuple[int, int, Callable[[Any], object], object]] = []
        self._order = count()

    @property
    def calendar_us(self) -> int:
        return self.now_us + self._calendar_offset_us

    def dice(self, purpose: str) -> Random:
        """Each purpose has its own, so that one more draw for it changes no other's numbers."""
        return Random(f"{self._seed}/{purpose}")

    def at(self, when_us: int, action: Callable[[Any], object], argument: object = None) -> None:
        """Actions for the same moment happen in the order in which they were scheduled."""
        heappush(self._queue, (when_us, next(self._order), action, argument))

    def step(self, until_us: float) -> bool:
        """Carry out the next action. False if there is none by that time."""
        if not self._queue or self._queue[0][0] > until_us:
            return False
        when_us, _, action, argument = heappop(self._queue)
        if when_us > self.now_us:
            self.now_us = when_us
        action(argument)
        return True

    def leap(self, seconds: float) -> None:
        """Move the calendar ahead, with no time passing for any sleep or timeout."""
        length_us = math.ceil(seconds * 1e6)
        self._calendar_offset_us += length_us
        self.note_progress()
        for notice in self.leap_watchers:
            notice(length_us)

    @property
    def next_stop_s(self) -> float:
        """A stop that has passed belongs to a frozen process."""
        ahead = (stop_us for stop_us in self.leap_watchers.values() if stop_us > self.calendar_us)
        return min(ahead, default=math.inf) / 1e6

    def note_progress(self) -> None:
        self.progressed_us = self.now_us

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def refuse(self, problem: str) -> NoReturn:
        """End the simulation, even if the code that is refused catches the error and retries."""
        error = SimulationError(problem)
        self.fail(error)
        raise error
