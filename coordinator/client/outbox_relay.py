"""Delivers the messages in an application's outbox, from a participant's process.

Theory of operation

A row is deleted only when the coordinator has committed a verdict that accepts it, so neither a
broker that loses what it has acknowledged nor a relay that dies can lose a message. The next relay
sends it again. That is harmless: a saga knows a repeated start by its id, and a business key
knows a repeated message by its identity. Any other message is sent only if the coordinator says
that it has not arrived.

Of one saga's rows only the oldest is under way, which keeps them in order. Each saga type has a
window of its own, so one that is stalled holds up no other.
"""

import asyncio
import logging
from collections import defaultdict
from typing import NamedTuple

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError, Unavailable, describe
from ...shared.host import lowered
from ...shared.jetstream.broker import OUTAGE
from ...shared.outbox.application import ApplicationTable, InOutbox, Row
from ...shared.process import Process
from ...shared.wire.envelope import Envelope
from ..workflows.business_keys import KEY_PREFIX
from .addressing import Addressed
from .delivery import QUEUED, DeliveryTracker, Receipt
from .routes import ServedTypes
from .sending import send_exactly_once, send_to_key

POLL_S = 0.1
UNDER_WAY_MAX = 512
RETRY_S_FIRST, RETRY_S_MAX = 0.2, 5.0

log = logging.getLogger("sagalab.outbox")


class _Attempt(NamedTuple):
    row: Row
    receipt: Receipt


class OutboxRelay:
    def __init__(self, process: Process, in_outbox: InOutbox) -> None:
        self._broker = process.broker
        self._tracker = DeliveryTracker(process.broker, process.injector)
        self._served = ServedTypes(process.broker)
        self._in_outbox = in_outbox
        self._alarm = Alarm()
        # By saga type and row: the deliveries whose last receipt the table does not have yet.
        self._deliveries: dict[str, dict[int, asyncio.Task[None]]] = defaultdict(dict)
        # By row: the latest attempt, until the table has it.
        self._unrecorded: dict[int, _Attempt] = {}
        # By saga type: the recipient at which its window last became full.
        self._last_taken: dict[str, str] = {}

    @property
    def under_way(self) -> int:
        return sum(map(len, self._deliveries.values()))

    async def run(self) -> None:
        tracking = asyncio.create_task(self._tracker.run())
        try:
            while not tracking.done():
                try:
                    await self._exchange()
                except Unavailable:  # The participant reports the outage of its store.
                    await asyncio.sleep(self._broker.settings.poll_interval)
                await self._alarm.wait(POLL_S)
            self._tracker.check_not_closed()
        finally:
            self._stop_deliveries()
            tracking.cancel()

    async def _exchange(self) -> None:
        """In one transaction, record the attempts and take more rows."""
        attempts = list(self._unrecorded.values())
        ended = [one.row for one in attempts if one.receipt.verdict != QUEUED]
        in_hand = {saga_type: set(tasks) for saga_type, tasks in self._deliveries.items()}
        for row in ended:
            in_hand[row.saga_type].discard(row.number)

        def record_and_take(table: ApplicationTable) -> list[Row] | None:
            if not table.take_turn():
                return None
            _record(table, attempts)
            types = table.waiting_types()
            return [row for one in types for row in self._take(table, one, in_hand.get(one, set()))]

        if (rows := await self._in_outbox(record_and_take)) is None:  # Another process relays.
            return self._stop_deliveries()
        for attempt in attempts:
            if self._unrecorded[attempt.row.number] is attempt:
                del self._unrecorded[attempt.row.number]
        for row in ended:
            del self._deliveries[row.saga_type][row.number]
        for row in sorted(rows):
            self._deliveries[row.saga_type][row.number] = asyncio.create_task(self._deliver(row))

    def _take(self, table: ApplicationTable, saga_type: str, in_hand: set[int]) -> list[Row]:
        """If more sagas have rows than fit in the window, they take turns in the order of ids."""
        if not (room := lowered(UNDER_WAY_MAX) - len(in_hand)):
            return []
        after = self._last_taken.pop(saga_type, "")
        rows = table.next_rows(saga_type, after, in_hand, room)
        if len(rows) == room:
            self._last_taken[saga_type] = rows[-1].recipient
        return rows

    def _stop_deliveries(self) -> None:
        for tasks in self._deliveries.values():
            for task in tasks.values():
                task.cancel()
        self._deliveries.clear()
        self._unrecorded.clear()

    async def _deliver(self, row: Row) -> None:
        wait_s, obstacle = RETRY_S_FIRST, ""
        while (receipt := await self._attempt(row)).verdict == QUEUED:
            if receipt.note != obstacle:
                obstacle = receipt.note
                self._unrecorded[row.number] = _Attempt(row, receipt)
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, RETRY_S_MAX)
        if not receipt.accepted:
            what = f"message {row.number} of the outbox, for {row.saga_type} {row.recipient}"
            about = {"saga_id": row.recipient}
            log.warning("%s: %s: %s", what, receipt.verdict, receipt.note, extra=about)
        self._unrecorded[row.number] = _Attempt(row, receipt)
        self._alarm.ring()

    async def _attempt(self, row: Row) -> Receipt:
        """An error is no verdict, so it counts as "queued"."""
        broker, tracker = self._broker, self._tracker
        try:
            message = Envelope.model_validate_json(row.body)
            send = Addressed(row.saga_type, message, row.through).pending(broker.names)
            await self._served.check(row.saga_type)
            if row.is_start:
                return await tracker.deliver(send, None)
            if row.recipient.startswith(KEY_PREFIX):
                return await send_to_key(broker, tracker, send, None, may_be_repeat=True)
            return await send_exactly_once(broker, tracker, send)
        except Exception as error:
            if not isinstance(error, (SagalabError, *OUTAGE)):
                log.exception("cannot relay message %d of the outbox", row.number)
            return Receipt(row.recipient, QUEUED, note=describe(error))


def _record(table: ApplicationTable, attempts: list[_Attempt]) -> None:
    table.delete([row.number for row, receipt in attempts if receipt.accepted])
    for row, receipt in attempts:
        if not receipt.accepted:
            verdict = None if receipt.verdict == QUEUED else receipt.verdict
            table.annotate(row.number, verdict, receipt.note)
