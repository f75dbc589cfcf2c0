"""The command that cuts a failing scenario down to its cause."""

import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...shared import SagalabError, Settings
from ...shared.errors import parsed
from ...shared.values import Json, parse_duration
from ..scenarios.replayable import check_runs_start_empty, keep_settings
from ..scenarios.scenario import Scenario, find_scenario, load_scenario
from ..scenarios.spec import build_spec
from ..shrinking.cuts import Case
from ..shrinking.failure import RunFailure
from ..shrinking.search import FIRST_TRIES, Shrinker
from ..shrinking.trials import Trials
from ..terminal.output import Output
from ..wording import counted
from .command import command
from .run import PANEL, Simulate, SyncEachWrite, check_writable


@command("shrink", PANEL, engine=True)
async def shrink(
    settings: Settings,
    out: Output,
    name: Annotated[str, typer.Argument(metavar="NAME|FILE", help="A scenario that fails.")],
    save: Annotated[Path, typer.Option(help="Where to write the smaller scenario.")],
    budget: Annotated[str, typer.Option(help="How long all the runs may take.")] = "5m",
    repeats: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1000,
            help="How often to play the result, for its rate: 5, or 1 if simulated.",
        ),
    ] = None,
    simulate: Simulate = False,
    sync_each_write: SyncEachWrite = None,
) -> None:
    """Cut a failing scenario down to the fewest rules and sagas that fail in the same way."""
    if not (budget_s := parsed("--budget", parse_duration, budget)):
        raise SagalabError("--budget: give it some time, such as 5m")
    repeats = repeats or (1 if simulate else 5)
    check_writable(save)
    check_runs_start_empty(settings, "shrink")
    path, scenario = find_scenario(name), load_scenario(name)
    if save.exists() and save.samefile(path):
        raise SagalabError(f"--save would overwrite {path}: give another file")
    scenario.choose_syncing(sync_each_write)
    keep_settings(scenario, settings)
    build_spec(scenario, settings, simulated=simulate)
    given = Case.of(scenario.as_table())
    began, said = time.monotonic(), set[str]()

    def write(failure: RunFailure, case: Case, rate: str = "") -> Scenario:
        description = f"{path.name}, shrunk. It fails in that {failure}. {rate}".strip()
        small = trials.scenario(replace(case, rest=case.rest | {"description": description}))
        save.write_text(small.to_toml(), encoding="utf-8")
        return small

    def on_smaller(failure: RunFailure, case: Case) -> None:
        write(failure, case)  # An interrupted search leaves the best that it has found.
        if (line := f"{_size(case)}: {failure}") not in said:
            said.add(line)
            out.say(line)

    with out.progress("playing it") as update:
        trials = Trials(
            path, settings, lambda n, case: update(f"run {n}: {_size(case)}"), simulated=simulate
        )
        search = Shrinker(
            trials.play,
            budget_s=budget_s,
            repeats=repeats,
            first_tries=1 if simulate else FIRST_TRIES,
            on_smaller=on_smaller,
        )
        kept = ""
        try:
            shrunk = await search.shrink(given)
            kept = shrunk.dir
        except SagalabError as error:
            kept = trials.latest_directory
            raise SagalabError(f"{path}: {error}") from None
        finally:
            trials.delete_all_but(kept)
    rate = (
        "Simulated, it fails in that way every time."
        if simulate and shrunk.played and shrunk.failed == shrunk.played
        else f"It failed in that way in {shrunk.failed} of {shrunk.played} more runs."
        if shrunk.played
        else "It failed once, and no time was left to see how often it does."
    )
    small = write(shrunk.failure, shrunk.case, rate)
    result: Json = {
        "saved": str(save),
        "failure": str(shrunk.failure),
        "before": {"rules": len(given.fault), "sagas": given.sagas},
        "after": {"rules": len(small.fault), "sagas": shrunk.case.sagas},
        "rules": [str(rule) for rule in small.fault],
        "failed": shrunk.failed,
        "played": shrunk.played,
        "simulated": simulate,
        "finished": shrunk.is_finished,
        "runs": shrunk.runs,
        "seconds": round(time.monotonic() - began, 2),
        "dir": shrunk.dir,
    }
    if simulate:
        result["cpu_seconds"] = round(trials.cpu_s + time.process_time(), 2)

    def draw() -> None:
        took = f"in {shrunk.runs} runs and {result['seconds']:.0f} s"
        out.say()
        out.say(f"From {_size(given)} to {_size(shrunk.case)}, {took}.", style="bold")
        for rule in result["rules"]:
            out.say(f"  {rule}")
        out.say(rate, style="" if shrunk.failed == repeats else "yellow")
        if not shrunk.is_finished:
            out.say(f"The budget ran out. To go on, shrink {save} in turn.", style="yellow")
        words = ["sagalab", "run", str(save), *(["--simulate"] if simulate else [])]
        out.say(f"To play it: {_where_the_app_is(small, save)}{shlex.join(words)}")
        out.say(f"A run in which it failed is in {shrunk.dir}")

    out.report(result, draw)


def _size(case: Case) -> str:
    return f"{counted(len(case.fault), 'rule')} and {counted(case.sagas, 'saga')}"


def _where_the_app_is(scenario: Scenario, save: Path) -> str:
    """A scenario's code is looked for beside it, and the smaller one may be saved elsewhere."""
    directory = scenario.directory
    assert directory, "it was read from a file"
    modules = (name.rpartition(":")[0] for name in (scenario.app or "", scenario.policy))
    tops = [module.split("/")[0].split(".")[0] for module in modules if module]
    is_beside = any((directory / name).exists() for top in tops for name in (top, f"{top}.py"))
    if not is_beside or directory in (save.resolve().parent, Path.cwd()):
        return ""
    return f"SAGALAB_APP_DIR={shlex.quote(str(directory))} "
