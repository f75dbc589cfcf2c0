"""Coordinators tell each other what they do, so that leases spread over those alive."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import Literal

from nats.aio.msg import Msg
from pydantic import BaseModel

from ...shared.host import monotonic, this_host
from ...shared.jetstream.broker import OUTAGE, Broker
from ..storage.marks import Mark
from .role import CATCHING_UP, NOT_FOLLOWING

HEARTBEAT_S = 1.0
_GONE_AFTER_S = 2.5 * HEARTBEAT_S


class Duty(BaseModel):
    """What one node is doing for one partition."""

    role: Literal["holder", "standby", "follower"]
    store: str
    version: int
    checkpoint: int
    # Why it could not take over now.
    obstacle: str | None = None
    # The last entry of the journal that its store has applied, and the last that was not routine.
    entry: Mark = Mark()
    decided: Mark = Mark()
    # The id of the node that the holder means to hand over to.
    offered_to: str | None = None

    @property
    def is_ready(self) -> bool:
        return not self.obstacle

    @property
    def can_get_ready(self) -> bool:
        return self.obstacle in (None, CATCHING_UP, NOT_FOLLOWING)


class Presence(BaseModel):
    """A node's heartbeat."""

    node: str
    host: str
    pid: int
    # Coordinators on one host that have separate directories may have the same name.
    dir: str = ""
    # By partition, as "TYPE" for the first and "TYPE.NUMBER" for the others.
    duties: dict[str, Duty]

    @property
    def id(self) -> str:
        return f"{self.host}:{self.dir}:{self.node}"

    def describe(self, partition: str) -> dict[str, object]:
        about = {"node": self.node, "host": self.host, "pid": self.pid, "dir": self.dir}
        return about | dict(self.duties[partition])

    @property
    def held(self) -> list[str]:
        return sorted(name for name, duty in self.duties.items() if duty.role == "holder")


class Peers:
    def __init__(self, broker: Broker, me: Callable[[], Presence]) -> None:
        self._broker = broker
        self._describe = me
        self._dir = this_host().locate(broker.settings.dir)
        self._heard: dict[str, tuple[float, Presence]] = {}
        self.id = self._me().id

    def _me(self) -> Presence:
        return self._describe().model_copy(update={"dir": self._dir})

    def others(self) -> list[Presence]:
        since = monotonic() - _GONE_AFTER_S
        self._heard = {key: heard for key, heard in self._heard.items() if heard[0] > since}
        return [presence for _, presence in self._heard.values()]

    def serving(self, partition: str) -> list[tuple[Presence, Duty]]:
        """The other nodes that serve a partition."""
        return [(p, p.duties[partition]) for p in self.others() if partition in p.duties]

    def everyone(self) -> list[Presence]:
        return [self._me(), *self.others()]

    def is_offered(self, partition: str) -> bool:
        return any(duty.offered_to == self.id for _, duty in self.serving(partition))

    def should_follow(self, partition: str, holders_store: str | None) -> bool:
        """Whether this is the one node that follows it, so that more nodes mean less work each."""
        others = self.serving(partition)
        able = [p.id for p, duty in others if duty.store != holders_store and duty.can_get_ready]
        chosen = min(
            [self.id, *able], key=lambda id: blake2b(f"{id}/{partition}".encode()).digest()
        )
        return chosen == self.id or self.is_offered(partition)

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
        key = presence.id
        if key != self.id:
            is_new, self._heard[key] = key not in self._heard, (monotonic(), presence)
            if is_new:
                await self._announce()
