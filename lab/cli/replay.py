"""The command that checks new code against stored histories before a deploy."""

import asyncio
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from ...coordinator.replay import KINDS, Difference, ReplayReport, replay_histories
from ...coordinator.replay.driver import HANDLER_TIMEOUT, SEEDS
from ...shared import Settings
from ...shared.errors import parsed
from ...shared.questions import Question
from ...shared.values import parse_duration
from ..app import load_app
from ..reading.view import LabView, open_view
from ..terminal.output import Output
from ..wording import counted
from .command import command

# One change of code makes most sagas differ alike, and would bury any that differs otherwise.
_ALIKE_SPELT_OUT = 3


@command("replay", "Deploy")
async def replay(
    settings: Settings,
    out: Output,
    saga_type: Annotated[str, typer.Argument(metavar="TYPE")],
    dir: Annotated[
        Path | None, typer.Option(help="Read the stores in this directory, and ask no coordinator.")
    ] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Leave out settled sagas.")] = False,
    ignore: Annotated[
        list[str] | None, typer.Option(help=f"A kind of difference to allow: {', '.join(KINDS)}.")
    ] = None,
    handler_timeout: Annotated[
        str, typer.Option(help="How long a handler may run.")
    ] = HANDLER_TIMEOUT,
    seeds: Annotated[int, typer.Option(min=1, max=16, help="Hash seeds to try.")] = SEEDS,
) -> bool:
    """Run stored histories under the code of --app, and name each saga that would differ."""
    timeout_s = parsed("--handler-timeout", parse_duration, handler_timeout)
    if dir:  # A deployment's settings name its broker, whose coordinators have other stores.
        settings = settings.model_copy(update={"dir": dir, "nats_url": None})
    # The code comes from the given settings. The view's settings name the app that is deployed.
    saga = load_app(settings).saga(saga_type)
    alike = Counter[tuple[str, ...]]()
    # The differences wait in a file, since there may be one for every saga in the store.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:

        def keep(difference: Difference) -> None:
            kind = (difference.event, *(finding.kind for finding in difference.findings))
            alike[kind] += 1
            shown = (
                replace(difference, findings=()) if alike[kind] > _ALIKE_SPELT_OUT else difference
            )
            print(json.dumps(difference.as_json()) if out.as_json else shown, file=spool)

        async with open_view(settings) as view:
            with out.progress("replaying") as update:
                report = await asyncio.to_thread(
                    replay_histories,
                    saga,
                    _asking(view, view.saga_type(saga_type)),
                    only_open=only_open,
                    ignore=ignore or (),
                    handler_timeout_s=timeout_s,
                    seeds=seeds,
                    on_difference=keep,
                    on_progress=lambda done, total: update(f"replayed {done:,} of {total:,} sagas"),
                )
        spool.seek(0)
        if out.as_json:
            _print_json(report, spool)
        else:
            _draw(out, report, spool, sum(max(0, n - _ALIKE_SPELT_OUT) for n in alike.values()))
    return report.passed


def _asking(view: LabView, saga_type: str) -> Callable[[Question[Any]], Any]:
    """Lets the replay's thread query the store. It ends that thread if the command is cancelled."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()

    def ask(question: Question[Any]) -> Any:
        if task and task.cancelling():
            raise asyncio.CancelledError
        asked = view.ask_saga(saga_type, question)
        return asyncio.run_coroutine_threadsafe(asked, loop).result()

    return ask


def _print_json(report: ReplayReport, differences: IO[str]) -> None:
    totals = {key: value for key, value in report.as_json().items() if key != "differences"}
    sys.stdout.write(f'{json.dumps(totals).removesuffix("}")}, "differences": [')
    for number, line in enumerate(differences):
        sys.stdout.write(f"{',' if number else ''}{line.rstrip()}")
    sys.stdout.write("]}\n")


def _draw(out: Output, report: ReplayReport, differences: IO[str], only_named: int) -> None:
    for line in differences:
        out.say(line.rstrip("\n"), style="" if line.startswith(" ") else "bold")
    if only_named:
        out.say(f"--json has the findings of the {counted(only_named, 'saga')} only named here.")
    out.say(report.summary(), style="green" if report.passed else "red")
    for problem in report.problems():
        out.say(problem, style="red")
    for gap in report.gaps():
        out.say(gap, style="yellow")
