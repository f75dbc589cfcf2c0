"""The lease, which decides which node drives a partition of a saga type.

Theory of operation

The lease is one KV value, changed by compare-and-set. Its holder rewrites it three times in each
lease period. Another node may take it after watching one revision stay for a whole period, so no
two clocks are ever compared. The holder has lost it when a renewal finds another holder, or when
no renewal succeeds within the period: `renew` then raises `LeaseLost`, and the runner (runner.py)
goes back to standing by.

The lease only saves work. A frozen holder can wake up and go on for a moment, and it is the journal
that then refuses its commits. The lease also tells the other nodes what the holder's store has come
to, so that they know it without following, and notice if the journal has lost it.
"""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress

from nats.js.errors import NotFoundError
from pydantic import BaseModel, model_validator

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, RETRY_S, Broker
from ...shared.jetstream.kv import KvValue
from ..migrations import leases
from ..processing.clock import BrokerClock
from ..processing.log_reader import stored_us
from ..storage.marks import Mark
from ..storage.metadata import Setup
from .role import Tenure

RENEWALS_PER_PERIOD = 3
_PROMISE_S_MAX = 3.0


class LeaseLost(SagalabError):
    def __init__(self) -> None:
        super().__init__("the coordinator that was asked has lost the lease; see `sagalab status`")


class LeaseRecord(BaseModel):
    """The lease's value. Releasing it clears only the holder; other nodes still need the rest."""

    holder: str | None = None
    store: str | None = None
    lease_s: float = 0
    setup: Setup = Setup()
    # The holder's last decision, as of its last renewal.
    decided: Mark = Mark()
    # Until the journal begins: the store that last drove. See migrations/first_term.py.
    unjournalled_store: str | None = None
    # The id of the node for which the last holder has released it.
    successor: str | None = None
    # For a workflow, the fingerprint of the program that last drove; see new_programs.py.
    program: str = ""

    _convert = model_validator(mode="before")(leases.converted)

    @property
    def has_setup(self) -> bool:
        """False where the lease is new or was lost, until a holder has said what its store is."""
        return self.setup.version > 0


async def read_lease(broker: Broker, saga_type: str, partition: int = 0) -> LeaseRecord:
    """Without making its bucket."""
    with suppress(NotFoundError):
        _, value = await KvValue(broker, broker.names.lease(saga_type, partition)).read()
        return LeaseRecord.model_validate_json(value or "{}")
    return LeaseRecord()


class Lease:
    def __init__(
        self, broker: Broker, saga_type: str, node: str, store_id: str, partition: int = 0
    ) -> None:
        self.record = LeaseRecord()
        self.clock = BrokerClock()
        self._value = KvValue(broker, broker.names.lease(saga_type, partition))
        self._stream = f"KV_{broker.names.lease(saga_type, partition)}"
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
        """True after a restart too: the lock on the node's name shows that the old one is dead."""
        return (self.record.holder, self.record.store) == self._me

    @property
    def has_lapsed(self) -> bool:
        return monotonic() >= self._valid_until

    def tenure(self, node_id: str) -> Tenure:
        """At the last `look`. It is vacant once released, or not renewed for a whole period."""
        record, silent_s = self.record, monotonic() - self._seen_since
        if self.is_mine:
            return Tenure.NOBODY
        if record.holder:
            silent_s -= record.lease_s
        elif record.successor not in (None, node_id):
            silent_s -= min(record.lease_s, _PROMISE_S_MAX)
        if silent_s < 0:
            return Tenure.SAME_STORE if record.store == self._me[1] else Tenure.OTHER_STORE
        return Tenure.NOBODY if silent_s < self._lease_s else Tenure.NOBODY_FOR_LONG

    async def look(self) -> LeaseRecord:
        # If this read fails, the holder cannot renew either, so its silence is timed anew.
        seen, self._seen = self._seen, None
        try:
            self._revision, value = await self._value.read()
        except NotFoundError:
            await self._value.ensure()
            self._revision, value = await self._value.read()
        self._seen = self._revision, self._broker.reconnects
        if self._seen != seen:
            self._seen_since = monotonic()
        self.record = LeaseRecord.model_validate_json(value or "{}")
        return self.record

    async def take(self) -> bool:
        """Wins only if nothing has been written since the last `look`."""
        won = await self._swap(
            holder=self._me[0], store=self._me[1], lease_s=self._lease_s, successor=None
        )
        return won and await self._set_clock()

    async def renew(self, changes: Callable[[], dict[str, object]]) -> None:
        """Raises `LeaseLost` if another has it, or if it runs out before the broker answers.

        `changes` is called at the moment of writing, so that older values never follow newer.
        """
        async with self._writing:
            while True:
                with suppress(*OUTAGE):
                    async with asyncio.timeout(max(self._valid_until - monotonic(), RETRY_S)):
                        if await self._swap(**changes()):
                            return
                        await self.look()  # A renewal that timed out may have landed.
                if not self.is_mine or monotonic() >= self._valid_until:
                    raise LeaseLost
                await asyncio.sleep(RETRY_S)

    async def keep(self, changes: Callable[[], dict[str, object]], clock_every: float = 1) -> None:
        """Renew it, and set the clock at each renewal, or at one in `clock_every`."""
        for renewal in itertools.count(1):
            await asyncio.sleep(self._lease_s / RENEWALS_PER_PERIOD)
            await self.renew(changes)
            if renewal % round(clock_every):
                continue
            with suppress(*OUTAGE):  # The clock runs on by itself until the next renewal.
                async with asyncio.timeout(self._lease_s / RENEWALS_PER_PERIOD):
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
        record, sent_at = self.record.model_copy(update=changes), monotonic()
        revision = await self._value.swap(self._revision, record.model_dump_json().encode())
        if revision is not None:
            self.record, self._revision = record, revision
            self._valid_until = sent_at + self._lease_s
            self._written_between = sent_at, monotonic()
        return revision is not None
