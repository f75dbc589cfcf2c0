"""Commands for a standing lab, and for one process of a deployment."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from ...shared import SagalabError, Settings
from ...shared.errors import suggest
from ...shared.values import check_name, format_amount
from .. import serving
from ..blueprint import Blueprint, draw_up
from ..directory import LabDirectory
from ..play import place
from ..processes.launch import READY_S_MAX, launch
from ..scenario import Scenario, load_scenario
from ..status import status
from ..view import LabView
from .command import command, parsed
from .output import Output, ago, plain, span_of, table, text, word
from .reports import counts
from .run import SyncEachWrite

Json = dict[str, Any]

PANEL = "A standing lab"
# Set for the process that `up --detach` leaves behind.
_DETACHED = "_SAGALAB_DETACHED"
_POLL_S = 0.05


@command("up", PANEL, engine=True)
async def up(
    settings: Settings,
    out: Output,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it is up.")] = False,
    scenario: Annotated[str | None, typer.Option(help="Its timing, faults and sagas.")] = None,
    sync_each_write: SyncEachWrite = False,
) -> None:
    """Start a lab that runs until `down` or Ctrl-C."""
    chosen = load_scenario(scenario) if scenario else Scenario()
    blueprint = draw_up(chosen, settings, standing=True, sync_each_write=sync_each_write)
    directory = LabDirectory(settings.dir)
    if directory.is_up:
        raise SagalabError(f"a lab is already up in {directory.path}; `sagalab down` stops it")
    if detach and not os.environ.pop(_DETACHED, None):
        await _detach(directory)
        _announce(out, directory, "`sagalab down` stops it")
    else:
        await serving.until_signalled(_stand(blueprint, directory, out))


async def _stand(blueprint: Blueprint, directory: LabDirectory, out: Output) -> None:
    async with launch(blueprint, directory) as lab:
        _announce(out, directory, "Ctrl-C stops it")
        await place(lab)
        await asyncio.Event().wait()


async def _detach(directory: LabDirectory) -> None:
    directory.logs.mkdir(parents=True, exist_ok=True)
    log_path = directory.logs / "supervisor.log"
    with log_path.open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __package__.rpartition(".")[0], *sys.argv[1:]],
            env={**os.environ, _DETACHED: "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while not (
            (manifest := directory.manifest()) and manifest.ready and manifest.pid == child.pid
        ):
            if child.poll() is not None:
                said = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
                raise SagalabError(said.removeprefix("error: ") or "the lab ended at once")
            await asyncio.sleep(_POLL_S)
    except asyncio.CancelledError:
        child.terminate()
        raise


def _announce(out: Output, directory: LabDirectory, how_to_stop: str) -> None:
    manifest = directory.manifest()
    assert manifest

    def draw() -> None:
        parts = ", ".join([*manifest.sagas, *manifest.participants])
        out.say(text("The lab is up", "green"), f" in {directory.path}: {parts}. {how_to_stop}.")
        if manifest.inspector:
            out.say(f"Inspector: {manifest.inspector}")

    out.report({"dir": str(directory.path), **manifest.model_dump()}, draw)
    sys.stdout.flush()


@command("down", PANEL)
def down(settings: Settings, out: Output) -> None:
    """Stop the standing lab. Its files stay, and `up` goes on from them."""
    directory = LabDirectory(settings.dir)
    manifest, was_up = directory.manifest(), directory.is_up
    if was_up and manifest:  # The lock shows that the pid is still the supervisor's.
        os.kill(manifest.pid, signal.SIGTERM)
    give_up_at = time.monotonic() + READY_S_MAX
    while directory.is_up:
        if time.monotonic() > give_up_at:
            raise SagalabError(f"the lab in {directory.path} has not stopped; see `sagalab logs`")
        time.sleep(_POLL_S)
    said = "has stopped" if was_up else "was not up"
    out.report({"stopped": was_up}, lambda: out.say(f"The lab in {directory.path} {said}."))


@command("status", PANEL)
async def show_status(view: LabView, out: Output) -> None:
    """Processes; each saga type's holder, checkpoint, lag and stall; each participant's backlog."""
    found = await status(view)
    out.report(found, lambda: _draw_status(out, found))


def _draw_status(out: Output, found: Json) -> None:
    state = text("up", "green") if found["up"] else text("not running", "yellow")
    out.say(found["dir"] or "The deployment", " is ", state, ".")
    if found["inspector"]:
        out.say(f"Inspector: {found['inspector']}")
    if found["up"] and found["processes"]:
        rows = [
            (n, word(p["state"]), p["pid"], p["restarts"]) for n, p in found["processes"].items()
        ]
        out.say()
        out.show(table(("process", "state", "pid", "restarts"), rows))
    out.say()
    draw_saga_types(out, found["sagas"])
    columns = ("participant", "backlog", "under way", "unsent", "held", "last reply")
    queues = [
        (
            name,
            *(p.get(key) for key in ("backlog", "under_way", "unsent", "held")),
            ago(p["last_reply"]),
        )
        for name, p in found["participants"].items()
    ]
    out.say()
    out.show(table(columns, queues))
    for name, participant in found["participants"].items():
        if participant.get("problem"):
            out.say(f"{name}: {participant['problem']}", style="red")
        for complaint in participant["complaints"][:3]:
            what = f"{complaint['message']} for {complaint['saga'] or '?'}"
            out.say(f"{name} did not run {what}: {complaint['reason']}", style="yellow")


def draw_saga_types(out: Output, sagas: dict[str, Json]) -> None:
    def tally(summary: Json | None) -> str:
        flags = (
            {key: summary[key] for key in ("escalated", "disputed", "orphans")} if summary else {}
        )
        return counts(summary["statuses"] | flags) if summary else ""

    rows = [
        (
            name,
            saga["holder"] or text("none", "yellow"),
            saga["checkpoint"],
            saga["lag"],
            tally(saga["summary"]),
            saga["summary"] and format_amount(saga["summary"]["at_risk_cents"]),
        )
        for name, saga in sagas.items()
    ]
    out.show(table(("saga type", "holder", "checkpoint", "lag", "sagas", "at risk"), rows))
    for name, saga in sagas.items():
        for node in saga.get("nodes", ()):
            if node["role"] != "holder":
                obstacle = f": {node['obstacle']}" if node["obstacle"] else ""
                out.say(
                    f"{name}: {node['node']} is a {node['role']} at {node['checkpoint']}{obstacle}"
                )
        if saga.get("live_failed"):
            out.say(
                f"{name}: failed live publications: {saga['live_failed']}; see `sagalab live list`",
                style="yellow",
            )
        if saga.get("problem"):
            out.say(f"{name}: {saga['problem']}", style="red")
        if stall := saga["stall"]:
            _draw_stall(out, name, stall)


def _draw_stall(out: Output, saga_type: str, stall: Json) -> None:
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
    is_named = "dir" in settings.model_fields_set
    directory = LabDirectory(settings.dir) if is_named else LabDirectory.to_inspect()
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
            text_lines = [f"{n} | {plain(line)}" for n, tail in tails.items() for line in tail]
            if text_lines or limit is not None:
                out.report(tails, lambda: print(*text_lines, sep="\n", flush=True))

        print_new(lines)
        while follow:
            time.sleep(4 * _POLL_S)
            print_new(None)


@command("serve", "Deploy", engine=True)
async def serve(
    settings: Settings,
    process: Annotated[str, typer.Argument(help="coordinator, or a participant's name.")],
    saga: Annotated[list[str] | None, typer.Option(help="Only these saga types.")] = None,
    node: Annotated[str | None, typer.Option(help="This process's name in status.")] = None,
    faults: Annotated[Path | None, typer.Option(help="Obey the faults in this directory.")] = None,
) -> None:
    """Run one process against your broker, as Compose and production do."""
    own = {"node": node and parsed("--node", check_name, node), "faults": faults}
    settings = settings.model_copy(update={key: value for key, value in own.items() if value})
    await serving.serve(process, settings, saga or ())
