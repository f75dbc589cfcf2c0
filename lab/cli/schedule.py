"""Commands that show and steer schedules."""

from collections.abc import Sequence
from typing import Annotated

import typer

from ..operating.schedules import Action, find_schedule, steer
from ..reading.view import LabView
from ..status.schedules import ListedSchedule, list_schedules, local_time, runs_of, times_of
from ..terminal.output import Output, table, text, word
from ..wording import counted
from .command import command, group

schedule = group("schedule", "List, pause, resume or start the app's schedules.", "Operate")

Name = Annotated[str, typer.Argument(help="The schedule.")]


@command("list", within=schedule)
async def list_them(
    view: LabView,
    out: Output,
    name: Annotated[str | None, typer.Argument(help="Only this one, with its times.")] = None,
) -> None:
    """Each schedule with its next time, and what became of its latest."""
    found = [await find_schedule(view, name)] if name else await list_schedules(view)

    def draw() -> None:
        if not found:
            out.say("There are no schedules.")
            return
        draw_schedules(out, found)
        if name:
            _draw_runs(out, found[0])

    out.report(found, draw)


@command("pause", within=schedule)
async def pause(view: LabView, out: Output, name: Name) -> None:
    """Start nothing until it is resumed, even after a deploy. Open sagas go on."""
    await _steer(view, out, name, "pause")


@command("resume", within=schedule)
async def resume(view: LabView, out: Output, name: Name) -> None:
    """Go on with the next time. Those that came during the pause are not started."""
    await _steer(view, out, name, "resume")


@command("start", within=schedule)
async def start(
    view: LabView,
    out: Output,
    name: Name,
    due: Annotated[
        str | None, typer.Option(help="A past time, such as 2030-01-31T02:00, in its zone.")
    ] = None,
) -> None:
    """Start one saga now. A time that has had its saga gets no second one."""
    await _steer(view, out, name, "start", due)


@command("dismiss", within=schedule)
async def dismiss(view: LabView, out: Output, name: Name) -> None:
    """Stop reporting the times that should have started a saga, and did not."""
    await _steer(view, out, name, "dismiss")


async def _steer(
    view: LabView, out: Output, name: str, action: Action, due: str | None = None
) -> None:
    said = await steer(view, name, action, due)
    out.report({"name": name, "said": said}, lambda: out.say(said))


def draw_schedules(out: Output, schedules: Sequence[ListedSchedule]) -> None:
    rows = [
        (
            *(one["name"], one["type"], f"{one['cron']} {one['zone']}", word(one["state"])),
            local_time(one, one["next_due"]),
            word(one["recent"][-1]["outcome"] if one["recent"] else ""),
            one["pending"] or "",
            text(one["unlisted"] + sum(run["times"] for run in one["unstarted"]) or "", "red"),
        )
        for one in schedules
    ]
    columns = ("schedule", "starts", "when", "state", "next", "latest", "pending", "not started")
    out.show(table(columns, rows))


def _draw_runs(out: Output, one: ListedSchedule) -> None:
    rows = [(times_of(one, r), word(r["outcome"]), r["id"], r["note"]) for r in runs_of(one)]
    if rows:
        out.say()
        out.show(table(("due", "outcome", "saga", "note"), rows))
    if one["unlisted"]:
        out.say(f"{counted(one['unlisted'], 'earlier time')} started nothing either.")
    if one["unstarted"]:
        out.say(
            f"`sagalab schedule start {one['name']} --due TIME` makes up for a time, and "
            f"`sagalab schedule dismiss {one['name']}` stops reporting them."
        )
