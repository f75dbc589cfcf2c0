"""Keeps the inspector's view of a lab current through restarts and the broker's outages."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

from ...shared import SagalabError, Settings
from ...shared.jetstream.broker import OUTAGE, REQUEST_TIMEOUT_S
from ..reading.clock import keep_time_of
from ..reading.view import LabView, open_view

T = TypeVar("T")

_PING_S = 1


class Connection:
    """It does its checks when a page is asked for, so that an idle inspector does nothing."""

    def __init__(self, view: LabView) -> None:
        self.view = view
        self._opened = AsyncExitStack()
        self._reopening: asyncio.Task[None] | None = None

    async def current(self) -> LabView:
        """The view, opened anew if the lab has stopped or started since."""
        if not self._reopening and self._is_outdated():
            self._reopening = asyncio.create_task(self._reopen())
        if self._reopening:
            # Connecting to a frozen broker takes seconds, which no page should wait for.
            await asyncio.wait([self._reopening], timeout=_PING_S)
        keep_time_of(self.view.manifest)
        return self.view

    async def read(self, page: Callable[[LabView], Awaitable[T]]) -> T:
        """Build a page. If the broker does not answer, before or meanwhile, build it without."""
        view = await self.current()
        if await broker_answers(view):
            reading = asyncio.ensure_future(page(view))
            try:
                while True:
                    await asyncio.wait([reading], timeout=_PING_S)
                    if reading.done():
                        return reading.result()
                    if not await broker_answers(view):
                        break
            finally:
                reading.cancel()
        return await page(view.without_broker())

    async def aclose(self) -> None:
        if self._reopening:
            self._reopening.cancel()
            await asyncio.wait([self._reopening])
        await self._opened.aclose()

    def _is_outdated(self) -> bool:
        view, directory = self.view, self.view.directory
        if not (view.manifest and (manifest := directory.manifest())):
            return False
        is_up = directory.is_up
        if manifest.pid != view.manifest.pid:
            return manifest.ready or not is_up
        return is_up != view.is_connected

    async def _reopen(self) -> None:
        old, opened = self.view, AsyncExitStack()
        try:
            with suppress(SagalabError):  # The next page tries again.
                given = Settings(dir=old.directory.path)
                self.view = await opened.enter_async_context(open_view(given))
                opened, self._opened = self._opened, opened
                if old.is_connected:
                    # Left open, it would keep calling a port that is no longer the lab's.
                    with suppress(*OUTAGE, OSError):
                        await asyncio.wait_for(old.client.broker.client.close(), REQUEST_TIMEOUT_S)
                await opened.aclose()
        finally:
            self._reopening = None


async def broker_answers(view: LabView, tries: int = 2) -> bool:
    """A frozen broker keeps its connections open, so only a ping shows whether it is there.

    One ping can time out merely because this process was busy.
    """
    for _ in range(tries):
        if not (view.is_connected and view.client.broker.client.is_connected):
            break
        with suppress(*OUTAGE, OSError):
            await view.client.broker.client.flush(_PING_S)
            return True
    return False
