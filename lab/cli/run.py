"""Commands that play a scenario from start to audit."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...shared import SagalabError, Settings
from ...shared.privacy import write_private
from ...shared.values import Json
from ..directory import LabDirectory
from ..reading.view import open_view
from ..scenarios.junit import write_junit
from ..scenarios.scenario import (
    Scenario,
    check_bounds,
    find_scenario,
    load_scenario,
    shipped_scenarios,
)
from ..scenarios.spec import LabSpec, build_spec
from ..simulation.playing import play_spec, play_twice
from ..terminal.output import Output, table, text, time_taken
from ..terminal.waterfall import draw_trace
from ..traces.trace import Order, load_trace
from .command import command
from .reports import counts, draw_results

PANEL = "Play"
SyncEachWrite = Annotated[
    bool | None,
    typer.Option(help="The lab's broker syncs before it acknowledges; by default, if it can."),
]
Simulate = Annotated[
    bool, typer.Option("--simulate", help="On virtual time: quick, and the same for the same seed.")
]
Check = Annotated[
    bool, typer.Option("--check", help="With --simulate: play twice, and show any difference.")
]


@command("demo", PANEL)
async def demo(settings: Settings, out: Output, sync_each_write: SyncEachWrite = None) -> bool:
    """A short tour: the same faults against the naive and the careful saga."""
    scenario = load_scenario("tour")
    scenario.choose_syncing(sync_each_write)
    out.say("A timeout is an unknown outcome.", style="bold")
    out.show(text(" ".join(scenario.description.split())))
    out.say()
    results = await _compare(scenario, settings, out)
    careful = Settings(dir=Path(results["careful"]["dir"]))
    async with open_view(careful) as view:
        trace = await load_trace(view, "p-1")

    def draw() -> None:
        draw_results(out, results)
        out.say()
        out.say("The naive saga treated a timeout as a failure, so it left these charges in place.")
        out.say("The careful saga waited for evidence. Here is its trace of one purchase:")
        out.say()
        draw_trace(out, trace, Order.TIME)
        out.say()
        out.say("Next: `sagalab show p-1`, `sagalab ui`, `sagalab explore naive-purchase`.")

    out.report({**results, "trace": trace}, draw)
    return not results["careful"]["unmet"] and results["naive"]["audit"]["verdict"] == "fail"


@command("run", PANEL, engine=True)
async def run(
    settings: Settings,
    out: Output,
    name: Annotated[str, typer.Argument(metavar="NAME|FILE", help="See `sagalab scenarios`.")],
    seed: Annotated[int | None, typer.Option(help="Replaces the scenario's.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also play it naively.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Write the checks as JUnit XML.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write one page to send on.")] = None,
    simulate: Simulate = False,
    check: Check = False,
    sync_each_write: SyncEachWrite = None,
) -> bool:
    """Start all processes, play a scenario, audit, and stop."""
    check_is_simulated(check, simulate)
    if check and compare:
        raise SagalabError("give --check or --compare, not both")
    check_bounds("--seed", seed)
    scenario = load_scenario(name)
    scenario.seed = scenario.seed if seed is None else seed
    scenario.choose_syncing(sync_each_write)
    check_writable(junit)
    check_writable(report)
    if compare:
        results = await _compare(scenario, settings, out, simulate)
        result = results["careful"]
    else:
        spec = build_spec(scenario, settings, simulated=simulate)
        directory = directory_for(scenario.name, settings)
        result = await play_with_progress(spec, directory, out, check=check)
        results = {"": result}
    if junit:
        write_junit(junit, [(scenario, result)])
    if report:
        from ..web.reports import run_report

        async with open_view(Settings(dir=Path(result["dir"]))) as view:
            write_private(report, await run_report(view, scenario, results, result))
    out.report(results if compare else result, lambda: draw_run(out, scenario, results, result))
    return has_passed(result)


@command("scenarios", PANEL)
def scenarios(
    out: Output, name: Annotated[str | None, typer.Argument(help="Print this one.")] = None
) -> None:
    """List the shipped scenarios, or print one."""
    if name:
        source = find_scenario(name).read_text(encoding="utf-8-sig")
        return out.report({"name": name, "toml": source}, lambda: print(source, end=""))
    described = {
        name: load_scenario(str(path)).description for name, path in shipped_scenarios().items()
    }
    rows = [(text(name, "bold"), " ".join(about.split())) for name, about in described.items()]
    out.report(described, lambda: out.show(table(("name", "what happens"), rows)))


def directory_for(name: str, settings: Settings) -> LabDirectory:
    is_named = "dir" in settings.model_fields_set
    return LabDirectory(settings.dir) if is_named else LabDirectory.for_run(name)


def check_writable(path: Path | None) -> None:
    """Before the run, so that a mistyped path does not cost one."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        problem = "it is a directory" if path.is_dir() else f"there is no directory {path.parent}"
        raise SagalabError(f"cannot write {path}: {problem}")


