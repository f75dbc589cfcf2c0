"""Commands that show how a lab is doing."""

import time
from collections import deque
from contextlib import ExitStack
from typing import Annotated, Final

import typer

from ...coordinator.cluster.role import NOT_FOLLOWING
from ...coordinator.storage.queries.answers import StallReport, Summary
from ...shared import SagalabError, Settings
from ...shared.errors import suggest
from ...shared.values import format_amount, printable
from ..directory import LabDirectory
from ..reading.view import LabView
from ..status.schedules import ListedSchedule
from ..status.status import LabStatus, LogStatus, SagaTypeStatus, labelled_partitions, status
from ..terminal.output import Output, ago, span_of, table, text, word
from .command import command
from .lifecycle import PANEL
from .reports import counts
from .schedule import draw_schedules

_FOLLOW_S = 0.2
_FLAGS: Final = ("parked", "escalated", "disputed", "orphans")


@command("status", PANEL)
async def show_status(
    view: LabView,
    out: Output,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if any work cannot move.")] = False,
) -> bool:
    """Processes; each saga type's holder, checkpoint, lag and stall; each participant's backlog."""
    found = await status(view)

    def draw() -> None:
        _draw_status(out, found)
        if check:
            out.say()
            for problem in found["problems"]:
                out.say(f"Work cannot move: {problem}", style="bold red")
            if not found["problems"]:
                out.say("Work can move.", style="green")

    out.report(found, draw)
    parts = (*found["sagas"].values(), *found["participants"].values())
    return not (found["problems"] and check) and not any("unreadable" in part for part in parts)


def _draw_status(out: Output, found: LabStatus) -> None:
    state = text("up", "green") if found["up"] else text("not running", "yellow")
    out.say(found["dir"] or "The deployment", " is ", state, ".")
    if found["inspector"]:
        out.say(f"Inspector: {found['inspector']}")
    if found["up"] and found["syncs_each_write"] is False:
        out.say("Its broker acknowledges before it syncs.", style="yellow")
    if found["up"] and found["processes"]:
        rows = [
            (n, word(p["state"]), p["pid"], p["restarts"]) for n, p in found["processes"].items()
        ]
        out.say()
        out.show(table(("process", "state", "pid", "restarts"), rows))
    out.say()
    draw_saga_types(out, found["sagas"])
    schedules: list[ListedSchedule] = [
        {"type": name, **one}
        for name, saga in found["sagas"].items()
        for one in saga.get("schedules", ())
    ]
    if schedules:
        out.say()
        draw_schedules(out, schedules)
    columns = (
        "participant",
        "backlog",
        "under way",
        "unsent replies",
        "held replies",
        "last reply",
    )
    queues = [
        (
            name,
            *(p["backlog"], p["under_way"], p["unsent"], p["held"]),
            ago(p["last_reply"]),
        )
        for name, p in found["participants"].items()
    ]
    out.say()
    out.show(table(columns, queues))
    for name, participant in found["participants"].items():
        if participant["problem"]:
            out.say(f"{name}: {participant['problem']}", style="red")
        if participant["set_aside"]:
            out.say(f"{name}: replies set aside: {participant['set_aside']:,}", style="yellow")
        for remark in participant["outbox_remarks"]:
            out.say(f"{name}: {remark}", style="yellow")
        for complaint in participant["complaints"][:3]:
            what = f"{complaint['message']} for {complaint['saga'] or '?'}"
            out.say(f"{name}: {what} did not go through: {complaint['reason']}", style="yellow")


