"""Waits for a saga type's lease and, with a store of its own, follows the log meanwhile."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from functools import partial

from ..shared.broker import OUTAGE, broker_says
from ..shared.errors import SagalabError
from ..shared.process import Process
from ..shared.pull import RENEW_S, Alarm
from ..shared.spans import now_us
from .dispatcher import Dispatcher
from .generations import Snapshots
from .inbound import Inbound
from .lease import Lease, Tenure
from .saga import Saga
from .schema import Checkpoint, change_details
from .store import ClaimLost, Store

LOOKS_A_LEASE = 8

log = logging.getLogger("sagalab.standby")


class Standby:
    def __init__(
        self, process: Process, saga: type[Saga], store: Store, lease: Lease, dispatcher: Dispatcher
    ) -> None:
        self.is_following = False
        # Why this node could not take over now, if it could not.
        self.obstacle: str | None = "starting"
        self._settings = process.settings
        self._definition = saga.definition
        self._store = store
        self._lease = lease
        self._alarm = Alarm()
        self._inbound = Inbound(process, saga, store, dispatcher, self._alarm.ring)
        self._snapshots = Snapshots(process.broker, saga.definition.type, store)

    @property
    def stall(self) -> str | None:
        return self._inbound.stall.error if self._inbound.stall else None

    async def win(self, may_take: Callable[[], bool]) -> None:
        """Returns with the lease taken, and the store fit to drive from."""
        look_s = min(self._settings.poll_interval, self._settings.lease / LOOKS_A_LEASE, RENEW_S)
        try:
            while True:
                next_look_at = time.monotonic() + look_s
                try:
                    tenure = await self._lease.look()
                    vacant = self._lease.is_vacant(has_followed=self._store.details.has_followed)
                    self.obstacle = await self._prepare(tenure, next_look_at)
                    if vacant and not self.obstacle and may_take() and await self._lease.take():
                        return
                except ClaimLost:  # Another follower shares this store.
                    await self._inbound.restart()
                except OUTAGE as error:
                    self.obstacle = broker_says(error)
                except (sqlite3.Error, OSError, SagalabError) as error:
                    self.obstacle = f"cannot bring {self._store.path} up to date: {error}"
                await asyncio.sleep(next_look_at - time.monotonic())
        finally:
            await self._inbound.reader.close()

    async def _prepare(self, tenure: Tenure, until: float) -> str | None:
        """Bring the store as near to the holder's as may be. Returns the obstacle that is left."""
        theirs, ours = tenure.generation, self._store.details.generation
        version = self._definition.version
        if theirs.version > version:
            return f"version {theirs.version} drives, and this code is version {version}"
        self.is_following = tenure.store not in (None, self._store.id)
        if not self.is_following and ours.number >= theirs.number:
            return None
        if self.is_following and theirs.takes_live:
            return "it takes live events, so only a node on the holder's store can drive"

        if (ours.number, ours.id) != (theirs.number, theirs.id):
            log.info("%s: loading generation %d", self._definition.type, theirs.number)
            await self._snapshots.load(theirs)
            await self._inbound.restart()
        elif ours != theirs or not self._store.details.has_followed:
            await self._store.write(partial(change_details, generation=theirs, has_followed=True))
        await self._store.expire_spans()
        is_level = self._store.checkpoint.position >= tenure.mark.position
        # A holder that has not let go may be past its mark, and those records are its code's too.
        is_other_code = theirs.version not in (0, version) and self.is_following
        if is_other_code and (tenure.holder or not is_level):
            return f"waiting for a snapshot from version {theirs.version}"
        return None if is_level else await self._follow(tenure.mark, until)

    async def _follow(self, mark: Checkpoint, until: float) -> str | None:
        reader, began_us = self._inbound.reader, now_us()
        while reader.checkpoint.position < mark.position and time.monotonic() < until:
            if await self._inbound.step(mark):
                continue
            if (stall := self._inbound.stall) and stall.kind == "store":
                return stall.error
            if stall or reader.caught_up_us > began_us or reader.is_past(mark):
                return None  # As far as it can get. As the holder it shows why, and can be mended.
            await self._alarm.wait(until - time.monotonic())
        return "catching up" if reader.checkpoint.position < mark.position else None
