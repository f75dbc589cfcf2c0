"""Long waits that cost nothing.

Idle processes poll and renew leases, so living through a year would take days. But deadlines count
on the broker's calendar, and the idle loops on the monotonic clock. So while nothing is under way,
the calendar leaps to just before the next deadline, and the idle loops stay where they are.
"""

import asyncio
from collections.abc import Awaitable, Callable

from .scheduler import Scheduler

# The calendar's time, in seconds, at which there is next something to do: any time that is not in
# the future while work is under way, and infinity if nothing is planned.
NextDue = Callable[[], Awaitable[float]]

_BUSY_POLL_S_FIRST = 0.05
_BUSY_POLL_S_MAX = 1.0


async def advance(scheduler: Scheduler, seconds: float, next_due: NextDue, notice_s: float) -> None:
    """Let that much of the calendar pass, with everything that is due happening at its time.

    `notice_s` is how long the processes may take to notice a leap. That much is lived through
    before each deadline and before the end.
    """
    end_s, poll_s = scheduler.calendar_us / 1e6 + seconds, _BUSY_POLL_S_FIRST
    while scheduler.calendar_us / 1e6 < end_s:
        due_s = await next_due()
        now_s = scheduler.calendar_us / 1e6
        free_s = min(due_s, end_s) - now_s
        scheduler.note_progress()  # A wait with an end is not a hopeless one.
        if free_s > notice_s:
            scheduler.leap(free_s - notice_s)
            free_s = notice_s
        if free_s > 0:
            await asyncio.sleep(free_s)
            poll_s = _BUSY_POLL_S_FIRST
        else:
            await asyncio.sleep(min(poll_s, end_s - now_s))
            poll_s = min(2 * poll_s, _BUSY_POLL_S_MAX)