def check_is_simulated(check: bool, simulate: bool) -> None:
    if check and not simulate:
        raise SagalabError("--check needs --simulate: no two runs on real processes are the same")


def has_passed(result: Json) -> bool:
    return not (result["unmet"] or result.get("difference"))


async def play_with_progress(
    spec: LabSpec, directory: LabDirectory, out: Output, *, check: bool = False
) -> Json:
    first = "simulating" if spec.is_simulated else "starting the broker and the processes"
    with out.progress(first) as update:
        if check:
            return await play_twice(spec, directory)
        return await play_spec(spec, directory, lambda sagas: update(f"sagas: {counts(sagas)}"))


def draw_run(out: Output, scenario: Scenario, results: dict[str, Json], judged: Json) -> None:
    out.say(text(scenario.name, "bold"), " ", " ".join(scenario.description.split()))
    draw_results(out, results)
    for line in sends_not_taken(judged.get("sends", [])):
        out.say(line, style="yellow")
    for unmet in judged["unmet"]:
        out.say(f"unmet: {unmet}", style="red")
    outcome = text("not as expected", "red") if judged["unmet"] else text("as expected", "green")
    out.say(outcome, f" after {time_taken(judged)}, with seed {judged['seed']}, in {judged['dir']}")
    if judged.get("difference"):
        draw_difference(out, judged["difference"])
    elif "difference" in judged:
        out.say(f"A second run was the same, with the digest {judged['digest'][:16]}.")


def draw_difference(out: Output, difference: Json) -> None:
    where = f"message {difference['message']:,}, on {difference['subject']}"
    out.say(f"A second run differs, first in {where}:", style="red")
    out.say(f"  first:  {difference['first']}")
    out.say(f"  second: {difference['second']}")
    out.say("Look for code that reads the clock, draws a random number or id, or loops over a set.")


def sends_not_taken(sends: list[Json]) -> Iterator[str]:
    """One line for each [[send]] and verdict, however many sagas it went to."""
    alike = defaultdict[tuple[int, str], list[Json]](list)
    for sent in sends:
        if sent["verdict"] not in ("applied", "duplicate"):
            alike[sent["number"], sent["verdict"]].append(sent)
        elif "unanswered" in sent:
            alike[sent["number"], "unanswered"].append(sent | {"note": sent["unanswered"]})
    for (number, verdict), (first, *others) in alike.items():
        more = f" and {len(others):,} more" if others else ""
        what = f"send[{number}], {first['message']} for {first['id']}{more}"
        yield ": ".join(filter(None, (what, verdict, first["note"])))


async def _compare(
    scenario: Scenario, settings: Settings, out: Output, simulate: bool = False
) -> dict[str, Json]:
    """Two labs side by side. The careful one sorts last, so inspection finds it."""
    if settings.nats_url:
        raise SagalabError("two runs cannot share a namespace: run each with its own --namespace")
    policies = {"naive": "naive", "careful": settings.policy}
    specs = {
        side: build_spec(
            scenario, settings.model_copy(update={"policy": policy}), simulated=simulate
        )
        for side, policy in policies.items()
    }
    base = directory_for(scenario.name, settings).path
    paths = {"naive": Path(f"{base}-naive"), "careful": Path(f"{base}.careful")}
    latest = dict.fromkeys(policies, "starting")
    with out.progress("playing it against the naive and the careful saga") as update:

        def show(side: str, sagas: Json) -> None:
            latest[side] = counts(sagas)
            update("; ".join(f"{name}: {words}" for name, words in latest.items()))

        plays = [play_spec(specs[s], LabDirectory(paths[s]), partial(show, s)) for s in policies]
        return dict(zip(policies, await asyncio.gather(*plays), strict=True))
