"""Waits until a new cluster of brokers can hold replicated streams."""

import asyncio
from contextlib import suppress

from ...shared import Settings
from ...shared.jetstream.broker import OUTAGE, RETRY_S, connect
from ...shared.jetstream.kv import KvValue
from .brokers import BrokerSet
from .supervisor import Supervisor

FORMING_S_MAX = 8.0


async def wait_for_cluster(brokers: BrokerSet, supervisor: Supervisor, settings: Settings) -> None:
    """A new cluster refuses replicated streams until its leader has heard from every node.

    About one new cluster in ten of nats-server 2.10 refuses them for good, with "no suitable
    peers for placement". Restarting its brokers cures that.
    """
    patience_s = FORMING_S_MAX
    while True:
        with suppress(TimeoutError):
            return await asyncio.wait_for(_create_registry(settings), patience_s)
        await supervisor.stop(brokers.names)
        for name in brokers.names:
            await supervisor.start(supervisor.children[name])
        await brokers.wait_listening()
        patience_s *= 2  # The cluster may only be slow.


async def _create_registry(settings: Settings) -> None:
    async with connect(settings) as broker:
        while True:
            with suppress(*OUTAGE):
                return await KvValue(broker, broker.names.registry).ensure()
            await asyncio.sleep(RETRY_S)
