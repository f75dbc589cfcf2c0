"""The command that plays random schedules of faults."""

import secrets
import shutil
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from ...shared import SagalabError, Settings
from ...shared.values import Json
from ..app import load_app
from ..chaos.reach import never_reached
from ..chaos.schedule import schedule, without_ledger
from ..chaos.workload import PURCHASES, SAGAS, has_own_sagas
from ..directory import LabDirectory
from ..scenarios.junit import write_junit
from ..scenarios.replayable import check_runs_start_empty, keep_settings
from ..scenarios.result import unmet
from ..scenarios.scenario import SAGAS_MAX, Scenario, check_bounds
from ..scenarios.spec import LabSpec, build_spec
from ..shrinking.failure import read_failures
from ..simulation.playing import play_spec, play_twice
from ..simulation.side_by_side import cores, in_order
from ..terminal.output import Output, text, time_taken
from .command import command
from .reports import counts
from .run import (
    PANEL,
    Check,
    Simulate,
    SyncEachWrite,
    check_is_simulated,
    check_writable,
    directory_for,
    draw_difference,
    draw_run,
    has_passed,
    play_with_progress,
)

SEEDS_MAX = 10_000


class _Asked(NamedTuple):
    save: Path | None
    junit: Path | None
    check: bool


@command("chaos", PANEL, engine=True)
async def chaos(
    settings: Settings,
    out: Output,
    seed: Annotated[int | None, typer.Option(min=0, help="By default, a new one.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=SEEDS_MAX, help="Play this many, from --seed on.")
    ] = None,
    purchases: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=SAGAS_MAX // 2,
            help=f"{PURCHASES} by default. A fifth as many transfers join them.",
        ),
    ] = None,
    sagas: Annotated[
        int | None,
        typer.Option(min=1, max=SAGAS_MAX // 2, help=f"How many of --app's; {SAGAS} by default."),
    ] = None,
    brokers: Annotated[int, typer.Option(help="1, or 3 for a cluster.")] = 1,
    next_app: Annotated[
        str | None, typer.Option(help="Code to deploy during each run, as module:attribute.")
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(help="Write the schedule. With --seeds, a directory for those that fail."),
    ] = None,
    junit: Annotated[Path | None, typer.Option(help="Write the checks as JUnit XML.")] = None,
    simulate: Simulate = False,
    check: Check = False,
    sync_each_write: SyncEachWrite = None,
) -> bool:
    """Play a random schedule of faults, heal, wait for every saga to settle, and audit."""
    check_is_simulated(check, simulate)
    check_writable(junit)
    check_bounds("--seed", seed)
    if brokers not in (1, 3):
        raise SagalabError(f"--brokers: give 1, or 3 for a cluster, not {brokers}")
    if sagas and (purchases or not settings.app):
        raise SagalabError("give --sagas with --app, or --purchases for the shipped sagas")
    seed = secrets.randbelow(10**6) if seed is None else seed
    app, own_broker = load_app(settings), not settings.nats_url
    if not (sagas or purchases or (settings.app and has_own_sagas(app))):
        purchases = PURCHASES

    def spec_for(seed: int) -> LabSpec:
        scenario = schedule(
            app,
            seed,
            sagas=sagas or SAGAS,
            purchases=purchases,
            brokers=brokers,
            own_broker=own_broker,
            is_simulated=simulate,
            next_app=next_app,
        )
        scenario.choose_syncing(sync_each_write)
        keep_settings(scenario, settings)
        return build_spec(scenario, settings, simulated=simulate)

    asked = _Asked(save, junit, check)
    if seeds is None:
        return await _one_seed(spec_for(seed), settings, out, asked)
    return await _many_seeds(spec_for, range(seed, seed + seeds), settings, out, asked)


async def _one_seed(spec: LabSpec, settings: Settings, out: Output, asked: _Asked) -> bool:
    scenario, (save, junit, check) = spec.scenario, asked
    check_writable(save)
    # Both come first, so that a run that has to be interrupted can be repeated too.
    _write(scenario, save)
    out.say(f"Seed {scenario.seed}: {len(scenario.fault)} fault rules.")
    directory = directory_for(scenario.name, settings)
    result = _judge(spec, await play_with_progress(spec, directory, out, check=check))
    _write(scenario, save)
    result |= {"schedule": str(save or result["schedule"])}
    if junit:
        write_junit(junit, [(scenario, result)])

    def draw() -> None:
        draw_run(out, scenario, {"": result}, result)
        out.say(f"To play it again: sagalab run {result['schedule']}{_flag(result)}")
        if result["unmet"]:
            _advise(out, result)

    out.report(result, draw)
    return has_passed(result)