def draw_saga_types(out: Output, sagas: dict[str, SagaTypeStatus]) -> None:
    def tally(summary: Summary | None) -> str:
        flags = {key: summary[key] for key in _FLAGS} if summary else {}
        return counts(summary["statuses"] | flags) if summary else ""

    rows = [
        (
            name,
            saga["holder"] or text("none" if "partitions" not in saga else "see below", "yellow"),
            saga["checkpoint"],
            saga["lag"],
            saga["unsent"],
            saga["held"],
            tally(saga["summary"]),
            saga["summary"] and format_amount(saga["summary"]["at_risk_cents"]),
        )
        for name, saga in sagas.items()
    ]
    columns = ("saga type", "holder", "checkpoint", "lag", "unsent", "held", "sagas", "at risk")
    out.show(table(columns, rows))
    for name, saga in sagas.items():
        if "partitions" in saga:
            _draw_partitions(out, name, saga)
        for node in () if "partitions" in saga else saga["nodes"] or ():
            if node["role"] != "holder":
                obstacle = f": {why}" if (why := node["obstacle"]) else ""
                out.say(
                    f"{name}: {node['node']} is a {node['role']} at {node['checkpoint']}{obstacle}"
                )
        if saga["parked"]:
            out.say(f"{name}: {saga['parked']:,} parked; see `sagalab list --parked`", style="red")
        if saga["live_failed"]:
            out.say(
                f"{name}: failed live publications: {saga['live_failed']}; see `sagalab live list`",
                style="yellow",
            )
        if saga["problem"]:
            out.say(f"{name}: {saga['problem']}", style="red")
        for label, part in labelled_partitions(name, saga):
            if part["replaying"]:
                replaying = f"{label} is replaying after a reset, so its sagas are out of date"
                out.say(replaying, style="yellow")
            if part["stall"]:
                _draw_stall(out, label, part["stall"])


def _draw_partitions(out: Output, saga_type: str, saga: LogStatus) -> None:
    def followers(part: LogStatus) -> str:
        nodes = [node for node in part["nodes"] or () if node["role"] != "holder"]
        return ", ".join(
            node["node"] + (f" ({why})" if (why := node["obstacle"]) else "")
            for node in nodes
            if node["obstacle"] != NOT_FOLLOWING
        )

    rows = [
        (
            f"{part['partition']}{' (retired)' if part['retired'] else ''}",
            part["holder"] or text("none", "yellow"),
            part["checkpoint"],
            part["lag"],
            followers(part),
        )
        for part in saga["partitions"]
    ]
    out.say()
    out.show(
        table((f"partition of {saga_type}", "holder", "checkpoint", "lag", "standing by"), rows)
    )
    if saga["repartitioning"]:
        out.say(f"{saga_type} is going to {saga['counts'][-1]} partitions.", style="yellow")


def _draw_stall(out: Output, saga_type: str, stall: StallReport) -> None:
    record = f" at record {stall['position']}" if stall["position"] else ""
    record += f" ({stall['event']} of {stall['saga']})" if stall["event"] else ""
    out.say()
    out.say(f"{saga_type} is STALLED{record}, for {span_of(stall['age_s'])}", style="bold red")
    for line in (stall["traceback"] or stall["error"]).splitlines():
        out.say(f"  {line}")
    out.say(text("To mend it: ", "bold"), stall["mend"])


@command("logs", PANEL)
def logs(
    settings: Settings,
    out: Output,
    process: Annotated[str | None, typer.Argument(help="Only this process, or kind of.")] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="From each log's end.")] = 40,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until Ctrl-C.")] = False,
) -> None:
    """Print the processes' logs."""
    if not (directory := LabDirectory.to_inspect(settings)):
        raise SagalabError("`serve` logs to its standard error; for a lab's logs, give its --dir")
    found = {path.stem: path for path in sorted(directory.logs.glob("*.log"))}
    if not found:
        raise SagalabError(f"there are no logs in {directory.path}")
    chosen = {n: p for n, p in found.items() if process in (None, n, n.rpartition("-")[0])}
    if not chosen:
        raise SagalabError(f"there is no process {process!r}; {suggest(process or '', found)}")
    with ExitStack() as stack:
        files = {n: stack.enter_context(p.open(errors="replace")) for n, p in chosen.items()}

        def print_new(limit: int | None) -> None:
            tails = {n: [line.rstrip() for line in deque(f, limit)] for n, f in files.items()}
            text_lines = [f"{n} | {printable(line)}" for n, tail in tails.items() for line in tail]
            if text_lines or limit is not None:
                out.report(tails, lambda: print(*text_lines, sep="\n", flush=True))

        print_new(lines)
        while follow:
            time.sleep(_FOLLOW_S)
            print_new(None)
