"""A lab's schedules, and what became of their times, in words."""

from datetime import datetime
from zoneinfo import ZoneInfo

from ...coordinator.storage import queries
from ...coordinator.storage.queries.scheduling import ScheduledRun, ScheduleReport
from ..reading.view import LabView
from ..wording import counted


class ListedSchedule(ScheduleReport):
    type: str


async def list_schedules(view: LabView) -> list[ListedSchedule]:
    found: list[ListedSchedule] = [
        {"type": saga_type, **schedule}
        for saga_type in view.saga_types
        for schedule in await view.ask_saga(saga_type, queries.schedules())
    ]
    return sorted(found, key=lambda schedule: schedule["name"])


def local_time(schedule: ScheduleReport, time_s: int | None) -> str:
    """In the form that `sagalab schedule start --due` reads."""
    zone = ZoneInfo(schedule["zone"])
    return "" if time_s is None else datetime.fromtimestamp(time_s, zone).isoformat()


def times_of(schedule: ScheduleReport, run: ScheduledRun) -> str:
    first = local_time(schedule, run["due"])
    if run["times"] == 1:
        return first
    return f"{run['times']:,} times, {first} to {local_time(schedule, run['last_due'])}"


def runs_of(schedule: ScheduleReport) -> list[ScheduledRun]:
    """The recent ones and the unstarted ones, newest first."""
    by_due = {run["due"]: run for run in (*schedule["unstarted"], *schedule["recent"])}
    return [by_due[due] for due in sorted(by_due, reverse=True)]


def schedule_problem(schedule: ScheduleReport) -> str | None:
    if not (unstarted := schedule["unstarted"]):
        return None
    times = counted(schedule["unlisted"] + sum(run["times"] for run in unstarted), "time")
    return (
        f"the schedule {schedule['name']} has started nothing for {times} "
        f"({unstarted[-1]['note']}); see `sagalab schedule list {schedule['name']}`"
    )
