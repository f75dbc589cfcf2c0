"""Pausing, resuming and starting a schedule, for the command line and the inspector."""

import getpass
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from ...coordinator import Verdict
from ...coordinator.core.schedule_saga import Steer
from ...coordinator.core.scheduled_runs import SCHEDULE_PREFIX
from ...shared.errors import SagalabError, suggest
from ...shared.host import wall_time
from ..reading.view import LabView
from ..status.schedules import ListedSchedule, list_schedules, local_time

Action = Literal["pause", "resume", "start", "dismiss"]

_DONE = {
    "pause": "is paused. The times that come until it is resumed start nothing",
    "resume": "goes on with its next time",
    "start": "is starting a saga for {due}, unless that time has had one",
    "dismiss": "no longer shows the times that started nothing",
}
_ALREADY = {"pause": "is paused already", "resume": "is not paused", "start": _DONE["start"]}


async def find_schedule(view: LabView, name: str) -> ListedSchedule:
    schedules = await list_schedules(view)
    # One that a deploy has given to another saga type may still be listed under the old one.
    schedules.sort(key=lambda schedule: schedule["state"] != "removed")
    by_name = {schedule["name"]: schedule for schedule in schedules}
    if name not in by_name:
        raise SagalabError(f"there is no schedule {name!r}; {suggest(name, by_name)}")
    return by_name[name]


async def steer(view: LabView, name: str, action: Action, due: str | None = None) -> str:
    """Returns what to tell the operator. `due` is the time that a start is for, if not now."""
    schedule = await find_schedule(view, name)
    due_s = int(wall_time()) if due is None else _read_time(due, schedule["zone"])
    message = Steer(action=action, by=getpass.getuser(), due=due_s)
    receipt = await view.client.send(schedule["type"], SCHEDULE_PREFIX + name, message)
    if receipt.verdict == Verdict.REJECTED:
        raise SagalabError(f"{name}: {receipt.note}")
    if receipt.verdict not in (Verdict.APPLIED, Verdict.DUPLICATE):
        return f"{name}: queued, not applied yet ({receipt.note})"
    words = _DONE if receipt.verdict == Verdict.APPLIED else _ALREADY
    return f"{name} {words[action].format(due=local_time(schedule, due_s))}."


def _read_time(text: str, zone: str) -> int:
    try:
        time = datetime.fromisoformat(text)
        time_s = int((time if time.tzinfo else time.replace(tzinfo=ZoneInfo(zone))).timestamp())
    except (ValueError, OverflowError):
        raise SagalabError(f"due: {text!r} is not a time such as 2030-01-31T02:00") from None
    if time_s < 0:
        raise SagalabError(f"due: {text} is before 1970")
    return time_s
