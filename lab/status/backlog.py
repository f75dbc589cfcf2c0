"""What a saga is held up by: a stall, and its own records that nobody has handled yet.

The store knows only what has been handled. So a saga that it shows as waiting for a reply may have
that reply in the log, and a saga that it lacks may have its start there.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from nats.js.errors import NotFoundError

from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import StallReport, WaitingRecord
from ...coordinator.storage.queries.details import not_started
from ...coordinator.storage.queries.merging import owner_of
from ...shared import SagalabError
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import NoAnswer
from ..histories.calls import named
from ..histories.family import children_of
from ..reading.view import LabView, NoSuchSaga, SagaDetails
from ..wording import counted
from .status import Log, LogStatus, participant_status, saga_status

_READ_AT_ONCE = 100


class Effort(NamedTuple):
    """How many of a log's unhandled records are searched at most, and for how long."""

    records: int
    seconds: float


# A page is drawn again every second, while a command runs once.
QUICK, THOROUGH = Effort(1000, 3.0), Effort(20_000, 20.0)


@dataclass
class Backlog:
    # By saga type: the stall that it is behind, and that of any child that it waits for.
    stalls: dict[str, StallReport] = field(default_factory=dict)
    # Anything else that keeps its type's records from being handled now.
    obstacle: str = ""
    # Its own unhandled records.
    queued: list[WaitingRecord] = field(default_factory=list)
    # How many unhandled records were not searched. None if the log could not be read.
    unsearched: int | None = 0

    def remarks(self) -> list[str]:
        """All but the stalls, in sentences."""
        start = next((record for record in self.queued if record["starts"]), None)
        others = [_where(record) for record in self.queued if record is not start]
        remarks = [
            f"Its start is queued: {_where(start)}." if start else "",
            f"Queued, and not handled yet: {named(others, 6)}." if others else "",
            f"It cannot go on now: {self.obstacle}." if self.obstacle else "",
            f"More may be queued for it: {self.blind_spot}." if self.blind_spot else "",
        ]
        return list(filter(None, remarks))

    @property
    def blind_spot(self) -> str:
        if self.unsearched is None:
            return "the log could not be read"
        left = counted(self.unsearched, "unhandled record was", "unhandled records were")
        return f"{left} not searched" if self.unsearched else ""


def _where(record: WaitingRecord) -> str:
    return f"{record['event']}{_at(record)}"


def _at(place: WaitingRecord | StallReport) -> str:
    record = f" at record {place['position']}" if place["position"] else ""
    partition = place.get("partition")
    return record if partition is None else f"{record} in partition {partition}"


def stall_in_words(saga_type: str, stall: StallReport) -> str:
    about = f" ({stall['event']} of {stall['saga']})" if stall["event"] else ""
    return f"{saga_type} is stalled{_at(stall)}{about}"


async def find_with_backlog(
    view: LabView, saga_id: str, saga_type: str | None, effort: Effort, round: int | None = None
) -> tuple[SagaDetails, Backlog]:
    """As `view.find`, but a saga that has nothing yet except queued records is "not started"."""
    try:
        saga = await view.find(saga_id, saga_type, round)
    except NoSuchSaga:
        return await _find_queued(view, saga_id, saga_type, effort)
    backlog = Backlog()
    if not saga["archived"] or await _stall_of(view, saga["type"], saga_id):
        backlog = await _backlog_of(view, saga["type"], saga_id, effort)
    if saga["archived"] and not backlog.queued:
        backlog = Backlog()
    # The first parked record is the one that it is parked on.
    parked = [record | {"starts": False} for record in saga["parked_records"]][1:]
    backlog.queued = parked + backlog.queued
    if "started" in saga:
        backlog.queued = [record | {"starts": False} for record in backlog.queued]
    awaited = defaultdict(list)
    for child in children_of(saga):
        if child["key"] in saga["unknown"] and child["type"] not in backlog.stalls:
            awaited[child["type"]].append(child["id"])
    for child_type, ids in awaited.items():
        if stall := await _stall_of(view, child_type, *ids):
            backlog.stalls[child_type] = stall
    return saga, backlog


async def _find_queued(
    view: LabView, saga_id: str, saga_type: str | None, effort: Effort
) -> tuple[SagaDetails, Backlog]:
    doubts = []
    if view.manifest and view.manifest.standing and not view.directory.is_up:
        # A run waits for its log to be handled before it stops, and `down` does not.
        doubts.append("the lab is down, so its log cannot be read")
    for name in [saga_type] if saga_type else view.saga_types:
        backlog = await _backlog_of(view, name, saga_id, effort)
        if backlog.queued:
            return {"type": name, **not_started(saga_id)}, backlog
        if backlog.blind_spot:
            causes = [stall_in_words(name, stall) for stall in backlog.stalls.values()]
            doubts.append(", and ".join([*causes, backlog.blind_spot]))
        doubts += await _commands_that_may_start(view, name)
    try:
        # Its start may have been handled while the log was being searched.
        return await view.find(saga_id, saga_type), Backlog()
    except NoSuchSaga:
        if not doubts:
            raise
    why = "; ".join(dict.fromkeys(doubts))
    raise NoSuchSaga(f"there is no saga {saga_id!r} yet, but its start may be queued: {why}")


