"""Commands that run a saga's handlers with no broker: drill, explore, and the exercise."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...coordinator import Saga
from ...coordinator.core.family import with_children
from ...shared import SagalabError, Settings
from .. import exercise
from ..app import POLICIES, SHIPPED_SAGAS, import_attribute, load_app, load_saga
from ..drill import Drill, DrillStep, orderings
from ..terminal.output import Output, table, text, word
from .command import command
from .run import check_writable

if TYPE_CHECKING:
    from ..explore import Report

PANEL = "Without a broker"
SAGA_HELP = (
    "A shipped saga (purchase, workflow-purchase, naive-purchase, transfer) or module:Class."
)
SagaName = Annotated[str, typer.Argument(metavar="SAGA", help=SAGA_HELP)]


@command("drill", PANEL)
def drill(
    out: Output,
    events: Annotated[
        list[str] | None,
        typer.Argument(metavar="EVENT...", help="Such as: timeout payment.succeeded"),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Derive every ordering.")] = False,
    saga: Annotated[str, typer.Option(help=SAGA_HELP)] = "purchase",
) -> None:
    """Trace events through the real saga, and see what each one establishes."""
    if every == bool(events):
        raise SagalabError("give either events, such as `timeout payment.succeeded`, or --all")
    if every:
        found = orderings(load_saga(saga))
        data = {"orderings": [{"steps": [step.as_json() for step in one]} for one in found]}
        return out.report(data, lambda: _draw_orderings(out, found))
    names = " ".join(events or ()).replace(",", " ").split()
    played = Drill(load_saga(saga), names)
    out.report(
        {"steps": [step.as_json() for step in played.steps]},
        lambda: _draw_steps(out, [played.start, *played.steps]),
    )


def _draw_steps(out: Output, steps: list[DrillStep]) -> None:
    columns = ("event", "verdict", "establishes", "sends", "status", "unknown", "due")
    rows = [
        (
            step.event,
            word(step.verdict),
            ", ".join(f"{fact}: {value}" for fact, value in step.facts.items())
            or text(f"nothing: {step.note}" if step.verdict == "rejected" else "", "dim"),
            ", ".join(step.sent),
            word(step.standing.status),
            ", ".join(step.standing.unknown),
            ", ".join(step.standing.due),
        )
        for step in steps
    ]
    out.show(table(columns, rows))
    if disputed := steps[-1].standing.disputed:
        out.say(f"disputed, so an operator must resolve it: {', '.join(disputed)}", style="red")


def _draw_orderings(out: Output, found: list[list[DrillStep]]) -> None:
    rows, kinds = [], Counter[tuple[str, int]]()
    for number, steps in enumerate(found, 1):
        status = steps[-1].standing.status if steps else "as it started"
        undone = sorted({name for step in steps for name in step.standing.due})
        kinds[status, len(undone)] += 1
        events = ", ".join(step.event for step in steps)
        rows.append((number, events, word(status), ", ".join(undone)))
    out.show(table(("", "events", "status", "compensations"), rows))
    summary = [
        f"{count} {status}" + (f" with {undone} compensated" if undone else "")
        for (status, undone), count in sorted(kinds.items())
    ]
    out.say(f"{len(found)} orderings: {', '.join(summary)}")


@command("explore", PANEL)
def explore(
    out: Output,
    name: SagaName,
    save: Annotated[
        Path | None, typer.Option(help="Write the shortest counterexample as a scenario.")
    ] = None,
    app: Annotated[
        str | None, typer.Option(help="For --save: the saga's app, as module:attribute.")
    ] = None,
    diagram: Annotated[Path | None, typer.Option(help="Write the Mermaid state diagram.")] = None,
    invariant: Annotated[
        list[str] | None, typer.Option(help="A rule of your own, as module:function.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A built-in rule to leave out.")] = None,
    depth: Annotated[int | None, typer.Option(help="The most events in one ordering.")] = None,
    states: Annotated[int | None, typer.Option(help="The most states to visit.")] = None,
    refusals: Annotated[int | None, typer.Option(help="The most refusals of one step.")] = None,
    rounds: Annotated[int | None, typer.Option(help="The most rounds of a workflow.")] = None,
    losses: Annotated[bool, typer.Option(help="Require it to settle despite losses.")] = True,
    reduce: Annotated[
        list[str] | None, typer.Option(help="A reduction to use beside the default ones, or all.")
    ] = None,
    no_reduce: Annotated[
        list[str] | None, typer.Option("--no-reduce", help="A reduction to switch off, or all.")
    ] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Also exit 1 if the search is not exhausted.")
    ] = False,
) -> bool:
    """Check every ordering of messages, duplicates, losses and deadlines."""
    from .. import explore as explorer
    from ..explore.report import playable
    from ..explore.scenario_export import to_scenario

    saga = load_saga(name)
    check_writable(save)
    check_writable(diagram)
    where = _where_to_find(name, saga, app) if save else {}
    limits = {"depth": depth, "states": states, "refusals": refusals, "rounds": rounds}
    given = {key: limit for key, limit in limits.items() if limit is not None}
    invariants = [_load_invariant(spec) for spec in invariant or ()]
    with out.progress("exploring") as update:
        report = explorer.explore(
            saga,
            invariants=invariants,
            ignore=ignore or (),
            bounds=explorer.Bounds(**given, losses=losses),
            on_progress=lambda count: update(f"{count:,} states"),
            reductions=_reductions(saga, reduce or [], no_reduce or []),
        )
        traced = [violation for violation in report.violations if violation.trace]
        chosen = playable(report, traced[0], invariants) if save and traced else None
    if diagram:
        diagram.write_text(report.diagram, encoding="utf-8")
    saved = save if chosen else None
    if saved and chosen:
        saved.write_text(to_scenario(saga, chosen, **where).to_toml(), encoding="utf-8")

    def draw() -> None:
        _draw_report(out, name, report, saved)
        if save and traced and not saved:
            why = "a search with the real children met its bounds before it found this"
            out.say(f"{save} was not written: {why}", style="yellow")

    out.report(report.as_json() | {"saved": saved}, draw)
    return not report.violations and (report.exhausted or not exhaustive)


def _reductions(saga: type[Saga], added: list[str], removed: list[str]) -> frozenset[str]:
    from ..explore.reductions import REDUCTIONS, default_reductions, named

    on, off = (named(REDUCTIONS if "all" in names else names) for names in (added, removed))
    return (default_reductions(saga) | on) - off


def _where_to_find(name: str, saga: type[Saga], app: str | None) -> dict[str, str]:
    """The scenario keys that make a run use this saga class and its participants."""
    saga_type = saga.definition.type
    where = {"app": app} if app else {}
    if saga_type == "purchase":
        where["policy"] = next((key for key, one in POLICIES.items() if one is saga), name)
    elif not app and saga not in SHIPPED_SAGAS.values():
        where["app"] = name
    loaded = load_app(Settings.model_validate(where))
    if loaded.sagas.get(saga_type) is not saga:
        raise SagalabError(f"--app {app} does not hold {name}")
    needed = {op.participant for one in with_children([saga]) for op in one.definition.operations}
    if not app and (missing := sorted(needed - loaded.participants.keys())):
        raise SagalabError(
            f"--save needs --app module:attribute, to run {' and '.join(missing)} beside the saga"
        )
    return where


def _load_invariant(spec: str) -> Any:
    if not callable(found := import_attribute(spec)):
        raise SagalabError(f"{spec} is not a function")
    return found


def _draw_report(out: Output, name: str, report: "Report", saved: Path | None) -> None:
    bounds = report.bounds
    reach = text("exhausted", "green") if report.exhausted else text("not exhausted", "yellow")
    out.say(text(name, "bold"), f": {report.states:,} states, {report.depth} events deep, ", reach)
    if report.has_more_rounds:
        out.say(
            f"only rounds 1 to {bounds.rounds} were explored, since the next begins in a new "
            "state; --rounds sets the bound",
            style="yellow",
        )
    out.say(
        f"bounds: {bounds.depth} events, {bounds.states:,} states, {bounds.refusals} refusals "
        f"of a step; any number of duplicates{' and losses' if bounds.losses else ''}"
    )
    out.say(f"reductions: {', '.join(report.reductions) or 'none'}")
    for child in dict.fromkeys(check["saga"] for check in report.children):
        checks = [check for check in report.children if check["saga"] == child]
        requests = f"{len(checks)} request{'s' if len(checks) > 1 else ''}"
        states = sum(check["states"] for check in checks)
        out.say(f"the child {child} was checked on its own: {requests}, {states:,} of the states")
    out.say(f"it can end as: {', '.join(report.endings) or 'nothing'}")
    for gap in report.gaps():
        out.say(gap, style="yellow")
    for lines in report.unreached:
        out.say(f"no ordering runs {lines}", style="yellow")
    for violation in report.violations:
        out.say()
        out.say(text(violation.rule, "bold red"), f": {violation.detail}")
        if violation.child:
            out.say(f"  Found in {violation.child}, under a parent that stands for any parent.")
        for number, line in enumerate(violation.story, 1):
            out.say(f"  {number}. {line}")
    if not report.violations:
        verdict = f"no violation of {len(report.rules)} rules"
        if report.exhausted and not (report.unreached or report.has_more_rounds):
            out.say(verdict, style="green")
        else:
            out.say(f"{verdict} in the part that was explored", style="yellow")
    if saved:
        out.say()
        out.say(f"Watch the first on real processes: sagalab run {saved}")


@command("check", PANEL)
def check(out: Output, name: SagaName) -> bool:
    """Grade a purchase saga on the drill cases, by the commands it sends and its status."""
    cases, failures = exercise.grade(load_saga(name))
    passed = cases - len(failures)

    def draw() -> None:
        out.say(f"{passed} of {cases} cases pass", style="red" if failures else "green")
        if not failures:
            return out.say(f"Now with lost messages too: sagalab explore {name}")
        events, problem, why = failures[0]
        out.say(f"The shortest failure: after {', '.join(events) or 'the start'}, {problem}.")
        out.say(f"Why: {why}.")
        if events:
            out.say(f"See the right answer: sagalab drill {' '.join(events)}")

    data = {"cases": cases, "passed": passed, "failures": [one._asdict() for one in failures]}
    out.report(data, draw)
    return not failures
