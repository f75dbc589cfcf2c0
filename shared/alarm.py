"""How a loop sleeps until it has work, or until its next periodic check."""

import asyncio

# A timer that is earlier than this would wake an idle process for nothing.
_TIMER_EARLY_S_MAX = 0.5


class Alarm:
    """An event that one task at a time awaits with a timeout, and that each wait clears.

    Most waits end early, and setting a timer costs as much as the rest of a wait. So a timer that
    is only a little too early is left running, and is set again if it goes off.
    """

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.ring = self._event.set
        self._timer: asyncio.TimerHandle | None = None
        # By the loop's clock: when the present wait times out.
        self._limit: float | None = None

    async def wait(self, limit_s: float) -> None:
        if not self._event.is_set():
            self._limit = limit = asyncio.get_running_loop().time() + limit_s
            if self._timer is None or not 0 <= limit - self._timer.when() < _TIMER_EARLY_S_MAX:
                self._set_timer(limit)
            try:
                await self._event.wait()
            except asyncio.CancelledError:
                self._set_timer(None)
                raise
            finally:
                self._limit = None
        self._event.clear()

    def _set_timer(self, when: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = None if when is None else loop.call_at(when, self._on_timer, when)

    def _on_timer(self, when: float) -> None:
        self._timer = None
        if self._limit is not None and self._limit <= when:
            self.ring()
        else:
            self._set_timer(self._limit)
