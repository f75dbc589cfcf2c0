"""The `fill` fault: a stream's limit is lowered to what it holds, so the broker refuses more."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nats.aio.msg import Msg

from ...shared.broker import OUTAGE, RETRY_S, Broker
from ...shared.names import Channel

# The stream's description keeps its real limit, so that even a lab that was killed can restore it.
_MARK = "filled by a fault; its real max_bytes is "
_SETTLE_S = 0.05


class Filler:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._fills: Counter[Channel] = Counter()
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def filled(self, channel: Channel) -> AsyncIterator[None]:
        """A stream has room again only when the last of its fills ends."""
        self._fills[channel] += 1
        try:
            async with self._turn:
                await self._lower_limit(channel)
            yield
        finally:
            self._fills[channel] -= 1
            task = asyncio.current_task()
            if task and not task.cancelling():  # Else the lab stops, and its next start does this.
                await self._make_room(channel)

    async def _make_room(self, channel: Channel) -> None:
        while not self._fills[channel]:
            with suppress(*OUTAGE):
                async with self._turn:
                    if not self._fills[channel]:
                        await restore_limit(self._broker, channel)
                return
            await asyncio.sleep(RETRY_S)

    async def _lower_limit(self, channel: Channel) -> None:
        """A limit below what a stream holds makes the broker delete its oldest messages.

        So the stream first stops listening. What is published in that moment goes unanswered,
        and its sender tries again.
        """
        js = self._broker.js
        config = (await js.stream_info(channel.stream)).config
        if not (config.description or "").startswith(_MARK):
            config.description = f"{_MARK}{config.max_bytes}"
        listener = await self._broker.client.subscribe(channel.subject, cb=_ignore)
        try:
            info = await js.update_stream(config.evolve(subjects=[f"{channel.subject}.filling"]))
            last = None
            while last != info.state.last_seq:  # Messages that it had taken are still landing.
                last = info.state.last_seq
                await asyncio.sleep(_SETTLE_S)
                info = await js.stream_info(channel.stream)
            full = config.evolve(subjects=[channel.subject], max_bytes=max(1, info.state.bytes))
            await js.update_stream(full)
        finally:
            with suppress(*OUTAGE):
                await listener.unsubscribe()


async def restore_limit(broker: Broker, channel: Channel) -> None:
    """Undo a fill, if the stream has one.

    "Stream not found" is raised like any outage: a cluster's node can say it while it recovers.
    """
    config = (await broker.js.stream_info(channel.stream)).config
    if config.description and config.description.startswith(_MARK):
        limit = int(config.description.removeprefix(_MARK))
        real = config.evolve(subjects=[channel.subject], max_bytes=limit, description="")
        await broker.js.update_stream(real)


async def _ignore(message: Msg) -> None:
    """With nobody listening at all, the broker would tell senders that there is no stream."""
