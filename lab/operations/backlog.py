"""What a saga is held up by: a stall, and its own records that nobody has handled yet.

The store knows only what has been handled. So a saga that it shows as waiting for a reply may have
that reply in the log, and a saga that it lacks may have its start there.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from nats.js.errors import NotFoundError

from ...shared import SagalabError
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json
from .calls import named
from .family import children_of
from .status import participant_status, saga_status
from .view import LabView, NoSuchSaga
from .wording import counted

_READ_AT_ONCE = 100


class Effort(NamedTuple):
    """How many of the log's unhandled records are searched at most, and for how long."""

    records: int
    seconds: float


# A page is drawn again every second, while a command runs once.
QUICK, THOROUGH = Effort(1000, 3.0), Effort(20_000, 20.0)


@dataclass
class Backlog:
    # By saga type: the stall of its own type, and of any child that it waits for.
    stalls: dict[str, Json] = field(default_factory=dict)
    # Anything else that keeps its type's records from being handled now.
    obstacle: str = ""
    # Its own unhandled records, each with its `event`, its `position`, and whether it `starts` it.
    queued: list[Json] = field(default_factory=list)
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


def _where(record: Json) -> str:
    position = record["position"]
    return f"{record['event']} at record {position}" if position else record["event"]


def stall_in_words(saga_type: str, stall: Json) -> str:
    at = f" at record {stall['position']}" if stall["position"] else ""
    about = f" ({stall['event']} of {stall['saga']})" if stall["event"] else ""
    return f"{saga_type} is stalled{at}{about}"


async def find_with_backlog(
    view: LabView, saga_id: str, saga_type: str | None, effort: Effort
) -> tuple[Json, Backlog]:
    """As `view.find`, but a saga that has nothing yet except queued records is "not started"."""
    try:
        saga = await view.find(saga_id, saga_type)
    except NoSuchSaga:
        return await _find_queued(view, saga_id, saga_type, effort)
    backlog = Backlog()
    if not saga.get("archived") or await _stall_of(view, saga["type"]):
        backlog = await _backlog_of(view, saga["type"], saga_id, effort)
    if saga.get("archived") and not backlog.queued:
        backlog = Backlog()
    # The first parked record is the one that it is parked on.
    parked = [record | {"starts": False} for record in saga.get("parked_records", ())][1:]
    backlog.queued = parked + backlog.queued
    if "started" in saga:
        backlog.queued = [record | {"starts": False} for record in backlog.queued]
    awaited = {child["type"] for child in children_of(saga) if child["key"] in saga["unknown"]}
    for child_type in sorted(awaited - backlog.stalls.keys()):
        if stall := await _stall_of(view, child_type):
            backlog.stalls[child_type] = stall
    return saga, backlog


async def _find_queued(
    view: LabView, saga_id: str, saga_type: str | None, effort: Effort
) -> tuple[Json, Backlog]:
    doubts = []
    if view.manifest and view.manifest.standing and not view.directory.is_up:
        # A run waits for its log to be handled before it stops, and `down` does not.
        doubts.append("the lab is down, so its log cannot be read")
    for name in [saga_type] if saga_type else view.saga_types:
        backlog = await _backlog_of(view, name, saga_id, effort)
        if backlog.queued:
            return _not_started(name, saga_id), backlog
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


def _not_started(saga_type: str, saga_id: str) -> Json:
    """In the shape of the `saga` query."""
    return {
        **{"type": saga_type, "id": saga_id, "status": "not started", "waiting_for": ["start"]},
        **dict.fromkeys(("parked", "version", "state", "workflow")),
        **{key: [] for key in ("unknown", "due", "disputes", "known", "deadlines", "history")},
        **{"skipped": False, "steps": {}, "parked_records": []},
    }


async def _commands_that_may_start(view: LabView, saga_type: str) -> list[str]:
    """Some sagas are started by a service, so their start first waits in that service's queue."""
    saga = view.app.sagas.get(saga_type) if view.is_connected else None
    if saga and (through := saga.definition.started_through):
        service = through.participant
        if waiting := (await participant_status(view, service))["backlog"]:
            return [f"{service} has {counted(waiting, 'command')} that it has not handled"]
    return []


async def _stall_of(view: LabView, saga_type: str) -> Json | None:
    with suppress(NoAnswer):
        stall: Json | None = (await view.ask_saga(saga_type, "progress"))["stall"]
        return stall
    return None


async def _backlog_of(view: LabView, saga_type: str, saga_id: str, effort: Effort) -> Backlog:
    backlog = Backlog(unsearched=None)
    with suppress(TimeoutError, *OUTAGE):
        async with asyncio.timeout(effort.seconds):
            if unhandled := await _unhandled(view, saga_type, backlog):
                await _search(view, *unhandled, saga_id, effort, backlog)
    if backlog.unsearched is None:
        if not backlog.stalls and (stall := await _stall_of(view, saga_type)):
            backlog.stalls[saga_type] = stall
        if not (backlog.stalls or view.is_connected or view.directory.is_up):
            return Backlog()  # A lab that has stopped, and left no sign of unhandled records.
    stall = backlog.stalls.get(saga_type)
    positions = {record["position"] for record in backlog.queued}
    if stall and stall["saga"] == saga_id and stall["position"] not in positions:
        backlog.queued.insert(0, {"event": stall["event"], "position": stall["position"]})
    starts = _starting_events(view, saga_type) if backlog.queued else set()
    backlog.queued = [record | {"starts": record["event"] in starts} for record in backlog.queued]
    return backlog


async def _unhandled(view: LabView, saga_type: str, backlog: Backlog) -> tuple[str, range] | None:
    """Note what holds the saga type up. Return its log and the positions that wait there."""
    if view.is_connected and not view.client.broker.client.is_connected:
        return None
    status = await saga_status(view, saga_type)
    if status["stall"]:
        backlog.stalls[saga_type] = status["stall"]
    if status["last"] is None or status["checkpoint"] is None:
        return None
    if not status["holder"]:
        backlog.obstacle = f"no coordinator answers for {saga_type}"
    elif status.get("replaying"):
        backlog.obstacle = f"{saga_type} is replaying its log after a reset"
    log = view.client.broker.names.log(saga_type).stream
    return log, range(status["checkpoint"] + 1, status["last"] + 1)


async def _search(
    view: LabView, log: str, positions: range, saga_id: str, effort: Effort, backlog: Backlog
) -> None:
    """Add what is found as it goes, so that `backlog` is right even if the time runs out."""

    async def look_at(position: int) -> None:
        # A record may have been deleted, and need not be a message.
        with suppress(NotFoundError, ValueError):
            record = await view.client.broker.js.get_msg(log, position)
            message = json.loads(record.data or b"")
            if isinstance(message, dict) and message.get("subject") == saga_id:
                backlog.queued.append({"event": str(message.get("type")), "position": position})
                backlog.queued.sort(key=lambda queued: queued["position"])
        backlog.unsearched = (backlog.unsearched or 0) - 1

    backlog.unsearched, half = len(positions), effort.records // 2
    # The newest hold what an operator has just sent, and the oldest what has waited longest.
    chosen = [*reversed(positions[half:][-half:]), *positions[:half]]
    for first in range(0, len(chosen), _READ_AT_ONCE):
        await asyncio.gather(*map(look_at, chosen[first : first + _READ_AT_ONCE]))


def _starting_events(view: LabView, saga_type: str) -> set[str]:
    """Empty if the saga's code is not at hand."""
    with suppress(SagalabError):
        return {handler.message_type for handler in view.saga_class(saga_type).definition.starters}
    return set()
