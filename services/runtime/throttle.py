"""Makes the calls of one operation take turns, so that they keep to its limit.

An attempt is let in at the limit's rate, and is then recorded as begun. That commit takes a varying
time, so the requests themselves are spaced out once more just before they leave.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...shared.host import monotonic, this_host, wait
from ..api.limits import Limit

CALLS_AT_ONCE_MAX = 1024
# The network bunches requests, so a provider would see the exact rate exceeded now and then.
_HEADROOM = 1.03
# How far the attempts that are let in may run ahead of the requests that have left.
_LEAD_S = 0.1


class Throttle:
    def __init__(self, limit: Limit) -> None:
        self._interval_s = limit.interval_s * _HEADROOM
        self._slots = _PrioritySemaphore(limit.concurrency or CALLS_AT_ONCE_MAX)
        self._entrance = _PrioritySemaphore(1)
        self._next_entry_s = self._next_request_s = self._leaped_s = 0.0
        this_host().on_leap(self._count_leap)

    @asynccontextmanager
    async def turn(self, *, is_urgent: bool) -> AsyncIterator[None]:
        """Wait until an attempt may begin. Urgent ones go first, and each kind in order."""
        async with self._slots.held(is_urgent=is_urgent):
            if self._interval_s:
                async with self._entrance.held(is_urgent=is_urgent):
                    await self._wait_until(max(self._next_entry_s, self._next_request_s - _LEAD_S))
                    entered_s = max(self._next_entry_s, self._now_s() - _LEAD_S)
                    self._next_entry_s = entered_s + self._interval_s
            yield

    async def before_request(self) -> None:
        if self._interval_s:
            leaves_s = max(self._next_request_s, self._now_s())
            self._next_request_s = leaves_s + self._interval_s
            await self._wait_until(leaves_s)

    async def _wait_until(self, moment_s: float) -> None:
        if (left_s := moment_s - self._now_s()) > 0:
            await wait(left_s)

    def _now_s(self) -> float:
        return monotonic() + self._leaped_s

    def _count_leap(self, leap_us: int) -> None:
        self._leaped_s += leap_us / 1e6


class _PrioritySemaphore:
    def __init__(self, count: int) -> None:
        self._free = count
        self._urgent: deque[asyncio.Future[None]] = deque()
        self._ordinary: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def held(self, *, is_urgent: bool) -> AsyncIterator[None]:
        granted = asyncio.get_running_loop().create_future()
        (self._urgent if is_urgent else self._ordinary).append(granted)
        self._grant()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._free += 1
                self._grant()

    def _grant(self) -> None:
        while self._free and (waiting := self._urgent or self._ordinary):
            if not (granted := waiting.popleft()).cancelled():
                self._free -= 1
                granted.set_result(None)
