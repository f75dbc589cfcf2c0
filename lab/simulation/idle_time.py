"""Skips the time in which a scenario only waits, for a deadline or for its own next step."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...coordinator.storage import queries
from ...shared import SagalabError
from ...shared.faults.rules import Rule
from ...shared.host import wall_time
from ..reading.view import LabView
from ..scenarios.idle import check_idle
from .scheduler import Scheduler

# A shorter wait costs less to live through than the questions that a leap needs.
_LEAP_S_MIN = 3.0
# A lab that is not idle, but has stored nothing for this long, is stuck, as on a stalled record.
_STUCK_S = 120.0


class IdleTime:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._objections = 0

    @contextmanager
    def kept(self) -> Iterator[None]:
        self._objections += 1
        try:
            yield
        finally:
            self._objections -= 1

    @contextmanager
    def skipped(self, view: LabView, rules: Sequence[Rule]) -> Iterator[None]:
        tasks = [asyncio.create_task(self._skip(view))]
        tasks += [asyncio.create_task(self._keep(r)) for r in rules if r.is_timed and r.lasts]
        try:
            yield
        finally:
            for task in tasks:
                if not task.cancel():
                    task.result()

    async def _keep(self, rule: Rule) -> None:
        """The supervisor times an outage on the monotonic clock."""
        await self._scheduler.sleep_on_calendar(rule.at)
        with self.kept():
            await asyncio.sleep(rule.lasts or 0)

    async def _skip(self, view: LabView) -> None:
        # A holder sees a leap when it renews its lease, which it does less often if it has many.
        partitions = max(view.settings.partitions.values(), default=1)
        notice_s = partitions * view.settings.lease / 3 + 0.1
        while True:
            await asyncio.sleep(notice_s + 0.1)
            if await self._free_s(view) - notice_s < _LEAP_S_MIN or not await self._is_quiet(view):
                continue
            # A deadline may have been armed while the processes were being asked.
            if 0 < (leap_s := await self._free_s(view) - notice_s) < math.inf:
                self._scheduler.leap(leap_s)

    async def _is_quiet(self, view: LabView) -> bool:
        return self._is_stuck or bool(await check_idle(view, settled=False))

    @property
    def _is_stuck(self) -> bool:
        return self._scheduler.now_us - self._scheduler.progressed_us > _STUCK_S * 1e6

    async def _free_s(self, view: LabView) -> float:
        """How long it is until the next deadline, or the scenario's next step."""
        dates = []
        if not self._objections:
            try:
                dates = [await view.ask_saga(one, queries.next_due()) for one in view.saga_types]
            except SagalabError:
                return 0
        if self._objections:
            return 0
        now = wall_time()
        # Nobody is going to act on an overdue deadline in a lab that is stuck.
        ahead = [date for date in dates if date and (date > now or not self._is_stuck)]
        return min([*ahead, self._scheduler.next_date_s]) - now
