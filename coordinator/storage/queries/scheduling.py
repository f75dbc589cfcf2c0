"""The query about a saga type's schedules."""

import sqlite3

from typing_extensions import TypedDict

from ...core.schedule_saga import Run, ScheduleSaga
from ...core.scheduled_runs import SCHEDULE_PREFIX
from ...core.state import FIELDS
from . import merging
from .declaring import query


class ScheduledRun(TypedDict):
    """One due time, or `times` of them in a row up to `last_due`."""

    due: int
    outcome: str
    id: str | None
    note: str
    times: int
    last_due: int | None


class ScheduleReport(TypedDict):
    name: str
    cron: str
    zone: str
    overlap: str
    catch_up: int
    # "active", "paused" or "removed".
    state: str
    paused_by: str | None
    next_due: int | None
    # How many times have come, and are not known to have been started.
    pending: int
    # Oldest first. `unlisted` counts the unstarted times that are older than the listed ones.
    recent: list[ScheduledRun]
    unstarted: list[ScheduledRun]
    unlisted: int


def stored_schedules(db: sqlite3.Connection) -> dict[str, ScheduleSaga]:
    rows = db.execute(
        f"SELECT saga, value FROM parts WHERE saga GLOB '{SCHEDULE_PREFIX}*' AND name = '{FIELDS}'"
    )
    return {
        saga.removeprefix(SCHEDULE_PREFIX): ScheduleSaga.model_validate_json(fields)
        for saga, fields in rows.fetchall()
    }


@query(merging.summed)
def schedules(db: sqlite3.Connection) -> list[ScheduleReport]:
    """One that the app no longer has is listed for as long as it has unstarted times."""
    return [
        {
            "name": name,
            "cron": timetable.cron,
            "zone": timetable.zone,
            "overlap": timetable.overlap,
            "catch_up": timetable.catch_up,
            "state": "active" if one.is_active else "removed" if one.is_removed else "paused",
            "paused_by": one.paused_by,
            "next_due": one.next_due,
            "pending": len(one.pending) + len(one.by_hand) + len(one.unanswered),
            "recent": [*map(_reported, one.recent)],
            "unstarted": [*map(_reported, one.unstarted)],
            "unlisted": one.unlisted,
        }
        for name, one in stored_schedules(db).items()
        if (timetable := one.timetable) and (one.unstarted or not one.is_removed)
    ]


def _reported(run: Run) -> ScheduledRun:
    return {
        "due": run.due,
        "outcome": run.outcome,
        "id": run.id,
        "note": run.note,
        "times": run.times,
        "last_due": run.last_due,
    }
