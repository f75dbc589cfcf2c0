"""Detects when a lab is idle: every saga is settled, and no message is in flight or delayed."""

import asyncio
from typing import NamedTuple

from ...coordinator.storage import queries
from ...coordinator.workflows.running import RESEND_AFTER
from ...shared.errors import Unavailable
from ...shared.jetstream.broker import OUTAGE
from ..directory import proxy_name
from ..reading.view import LabView
from ..status.status import holder_status, process_status, queue_depth

POLL_S = 0.03
# The longer a wait has lasted, the less often it looks, but never so seldom that it ends much late.
_POLL_GROWTH = 1.2
_POLL_S_MAX = 0.5


class Idle(NamedTuple):
    # The number of messages that a `hold` fault is still keeping back.
    held: int
    # Log positions and delivery counts. Any message that moves changes one of them.
    counters: tuple[int, ...]


async def check_idle(view: LabView, *, settled: bool = True) -> Idle | None:
    """None unless the lab is idle. An error that waiting cannot mend is raised.

    Processes are asked one after another, so a message could slip between them; only two equal
    samples in a row prove that nothing moved.
    """
    first = await _sample(view, settled)
    return first if first and first == await _sample(view, settled) else None


async def wait_until_idle(view: LabView, *, settled: bool = True) -> Idle:
    poll_s = POLL_S
    while not (idle := await check_idle(view, settled=settled)):
        await asyncio.sleep(poll_s)
        poll_s = min(poll_s * _POLL_GROWTH, _POLL_S_MAX)
    return idle


async def _sample(view: LabView, settled: bool) -> Idle | None:
    broker, counters = view.client.broker, []
    client = view.client.sending_status()
    unsent, held = client["unsent"], client["held"]
    queues = []
    try:
        for saga_type in view.saga_types:
            if settled and (await view.ask_saga(saga_type, queries.summary()))["open"]:
                return None
            holder = await holder_status(broker, saga_type)
            if holder["lag"] or holder["stall"] or holder["live_pending"] or not holder["driving"]:
                return None
            if settled and holder["parked"]:
                return None
            definition = view.app.sagas[saga_type].definition
            # A settled workflow still repeats its notifications and the release of its keys.
            may_resend = settled and definition.is_workflow
            if may_resend and await view.ask_saga(saga_type, queries.armed(name=RESEND_AFTER)):
                return None
            if settled and await _has_times_to_start(view, saga_type):
                return None
            unsent, held = unsent + (holder["unsent"] or 0), held + (holder["held"] or 0)
            counters.append(holder["last"])
            if definition.domain_events:
                queues.append(broker.names.live(saga_type))
        for name in view.participants:
            queues += [broker.names.commands(name), broker.names.inquiries(name)]
            if is_external := view.is_external(name):
                queues.append(broker.names.detour(name))
            process = await process_status(broker, proxy_name(name) if is_external else name)
            unsent, held = unsent + process["unsent"] + process["under_way"], held + process["held"]
        for queue in queues:
            waiting, delivered = await queue_depth(broker, queue)
            if waiting:
                return None
            counters.append(delivered)
    except (Unavailable, *OUTAGE):
        return None
    return None if unsent else Idle(held, tuple(counters))


async def _has_times_to_start(view: LabView, saga_type: str) -> bool:
    if not any(one.saga.definition.type == saga_type for one in view.app.schedules):
        return False
    stored = await view.ask_saga(saga_type, queries.schedules())
    return any(one["pending"] for one in stored if one["state"] == "active")