async def _commands_that_may_start(view: LabView, saga_type: str) -> list[str]:
    """Some sagas are started by a service, so their start first waits in that service's queue."""
    saga = view.app.sagas.get(saga_type) if view.is_connected else None
    if saga and (through := saga.definition.started_through):
        service = through.participant
        if waiting := (await participant_status(view, service))["backlog"]:
            return [f"{service} has {counted(waiting, 'command')} that it has not handled"]
    return []


def _partitions_for(saga_id: str, status: Log) -> list[Log]:
    """The status of the saga's own partition, and then of any other that may hold its records.

    A sender that knows no count writes to the first partition, and one with an earlier count to
    where the saga was then. Those pass the record on.
    """
    if not (parts := status.get("partitions")):
        return [status]
    numbers: list[int] = [owner_of(saga_id, count) for count in reversed(status["counts"])]
    return [parts[number] for number in dict.fromkeys([*numbers, 0]) if number < len(parts)]


async def _stall_of(view: LabView, saga_type: str, *saga_ids: str) -> StallReport | None:
    """The stall that any of these sagas is behind, as the store has it."""
    with suppress(NoAnswer):
        progress = await view.ask_saga(saga_type, queries.progress())
        stalls = (_partitions_for(saga_id, progress)[0]["stall"] for saga_id in saga_ids)
        return next(filter(None, stalls), None)
    return None


async def _backlog_of(view: LabView, saga_type: str, saga_id: str, effort: Effort) -> Backlog:
    backlog = Backlog(unsearched=None)
    if not view.is_connected or view.client.broker.client.is_connected:
        with suppress(TimeoutError, *OUTAGE):
            async with asyncio.timeout(effort.seconds):
                await _look(view, saga_type, saga_id, effort, backlog)
    if backlog.unsearched is None:
        if not backlog.stalls and (stall := await _stall_of(view, saga_type, saga_id)):
            backlog.stalls[saga_type] = stall
        if not (backlog.stalls or view.is_connected or view.directory.is_up):
            return Backlog()  # A lab that has stopped, and left no sign of unhandled records.
    stall = backlog.stalls.get(saga_type)
    if stall and stall["saga"] == saga_id:
        record = WaitingRecord(
            event=stall["event"], position=stall["position"], partition=stall.get("partition")
        )
        backlog.queued = [record, *(other for other in backlog.queued if other != record)]
    starts = _starting_events(view, saga_type) if backlog.queued else set()
    backlog.queued = [record | {"starts": record["event"] in starts} for record in backlog.queued]
    return backlog


async def _look(
    view: LabView, saga_type: str, saga_id: str, effort: Effort, backlog: Backlog
) -> None:
    """Fill in `backlog` bit by bit, so that it is right even if the time runs out."""
    parts = _partitions_for(saga_id, await saga_status(view, saga_type))
    own = parts[0]
    if own["stall"]:
        backlog.stalls[saga_type] = own["stall"]
    if any(part["last"] is None or part["checkpoint"] is None for part in parts):
        return
    if not own["holder"]:
        backlog.obstacle = f"no coordinator answers for {saga_type}"
    elif own["replaying"]:
        backlog.obstacle = f"{saga_type} is replaying its log after a reset"
    backlog.unsearched = sum(len(_unhandled(part)) for part in parts)
    for part in parts:
        found_before = len(backlog.queued)
        await _search(view, saga_type, part, saga_id, effort, backlog)
        if part["stall"] and backlog.queued[found_before:]:
            backlog.stalls.setdefault(saga_type, part["stall"])


def _unhandled(part: LogStatus) -> range:
    return range((part["checkpoint"] or 0) + 1, (part["last"] or 0) + 1)


async def _search(
    view: LabView, saga_type: str, part: LogStatus, saga_id: str, effort: Effort, backlog: Backlog
) -> None:
    broker, partition = view.client.broker, part.get("partition")
    log = broker.names.log(saga_type, partition or 0).stream

    async def look_at(position: int) -> None:
        # A record may have been deleted, and need not be a message.
        with suppress(NotFoundError, ValueError):
            message = json.loads((await broker.js.get_msg(log, position)).data or b"")
            if isinstance(message, dict) and message.get("subject") == saga_id:
                event = str(message.get("type"))
                backlog.queued.append(
                    {"event": event, "position": position, "partition": partition}
                )
                backlog.queued.sort(key=lambda one: (one["partition"] or 0, one["position"]))
        backlog.unsearched = (backlog.unsearched or 0) - 1

    positions, half = _unhandled(part), effort.records // 2
    # The newest hold what an operator has just sent, and the oldest what has waited longest.
    chosen = [*reversed(positions[half:][-half:]), *positions[:half]]
    for first in range(0, len(chosen), _READ_AT_ONCE):
        await asyncio.gather(*map(look_at, chosen[first : first + _READ_AT_ONCE]))


def _starting_events(view: LabView, saga_type: str) -> set[str]:
    """Empty if the saga's code is not at hand."""
    with suppress(SagalabError):
        return {handler.message_type for handler in view.saga_class(saga_type).definition.starters}
    return set()
