"""Coordinators tell each other what they do, so that saga types spread over those alive."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from nats.aio.msg import Msg
from pydantic import BaseModel

from ...shared.jetstream.broker import OUTAGE, Broker
from ..storage.lost_records import LostRecords

HEARTBEAT_S = 1.0
_GONE_AFTER_S = 2.5 * HEARTBEAT_S


class Duty(BaseModel):
    """What one node is doing for one saga type."""

    role: Literal["holder", "standby", "follower"]
    store: str
    version: int
    checkpoint: int
    # Why it could not take over now.
    obstacle: str | None = None
    # Why a follower cannot go on. It may still take a vacant lease, so that it can be mended.
    stall: str | None = None
    lost_records: LostRecords | None = None

    @property
    def is_ready(self) -> bool:
        return not (self.obstacle or self.stall)


class Presence(BaseModel):
    """A node's heartbeat."""

    node: str
    host: str
    pid: int
    # Coordinators on one host that have separate directories may have the same name.
    dir: str = ""
    duties: dict[str, Duty]

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.host, self.dir, self.node

    @property
    def held(self) -> list[str]:
        return sorted(name for name, duty in self.duties.items() if duty.role == "holder")


class Peers:
    def __init__(self, broker: Broker, me: Callable[[], Presence]) -> None:
        self._broker = broker
        self._describe = me
        self._dir = str(broker.settings.dir.resolve())
        self._heard: dict[tuple[str, str, str], tuple[float, Presence]] = {}

    def _me(self) -> Presence:
        return self._describe().model_copy(update={"dir": self._dir})

    def others(self) -> list[Presence]:
        since = time.monotonic() - _GONE_AFTER_S
        self._heard = {key: heard for key, heard in self._heard.items() if heard[0] > since}
        return [presence for _, presence in self._heard.values()]

    def serving(self, saga_type: str) -> list[tuple[Presence, Duty]]:
        """The other nodes that serve a saga type."""
        return [(p, p.duties[saga_type]) for p in self.others() if saga_type in p.duties]

    def everyone(self) -> list[Presence]:
        return [self._me(), *self.others()]

    def should_hand_over(self, saga_type: str) -> bool:
        """Whether a node with at least two saga types fewer is ready for this one."""
        held = self._me().held
        wanted = [
            name
            for name in held
            for peer in self.others()
            if name in peer.duties
            and peer.duties[name].is_ready
            and len(peer.held) + 2 <= len(held)
        ]
        return wanted[-1:] == [saga_type]

    async def run(self) -> None:
        await self._broker.client.subscribe(self._broker.names.presence, cb=self._hear)
        while True:
            await self._announce()
            await asyncio.sleep(HEARTBEAT_S)

    async def _announce(self) -> None:
        if self._broker.client.is_connected:
            with suppress(*OUTAGE):
                body = self._me().model_dump_json().encode()
                await self._broker.client.publish(self._broker.names.presence, body)

    async def _hear(self, message: Msg) -> None:
        presence = Presence.model_validate_json(message.data)
        key = presence.identity
        if key != self._me().identity:
            is_new, self._heard[key] = key not in self._heard, (time.monotonic(), presence)
            if is_new:
                await self._announce()
