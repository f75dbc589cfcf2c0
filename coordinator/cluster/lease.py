"""Who drives a saga type. It uses no wall clock or key expiry, and safety does not rest on it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from nats.js.errors import NotFoundError
from pydantic import BaseModel

from ...shared.errors import SagalabError
from ...shared.jetstream.broker import OUTAGE, RETRY_S, Broker
from ...shared.jetstream.kv import KvValue
from ..core.records import Checkpoint
from ..processing.clock import BrokerClock
from ..processing.log_reader import stored_us
from ..storage.due_times import Backlog
from ..storage.schema import Generation

RENEWALS_A_LEASE = 3


class LeaseLost(SagalabError):
    def __init__(self) -> None:
        super().__init__("the coordinator that was asked has lost the lease; see `sagalab status`")


class LeaseRecord(BaseModel):
    """The lease's value. A release clears only the holder; followers still need the rest."""

    holder: str | None = None
    store: str | None = None
    lease_s: float = 0
    # Every command up to here is acknowledged, so a follower may go this far and send nothing.
    mark: Checkpoint = Checkpoint()
    generation: Generation = Generation()
    backlogs: list[Backlog] = []

    @property
    def names_generation(self) -> bool:
        """False where the lease is new or was lost, until a holder has said what its store is."""
        return self.generation.version > 0


class Lease:
    def __init__(self, broker: Broker, saga_type: str, node: str, store_id: str) -> None:
        self.record = LeaseRecord()
        self.clock = BrokerClock()
        self._cell = KvValue(broker, broker.names.lease(saga_type))
        self._stream = f"KV_{broker.names.lease(saga_type)}"
        self._written_between = (0.0, 0.0)
        self._lease_s = broker.settings.lease
        self._me = (node, store_id)
        self._revision = -1
        self._broker = broker
        self._seen: tuple[int, int] | None = None
        self._seen_since = 0.0
        self._valid_until = 0.0
        self._writing = asyncio.Lock()

    @property
    def is_mine(self) -> bool:
        """Also after a restart: a lock on the node's name shows that its predecessor is dead."""
        return (self.record.holder, self.record.store) == self._me

    def is_vacant(self, *, has_followed: bool) -> bool:
        """As of the last `look`: released, or unrenewed for as long as its holder asked."""
        silent_s = time.monotonic() - self._seen_since
        if self.record.store is None:
            # The broker may have lost it, and the log too. Then only the last holder has it all.
            return not has_followed or silent_s >= self._lease_s
        return self.record.holder is None or self.is_mine or silent_s >= self.record.lease_s

    async def look(self) -> LeaseRecord:
        seen, self._seen = self._seen, None  # If this fails, the holder could not renew either.
        try:
            self._revision, value = await self._cell.read()
        except NotFoundError:
            await self._cell.ensure()
            self._revision, value = await self._cell.read()
        self._seen = self._revision, self._broker.reconnects
        if self._seen != seen:
            self._seen_since = time.monotonic()
        self.record = LeaseRecord.model_validate_json(value or "{}")
        return self.record

    async def take(self) -> bool:
        """Wins only if nothing has been written since the last `look`."""
        won = await self._swap(holder=self._me[0], store=self._me[1], lease_s=self._lease_s)
        return won and await self._set_clock()

    async def renew(self, changes: Callable[[], dict[str, object]]) -> None:
        """Raises `LeaseLost` if another has it, or if it runs out before the broker answers.

        `changes` is asked at the moment of writing, so that an older mark never follows a newer.
        """
        async with self._writing:
            while True:
                with suppress(*OUTAGE):
                    async with asyncio.timeout(max(self._valid_until - time.monotonic(), RETRY_S)):
                        if await self._swap(**changes()):
                            return
                        await self.look()  # A renewal that timed out may have landed.
                if not self.is_mine or time.monotonic() >= self._valid_until:
                    raise LeaseLost
                await asyncio.sleep(RETRY_S)

    async def keep(self, changes: Callable[[], dict[str, object]]) -> None:
        while True:
            await asyncio.sleep(self._lease_s / RENEWALS_A_LEASE)
            await self.renew(changes)
            with suppress(*OUTAGE):  # The clock runs on by itself until the next renewal.
                async with asyncio.timeout(self._lease_s / RENEWALS_A_LEASE):
                    await self._set_clock()

    async def release(self, **changes: object) -> None:
        with suppress(*OUTAGE):
            await self.look()  # A cancelled renewal may have landed.
            if self.is_mine:
                await self._swap(**{"holder": None, **changes})

    async def _set_clock(self) -> bool:
        """From the broker's timestamp on our latest write. False if another has come since."""
        between = self._written_between
        stamp_us = await stored_us(self._broker, self._stream, self._revision)
        if stamp_us:
            self.clock.observe(stamp_us, *between)
        return stamp_us is not None

    async def _swap(self, **changes: object) -> bool:
        record, sent_at = self.record.model_copy(update=changes), time.monotonic()
        revision = await self._cell.swap(self._revision, record.model_dump_json().encode())
        if revision is not None:
            self.record, self._revision = record, revision
            self._valid_until = sent_at + self._lease_s
            self._written_between = sent_at, time.monotonic()
        return revision is not None
