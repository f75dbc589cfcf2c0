"""Long waits that cost nothing.

Idle processes poll and renew leases, so living through a year would take days. But deadlines and
faults count on the calendar, and the idle loops on the monotonic clock. So while nothing is under
way, the calendar leaps to the next thing that is due, and the idle loops stay where they are.

Work that is under way is lived through, or a leap would time it out. But a process may be down for
days, and a provider may never answer. Work that has stood still for longer than any call or
takeover can last is therefore taken to be stuck, and holds the calendar back no more.
"""

import asyncio
import math
from collections.abc import Awaitable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...coordinator.storage import queries
from ...shared.errors import Unavailable
from ...shared.host import monotonic, wall_time
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.rpc import ask
from ..reading.view import LabView
from ..status.status import holder_status, process_status, queue_depth
from .scheduler import Scheduler

_POLL_S_FIRST = 0.02
_POLL_S_MAX = 2.0
# After each change from outside, background loops get this long to make something of it.
_NOTICE_S = 1.0
# How long the work that is due at the very end may go on.
_GRACE_S = 2.0


class _Look(NamedTuple):
    # False if there is none. It changes whenever the work moves.
    work: Hashable
    due_s: float = math.inf


class Calendar:
    def __init__(self, scheduler: Scheduler, view: LabView, *, quiet_s: float = 0) -> None:
        """`quiet_s` is how long nothing must have happened before each leap."""
        settings = view.settings
        self._scheduler = scheduler
        self._view = view
        self._quiet_s = quiet_s
        self._stuck_s = max(settings.call_timeout, settings.dispatch_timeout) + 2 * settings.lease
        self._holds = 0
        # For each part of the lab: when each state of its work was first seen.
        self._busy_since: dict[Hashable, dict[Hashable, float]] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1

    async def advance(self, seconds: float) -> None:
        """Let that much of the calendar pass, with everything that is due happening at its time."""
        end_s = wall_time() + seconds
        while wall_time() < end_s:
            # The story, or whatever waited for the last stop, may have set stuck work going again.
            self._busy_since.clear()
            await asyncio.sleep(min(_NOTICE_S, end_s - wall_time()))
            await self._go_to_next_stop(end_s)
        gives_up_s = end_s + min(seconds, _GRACE_S)
        while wall_time() < gives_up_s:
            await asyncio.sleep(_POLL_S_FIRST)
            if await self._next_due():
                break

    async def _go_to_next_stop(self, end_s: float) -> None:
        """Leap from deadline to deadline, until the end or until a fault begins or ends."""
        scheduler, poll_s = self._scheduler, _POLL_S_FIRST
        stop_s = min([end_s, *(s for s in self._ends_of_windows() if s > wall_time())])
        while (left_s := (stop_s := min(stop_s, scheduler.next_stop_s)) - wall_time()) > 0:
            await asyncio.sleep(min(poll_s, left_s))
            due_s = await self._next_due() if left_s > poll_s + self._quiet_s else None
            if due_s and self._quiet_s:
                progressed_us = scheduler.progressed_us
                await asyncio.sleep(self._quiet_s)
                due_s = await self._next_due() if scheduler.progressed_us == progressed_us else None
            if due_s and (leap_to_s := min(due_s, stop_s, scheduler.next_stop_s)) < math.inf:
                scheduler.leap(max(0, leap_to_s - wall_time()))
                poll_s = _POLL_S_FIRST
            else:
                poll_s = min(max(2 * poll_s, self._quiet_s), _POLL_S_MAX)

    def _ends_of_windows(self) -> list[float]:
        """A `hold` or a `hang` lets go at such a time."""
        return [
            armed.since + armed.rule.at + armed.rule.lasts
            for armed in self._view.board().plan().in_force().values()
            if armed.since and armed.rule.has_window and armed.rule.lasts
        ]

    async def _next_due(self) -> float | None:
        """The time of the next deadline that can fire. None while work is under way."""
        view, began_us = self._view, self._scheduler.now_us
        parts = [(self._look_at_saga, name) for name in view.saga_types]
        parts += [(self._look_at_participant, name) for name in view.participants]
        due_s = math.inf
        is_moving = self._is_moving("client", view.client.sending_status()["unsent"])
        for look_at, name in parts:
            look = await _unless_silent(look_at(name))
            is_moving |= self._is_moving((look_at, name), look.work)
            due_s = min(due_s, look.due_s)
        # They are asked one after another, so a message could have slipped between them.
        has_moved = self._scheduler.progressed_us > began_us
        return None if is_moving or has_moved or self._holds else due_s

    def _is_moving(self, name: Hashable, work: Hashable) -> bool:
        if not work:
            self._busy_since.pop(name, None)
            return False
        since = self._busy_since.setdefault(name, {}).setdefault(work, monotonic())
        return monotonic() - since < self._stuck_s

    async def _look_at_saga(self, name: str) -> _Look:
        broker = self._view.client.broker
        holder = await holder_status(broker, name)
        # A firing that a fault keeps back is due every second, and nothing comes of that.
        question = queries.next_due(with_fired=not (holder["unsent"] or holder["held"]))
        due_s = await ask(broker, broker.names.ask_saga(name), question, timeout_s=1)
        if holder["stall"] or not holder["driving"]:
            return _Look("held up")
        if due_s and due_s <= wall_time():
            return _Look(("overdue", due_s))
        # A parked saga is tried again on the monotonic clock, so it counts as work under way.
        counts = [holder["lag"], holder["unsent"], holder["live_pending"], holder["parked"]]
        if self._view.app.sagas[name].definition.domain_events:
            counts.append((await queue_depth(broker, broker.names.live(name)))[0])
        return _Look(any(counts) and tuple(counts), due_s or math.inf)

    async def _look_at_participant(self, name: str) -> _Look:
        broker = self._view.client.broker
        queues = (broker.names.commands(name), broker.names.inquiries(name))
        counts = [(await queue_depth(broker, queue))[0] for queue in queues]
        process = await process_status(broker, name)
        if process["calling"]:  # A call is never stuck, since `call_timeout` ends it.
            return _Look(monotonic())
        counts += [process["under_way"], process["unsent"]]
        return _Look(any(counts) and tuple(counts))


async def _unless_silent(look: Awaitable[_Look]) -> _Look:
    try:
        return await look
    except (Unavailable, *OUTAGE):
        return _Look("does not answer")
