"""Notifications can be lost, so a client also polls. This decides when, and splits the requests."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError, Unavailable
from ...shared.host import monotonic
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.rpc import Repartitioning, ask
from ...shared.partitions import partition_of
from ..admin import reports
from ..processing.notifications import BODY_BYTES_MAX
from ..storage import queries
from ..storage.queries.answers import Receipts, Sendings

ASK_S = 0.5
BUSY_ASK_S = 3.0
ANSWER_S_MAX = 2.0
_CATCH_UP_S = 0.1
# The most that JSON puts around an id.
_PUNCTUATION = 6

# By saga id: the ids of the messages to that saga whose receipts are wanted.
Wanted = Mapping[str, Sequence[str]]


class PollTimer:
    """Decides when to poll the coordinator."""

    def __init__(self, is_waiting: Callable[[], bool]) -> None:
        self._is_waiting = is_waiting
        self._began_waiting = asyncio.Event()
        self._alarm = Alarm()
        self._is_urgent = False
        self._heard_at = 0.0
        self._asked_at = monotonic()

    def expect_notification(self, *, urgently: bool = False) -> None:
        self._began_waiting.set()
        if urgently:
            self._is_urgent = True
            self._alarm.ring()

    def note_notification(self) -> None:
        self._heard_at = monotonic()

    async def next_round(self) -> bool:
        """Wait until it is time to poll. Returns whether a caller asked to poll at once."""
        while True:
            while not self._is_waiting():
                await self._began_waiting.wait()
                self._began_waiting.clear()
            began = monotonic()
            await self._alarm.wait(ASK_S)
            is_urgent, self._is_urgent = self._is_urgent, False
            # While notifications keep coming, the coordinator is only busy, and polls would slow
            # it.
            is_busy = self._heard_at > began and began < self._asked_at + BUSY_ASK_S
            if is_urgent or not is_busy:
                self._asked_at = monotonic()
                return is_urgent


def in_parts(wanted: Wanted) -> Iterator[Wanted]:
    """Split `wanted` into parts that each fit in one request."""
    part: dict[str, Sequence[str]] = {}
    size = 0
    for saga_id, message_ids in wanted.items():
        more = sum(len(one) + _PUNCTUATION for one in (saga_id, saga_id, *message_ids))
        if part and size + more > BODY_BYTES_MAX:
            yield part
            part, size = {}, 0
        part[saga_id] = message_ids
        size += more
    if part:
        yield part


async def ask_for_receipts(broker: Broker, saga_type: str, wanted: Wanted) -> Receipts:
    question = queries.receipts(sagas=list(wanted), messages=wanted)
    return await ask(broker, broker.names.ask_saga(saga_type), question, timeout_s=ANSWER_S_MAX)


async def ask_for_sendings(
    broker: Broker, saga_type: str, saga_id: str, message_ids: Sequence[str], identity: str = ""
) -> Sendings:
    """The sendings that are known to have arrived. One that is not listed may have arrived too."""
    try:
        return await sendings_of(broker, saga_type, saga_id, message_ids, identity)
    except SagalabError:  # No coordinator has the lease.
        return Sendings()


async def sendings_of(
    broker: Broker, saga_type: str, saga_id: str, message_ids: Sequence[str], identity: str
) -> Sendings:
    question = queries.sendings(id=saga_id, messages=message_ids, identity=identity)
    return await ask(broker, broker.names.ask_saga(saga_type), question, timeout_s=ANSWER_S_MAX)


async def wait_until_handled(broker: Broker, saga_type: str, saga_id: str) -> None:
    """Returns once the coordinator has handled all that the saga's log holds now.

    Raises `Unavailable` if it is not working on that.
    """
    subject, log_end = broker.names.ask_saga(saga_type), None
    while True:
        status = await ask(broker, subject, reports.status(), timeout_s=ANSWER_S_MAX)
        if status["repartitioning"]:
            raise Repartitioning
        if "partitions" in status:
            status = status["partitions"][partition_of(saga_id, status["counts"][-1])]
        if status["stall"]:
            raise Unavailable(f"{saga_type} is stalled: {status['stall']['error']}")
        log_end = status["last"] if log_end is None else min(log_end, status["last"])
        if status["driving"] and status["checkpoint"] >= log_end:
            return
        await asyncio.sleep(_CATCH_UP_S)
