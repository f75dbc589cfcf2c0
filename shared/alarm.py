"""How a loop sleeps until it has work, or until its next periodic check."""

import asyncio


class Alarm:
    """An event that one task at a time awaits with a timeout, and that each wait clears."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.ring = self._event.set

    async def wait(self, limit_s: float) -> None:
        if not self._event.is_set():
            timer = asyncio.get_running_loop().call_later(limit_s, self.ring)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self._event.clear()
