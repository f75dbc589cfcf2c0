"""The command that plays a scenario for each of several values, and compares the runs."""

import shlex
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from ...shared import SagalabError, Settings
from ...shared.privacy import write_private
from ...shared.values import Json
from ..directory import LabDirectory
from ..scenarios.scenario import check_bounds, load_scenario
from ..sweeps.sweep import PlannedRun, Sweep
from ..sweeps.variations import Variation
from ..terminal.output import Output, table, text
from ..terminal.sweep import HEADINGS, figures, footnotes
from .command import command
from .reports import counts, draw_violations, remarks_on, verdict_of
from .run import PANEL, Simulate, SyncEachWrite, check_writable, sends_not_taken

_VIOLATIONS_SHOWN = 3


@command("sweep", PANEL, engine=True)
async def run_sweep(
    settings: Settings,
    out: Output,
    name: Annotated[str, typer.Argument(metavar="NAME|FILE", help="See `sagalab scenarios`.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(help="KEY=VALUE,VALUE, such as timing.timeout=500ms,2s. Twice for pairs."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Replaces the scenario's.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write one page to send on.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Write the plot alone, as SVG.")] = None,
    simulate: Simulate = False,
    sync_each_write: SyncEachWrite = None,
) -> bool:
    """Play a scenario for each value of a key, and compare what each costs."""
    check_bounds("--seed", seed)
    scenario, varying = load_scenario(name), [Variation.parse(one) for one in vary or ()]
    if seed is not None:
        if any(variation.path == ["seed"] for variation in varying):
            raise SagalabError("give --seed or --vary seed, not both")
        scenario.seed = seed
    if sync_each_write is not None and any("sync_each_write" in one.path for one in varying):
        raise SagalabError("give the flag for syncing or --vary it, not both")
    scenario.choose_syncing(sync_each_write)
    sweep = Sweep(scenario, settings, varying, simulated=simulate)
    check_writable(report)
    check_writable(plot)
    if report and plot and report.resolve() == plot.resolve():
        raise SagalabError(f"--report and --plot would both write {plot}")
    await _play_all(sweep, settings, out)
    remarks = _remarks(sweep)
    # The figures come first, so that a failure to write a file does not lose them.
    out.report({"runs": sweep.runs}, lambda: _draw(out, sweep, remarks))
    if plot:
        from ..web.sweep_plot import sweep_svg

        plot.write_text(sweep_svg(sweep), encoding="utf-8")
    if report:
        from ..web.sweep_report import sweep_report

        write_private(report, await sweep_report(sweep, remarks))
    # The counts in [expect] are bound to differ from value to value, but the audit must hold.
    return all(run["audit"]["verdict"] == scenario.expect.audit for run in sweep.runs)


async def _play_all(sweep: Sweep, settings: Settings, out: Output) -> None:
    total, is_named = len(sweep.trials), "dir" in settings.model_fields_set
    named = [LabDirectory(settings.dir / f"run-{index + 1}") for index in range(total)]
    if is_named and (used := [directory for directory in named if directory.is_lab]):
        raise SagalabError(f"{used[0].path} holds a lab already; a sweep needs a fresh directory")
    first = "simulating" if sweep.is_simulated else "starting the broker and the processes"
    log = Console(stderr=True, soft_wrap=True)
    for index, trial in enumerate(sweep.trials):
        fresh = LabDirectory.for_run(f"{sweep.scenario.name}-{index + 1}")
        which = f"run {index + 1} of {total}, {trial.label}"
        with out.progress(f"{which}: {first}") as update:
            show = partial(_show_progress, update, which)
            run = await sweep.play_next(named[index] if is_named else fresh, show)
        log.print(text(f"{which}: {counts(run['sagas'])}, in {run['dir']}", "dim"))


def _show_progress(update: Callable[[str], None], which: str, sagas: Json) -> None:
    update(f"{which}: {counts(sagas)}")


def _remarks(sweep: Sweep) -> list[str]:
    """Each remark once, with the runs that it is about."""
    unarmed = sweep.unarmed_keys()
    trials = defaultdict[str, list[PlannedRun]](list)
    for trial, run in zip(sweep.trials, sweep.runs, strict=True):
        for remark in (*remarks_on(run), *sends_not_taken(run["sends"])):
            trials[remark].append(trial)
    return [
        *(f"no saga armed the deadline of {key}, so its value changed nothing" for key in unarmed),
        *(f"{sweep.describe(some)}: {remark}" for remark, some in trials.items()),
    ]


def _draw(out: Output, sweep: Sweep, remarks: list[str]) -> None:
    scenario, played = sweep.scenario, list(zip(sweep.trials, sweep.runs, strict=True))
    out.say(text(scenario.name, "bold"), " ", " ".join(scenario.description.split()))
    out.say()
    _draw_table(out, sweep)
    out.say()
    for note in footnotes(sweep.runs):
        out.say(note, style="dim")
    for remark in remarks:
        out.say(remark, style="yellow")
    for trial, run in played:
        if run["audit"]["violations"] or trial is sweep.trials[0]:
            about = {"run_name": trial.label, "directory": run["dir"]}
            draw_violations(out, run["audit"], _VIOLATIONS_SHOWN, **about)
    if unmet := [trial for trial, run in played if run["unmet"]]:
        out.say(f"{sweep.describe(unmet)}: not as [expect] says")
    trial, run = max(played, key=lambda pair: pair[1]["measures"]["needlessly_cancelled"])
    if saga := run["measures"]["typical_needless"]:
        out.say(f"To see a saga that {trial.label} cancelled needlessly:")
        out.say(f"  sagalab trace {saga['id']} --dir {shlex.quote(run['dir'])}")


def _draw_table(out: Output, sweep: Sweep) -> None:
    """A row for each run or, where the terminal is too narrow for that, a column."""
    headings = [*(variation.key for variation in sweep.varying), *HEADINGS, "audit"]
    rows = [_cells(sweep, *played) for played in zip(sweep.trials, sweep.runs, strict=True)]
    wide = table(headings, rows, compact=True)
    for column, heading in zip(wide.columns, headings, strict=True):
        column.header = Text("\n").join(map(text, heading.rsplit(" ", 1)))
    unlimited = out.console.options.update_width(10_000)
    if out.console.measure(wide, options=unlimited).maximum <= out.console.width:
        return out.show(wide)
    per_table = max(1, (out.console.width - max(map(len, headings))) // 14)
    for start in range(0, len(rows), per_table):
        turned = zip(
            (text(h, "dim") for h in headings), *rows[start : start + per_table], strict=True
        )
        if start:
            out.say()
        out.show(table((), turned, compact=True))


def _cells(sweep: Sweep, trial: PlannedRun, run: Json) -> list[Text]:
    return [
        *(text(value.typed, "bold") for value in trial.values.values()),
        *(Text("\n").join(map(text, lines)) for lines in figures(run["measures"], sweep.runs)),
        verdict_of(run["audit"]),
    ]
