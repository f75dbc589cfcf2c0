"""The `fill` fault: a stream's limit is lowered to what it holds, so the broker refuses more."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nats.aio.msg import Msg
from nats.js import api

from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, PATIENCE_S, RETRY_S, Broker
from ...shared.wire.subjects import Channel

# The real limit is saved in the stream's description, so that it can be restored even after the lab
# was killed.
_PREFIX = "filled by a fault; its real max_bytes is "
_SETTLE_S = 0.1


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
                await _lower_limit(self._broker, channel)
            yield
        finally:
            self._fills[channel] -= 1
            task = asyncio.current_task()
            # If the task is being cancelled the lab is stopping, and its next start restores the
            # limit.
            if task and not task.cancelling():
                await self._make_room(channel)

    async def _make_room(self, channel: Channel) -> None:
        while not self._fills[channel]:
            with suppress(*OUTAGE):
                async with self._turn:
                    if not self._fills[channel]:
                        await restore_limit(self._broker, channel)
                return
            await asyncio.sleep(RETRY_S)


async def _lower_limit(broker: Broker, channel: Channel) -> None:
    config = (await broker.js.stream_info(channel.stream)).config
    if not (config.description or "").startswith(_PREFIX):
        config.description = f"{_PREFIX}{config.max_bytes}"
    await _change_limit(broker, channel, config, None)


async def restore_limit(broker: Broker, channel: Channel) -> None:
    """Undo a fill, if the stream has one.

    "Stream not found" is raised like any outage: a cluster's node can say it while it recovers.
    """
    config = (await broker.js.stream_info(channel.stream)).config
    if config.description and config.description.startswith(_PREFIX):
        limit = int(config.description.removeprefix(_PREFIX))
        await _change_limit(broker, channel, config, limit)


async def _change_limit(
    broker: Broker, channel: Channel, marked: api.StreamConfig, limit: int | None
) -> None:
    """Set the limit to `limit`, which ends the fill. With None, set it to the stream's current
    size.

    The stream accepts no messages during the change, so senders get no answer and retry. There are
    two reasons. A limit below the stream's size would delete its oldest messages. And on 2.9 and
    2.10 each replica applies a new limit at a different time, so one could store a message that
    another refuses.
    """
    js, unsubscribed = broker.js, marked.evolve(subjects=[f"{channel.subject}.filling"])
    listener = await broker.client.subscribe(channel.subject, cb=_ignore)
    try:
        await js.update_stream(unsubscribed)
        held = await _stable_size(broker, channel)
        changed = unsubscribed.evolve(max_bytes=max(1, held) if limit is None else limit)
        await js.update_stream(changed)
        await asyncio.sleep(_SETTLE_S)
        description = marked.description if limit is None else ""
        await js.update_stream(changed.evolve(subjects=[channel.subject], description=description))
    finally:
        with suppress(*OUTAGE):
            await listener.unsubscribe()


async def _stable_size(broker: Broker, channel: Channel) -> int:
    """The stream's size, once it has stopped growing and the reachable replicas have caught up."""
    last, give_up_at = None, monotonic() + PATIENCE_S
    while True:
        await asyncio.sleep(_SETTLE_S)
        info = await broker.js.stream_info(channel.stream)
        replicas = (info.cluster.replicas if info.cluster else None) or ()
        is_level = all(replica.current and not replica.lag for replica in replicas)
        if last == info.state.last_seq and (is_level or monotonic() > give_up_at):
            return info.state.bytes
        last = info.state.last_seq


async def _ignore(message: Msg) -> None:
    """With nobody listening at all, the broker would tell senders that there is no stream."""
