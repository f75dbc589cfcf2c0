"""Fires deadlines by appending records to the log, so that they have a place among the others."""

import asyncio
import logging
import math
import sqlite3
from collections.abc import Callable, Sequence
from typing import Protocol

from ...shared.alarm import Alarm
from ...shared.database import explain_sqlite, fetch_rows
from ...shared.host import lowered
from ...shared.outbox.table import Outgoing
from ...shared.process import Process
from ...shared.wire.envelope import Envelope, new_message_id
from ..storage import changes
from ..storage.store import SagaStore
from .clock import BrokerClock
from .pipeline import CommitRefused

REFIRE_S_FIRST = 1.0
REFIRE_S_MAX = 30.0
IDLE_S = 10.0

# A parked saga's deadlines wait for it.
_ACTIVE = "FROM deadlines WHERE saga NOT IN (SELECT saga FROM parked)"
_COLUMNS = f"SELECT saga, name, arming, traceparent, firings, message_id {_ACTIVE}"
_DUE = f"{_COLUMNS} AND firings = 0 AND due_us <= ? ORDER BY due_us LIMIT ?"
_NEXT = f"""
    SELECT (SELECT due_us {_ACTIVE} AND firings = 0 ORDER BY due_us LIMIT 1),
        EXISTS (SELECT 1 {_ACTIVE} AND firings > 0)
"""
# These were fired, and the log has been read to its end since without their records turning up.
_LOST = f"{_COLUMNS} AND firings > 0 AND due_us <= ? LIMIT ?"

log = logging.getLogger("sagalab.timers")


class DeadlineOutbox(Protocol):
    @property
    def is_full(self) -> bool: ...
    async def commit(
        self, made: Sequence[changes.Change], outgoing: Sequence[Outgoing], *, is_routine: bool
    ) -> None: ...
    def submit(self, committed: Sequence[Outgoing]) -> None: ...


class Timers:
    def __init__(
        self,
        process: Process,
        store: SagaStore,
        outbox: DeadlineOutbox,
        clock: BrokerClock,
        caught_up_at: Callable[[], float],
        is_held: Callable[[], bool],
    ) -> None:
        # Why no deadline can fire, for as long as the store fails.
        self.problem: str | None = None
        self._clock = clock
        self._settings = process.settings
        self._subject = process.broker.names.log(*store.partition).subject
        self._source = f"coordinator/{store.partition.type}"
        self._store = store
        self._outbox = outbox
        self._caught_up_at = caught_up_at
        self._is_held = is_held
        self._alarm = Alarm()
        self._wakes_us = 0
        clock.on_jump = self.recheck

    def armed(self, due_us: int) -> None:
        if due_us < self._wakes_us:
            self._alarm.ring()

    def recheck(self) -> None:
        """Deadlines have changed in some other way than by `armed`."""
        self._alarm.ring()

    async def run(self) -> None:
        while True:
            try:
                await self._fire_or_wait()
            except CommitRefused:  # The journal shows that as a stall.
                await asyncio.sleep(self._settings.poll_interval)
            except sqlite3.Error as error:
                problem = f"cannot fire deadlines in {self._store.path}: {explain_sqlite(error)}"
                if problem != self.problem:
                    log.error("%s", problem)
                self.problem = problem
                await asyncio.sleep(self._settings.poll_interval)

    async def _fire_or_wait(self) -> None:
        reader, moment = self._store.reader, self._clock.now_us()
        self._wakes_us = moment + int(1e6 * self._settings.poll_interval)
        # During a replay nothing is fired, since the log already holds the firings.
        if not (self._store.is_replaying or self._outbox.is_full or self._is_held()):
            due_us, any_fired = reader.execute(_NEXT).fetchone()
            if not any_fired:  # No firing can have been lost, so there is no need to poll.
                self._wakes_us = moment + int(1e6 * IDLE_S)
            lost = reader.execute(_LOST, (self._caught_up_us(), 1)).fetchall()
            if lost or (due_us and due_us <= moment):
                await self._fire(reader)
                self.problem = None
                return
            self._wakes_us = min(self._wakes_us, due_us or self._wakes_us)
        self.problem = None
        await self._alarm.wait((self._wakes_us - moment) / 1e6)

    def _caught_up_us(self) -> int:
        moment = self._caught_up_at()
        return self._clock.time_us(moment) if math.isfinite(moment) else 0

    async def _fire(self, db: sqlite3.Connection) -> None:
        moment, limit = self._clock.now_us(), lowered(self._settings.batch_size)
        due = fetch_rows(db, 6, _DUE, moment, limit)
        lost = fetch_rows(db, 6, _LOST, self._caught_up_us(), limit)
        unsent = (
            {row[0] for row in fetch_rows(db, 1, "SELECT message_id FROM outbox")} if lost else ()
        )
        outgoing, fired = [], []
        for saga, name, arming, traceparent, firings, message_id in due + lost:
            if message_id not in unsent:
                message_id, firings = new_message_id(), firings + 1
                message = Envelope(
                    id=message_id,
                    source=self._source,
                    type=name,
                    subject=saga,
                    arming=arming,
                    sentus=moment,
                    traceparent=traceparent,
                )
                # Its own outbox key keeps a timeout from waiting behind a stuck command.
                outgoing.append(Outgoing.of(message, self._subject, f"{saga}/deadlines"))
            wait_s = min(REFIRE_S_FIRST * 2 ** min(firings - 1, 10), REFIRE_S_MAX)
            fired.append((saga, name, arming, moment + int(1e6 * wait_s), firings, message_id))
        # If this entry were lost, the deadlines would only be fired again.
        await self._outbox.commit([changes.note_firings(fired)], outgoing, is_routine=True)
        self._outbox.submit(outgoing)
