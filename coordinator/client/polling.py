"""Notifications can be lost, so a client also polls. This decides when, and splits the requests."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.rpc import ask
from ..processing.notifications import BODY_BYTES_MAX

ASK_S = 0.5
BUSY_ASK_S = 3.0
ANSWER_S_MAX = 2.0
# The quotes and the comma around an id in JSON.
_PUNCTUATION = 3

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
        self._asked_at = time.monotonic()

    def expect_notification(self, *, urgently: bool = False) -> None:
        self._began_waiting.set()
        if urgently:
            self._is_urgent = True
            self._alarm.ring()

    def note_notification(self) -> None:
        self._heard_at = time.monotonic()

    async def next_round(self) -> bool:
        """Wait until it is time to poll. Returns whether a caller asked to poll at once."""
        while True:
            while not self._is_waiting():
                await self._began_waiting.wait()
                self._began_waiting.clear()
            began = time.monotonic()
            await self._alarm.wait(ASK_S)
            is_urgent, self._is_urgent = self._is_urgent, False
            # While notifications keep coming, the coordinator is only busy, and polls would slow
            # it.
            is_busy = self._heard_at > began and began < self._asked_at + BUSY_ASK_S
            if is_urgent or not is_busy:
                self._asked_at = time.monotonic()
                return is_urgent


class PollResult(NamedTuple):
    """What the coordinator's store held when it was at `checkpoint`."""

    checkpoint: int
    # By saga id: its `status`, and whether it has `ended`.
    sagas: dict[str, dict[str, Any]]
    # By saga id and message id: the verdict and its note.
    verdicts: dict[tuple[str, str], tuple[str, str]]
    # By message id, for those that wait with a parked saga: the error that it is parked on.
    parked: dict[str, str]
    # By saga id: the error that its partition is stalled on.
    stalled: dict[str, str]


def in_parts(wanted: Wanted) -> Iterator[Wanted]:
    """Split `wanted` into parts that each fit in one request."""
    part: dict[str, Sequence[str]] = {}
    size = 0
    for saga_id, message_ids in wanted.items():
        more = sum(len(one) + _PUNCTUATION for one in (saga_id, *message_ids))
        if part and size + more > BODY_BYTES_MAX:
            yield part
            part, size = {}, 0
        part[saga_id] = message_ids
        size += more
    if part:
        yield part


async def ask_for_receipts(broker: Broker, saga_type: str, wanted: Wanted) -> PollResult:
    found = await ask(
        broker,
        broker.names.ask_saga(saga_type),
        "receipts",
        timeout_s=ANSWER_S_MAX,
        sagas=list(wanted),
        messages=[message_id for message_ids in wanted.values() for message_id in message_ids],
    )
    verdicts = {(found["saga_of"][id], id): tuple(its) for id, its in found["messages"].items()}
    waiting = found["parked"], found.get("stalled", {})
    return PollResult(found["checkpoint"], found["sagas"], verdicts, *waiting)


class Sending(NamedTuple):
    """One sending of a message that has reached its saga."""

    id: str
    # "queued" while it waits with a parked saga.
    verdict: str
    note: str
    # The fingerprint of the message's type and data.
    content: str


class Sendings(NamedTuple):
    sendings: Sequence[Sending] = ()
    status: str | None = None
    # For a business key: the operation id of the claim to which it last passed the message on.
    forwarded_to: str | None = None
    is_in_inbox: bool = False
    # Only then does the saga know which messages it has had. A pruned one does not.
    has_state: bool = False


async def ask_for_sendings(
    broker: Broker, saga_type: str, saga_id: str, message_ids: Sequence[str], identity: str = ""
) -> Sendings:
    """The sendings that are known to have arrived. One that is not listed may have arrived too."""
    subject = broker.names.ask_saga(saga_type)
    arguments: dict[str, Any] = {"id": saga_id, "messages": message_ids, "identity": identity}
    try:
        found = await ask(broker, subject, "sendings", timeout_s=ANSWER_S_MAX, **arguments)
    except SagalabError:  # No coordinator has the lease.
        return Sendings()
    return Sendings(**found | {"sendings": [Sending(*sending) for sending in found["sendings"]]})