async def _many_seeds(
    spec_for: Callable[[int], LabSpec],
    seeds: range,
    settings: Settings,
    out: Output,
    asked: _Asked,
) -> bool:
    save, junit, check = asked
    if len(seeds) > 1:
        check_runs_start_empty(settings, "--seeds")
    is_simulated = spec_for(seeds[0]).is_simulated  # Bad input must leave no directory behind.
    if save:
        if save.is_file():
            raise SagalabError(f"with --seeds, --save names a directory, and {save} is a file")
        save.mkdir(parents=True, exist_ok=True)
    is_named = "dir" in settings.model_fields_set

    async def play_seed(seed: int) -> tuple[Scenario, Json]:
        spec = spec_for(seed)
        scenario = spec.scenario
        saved, directory = (
            (save or Path()) / f"{scenario.name}.toml",
            directory_for(scenario.name, settings),
        )
        if is_named:
            directory = LabDirectory(settings.dir / scenario.name)
        try:
            if is_simulated:
                result = await (play_twice if check else play_spec)(spec, directory)
            else:
                result = await play_with_progress(spec, directory, out)
        except SagalabError as error:
            _write(scenario, saved)
            raise SagalabError(f"seed {seed}, saved as {saved}: {error}") from None
        if not has_passed(result := _judge(spec, result)):
            _write(scenario, saved)
            result["schedule"] = str(saved)
        elif is_simulated and not (is_named or result["timed_out"]):
            # Thousands would fill the disk, and the seed gives the same run again.
            shutil.rmtree(directory.path)
            result |= {"dir": None, "schedule": None}
        return scenario, result

    # Real runs would disturb each other's timing.
    results = in_order(play_seed, seeds, at_once=cores() if is_simulated else 1)
    played: list[tuple[Scenario, Json]] = []
    try:
        async with aclosing(results):
            async for scenario, result in results:
                played.append((scenario, result))
                await _draw_seed(out, result, f"{len(played):,} of {len(seeds):,}")
    finally:
        if junit and played:
            write_junit(junit, played)
    runs = [result for _, result in played]
    failed = [run for run in runs if not has_passed(run)]
    unreached = never_reached(runs)

    def draw() -> None:
        out.say(f"{len(runs) - len(failed):,} of {len(runs):,} seeds passed.", style="bold")
        for name, why in runs[-1]["audit"]["not_audited"].items():
            out.say(f"{name} is not audited: {why}", style="yellow")
        for key, names in unreached.items():
            if names:
                out.say(f"{key.replace('_', ' ')} in any seed: {', '.join(names)}", style="yellow")
        if unexpected := [run for run in failed if run["unmet"]]:
            _advise(out, unexpected[0])

    summary = {"failed": [run["seed"] for run in failed], **unreached}
    out.report({"runs": runs, **summary}, draw)
    return not failed


def _judge(spec: LabSpec, result: Json) -> Json:
    """The run's result, with the path of the schedule that is kept in its directory."""
    scenario, findings = spec.scenario, result["audit"]
    # Only a participant that has no ledger at all is excused, and only if a saga has used it.
    excused = {*without_ledger(spec.app, spec.saga_types), *result.get("resolved", ())}
    is_excused = findings["not_audited"].keys() <= excused
    if scenario.expect.audit != "pass" and (findings["verdict"] == "pass" or not is_excused):
        scenario.expect.audit = "pass"
        result["unmet"] = unmet(scenario.expect, result)
    # Shortening every timer is right also for an app that turns out to have none.
    result["never_armed"] = [name for name in result["never_armed"] if not name.endswith(".*")]
    kept = Path(result["dir"]) / f"{scenario.name}.toml"
    _write(scenario, kept)
    return result | {"schedule": str(kept)}


def _write(scenario: Scenario, path: Path | None) -> None:
    if path:
        path.write_text(scenario.to_toml(), encoding="utf-8")


async def _draw_seed(out: Output, result: Json, place: str) -> None:
    sagas = counts(result["sagas"] | result["statuses"])
    facts = f"{sagas}; {result['faults_fired']:,} faults, {time_taken(result)}; {place}"
    if failures := await read_failures(result):
        verdict = text(f"failed: {next(iter(failures))}", "red")
        out.say(f"Seed {result['seed']} ", verdict, f" ({facts}). Saved as {result['schedule']}")
    elif result.get("difference"):
        verdict = text("does not repeat", "red")
        out.say(f"Seed {result['seed']} ", verdict, f" ({facts}). Saved as {result['schedule']}")
        draw_difference(out, result["difference"])
    else:
        out.say(f"Seed {result['seed']} ", text("passed", "green"), f" ({facts})")
        if result["timed_out"]:
            out.say(
                f"  It never became idle, and `run_for` ended it: {result['dir']}", style="yellow"
            )


def _advise(out: Output, result: Json) -> None:
    if result["sagas"]["open"]:
        out.say(f"To see what the open sagas wait for: sagalab list --dir {result['dir']}")
    out.say(
        f"To find the cause: sagalab shrink {result['schedule']} --save small.toml{_flag(result)}"
    )


def _flag(result: Json) -> str:
    return " --simulate" if result.get("simulated") else ""
