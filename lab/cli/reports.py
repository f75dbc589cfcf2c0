"""The audit and the result of a run, in the terminal."""

import shlex
from collections.abc import Mapping

from rich.text import Text

from ...shared.values import Json
from ..audit.rules import AuditResult
from ..status.backlog import stall_in_words
from ..terminal.output import Output, table, text, time_taken, word
from ..wording import tallied

_VIOLATIONS_SHOWN = 10


def counts(named: Mapping[str, int]) -> str:
    return ", ".join(tallied(count, name) for name, count in named.items() if count) or "none"


def _count_lines(named: Mapping[str, int]) -> Text:
    lines = [text(tallied(count, name)) for name, count in named.items() if count]
    return Text("\n").join(lines) or text("none")


def verdict_of(findings: AuditResult) -> Text:
    parts = [word(findings["verdict"])]
    if found := len(findings["violations"]):
        parts.append(text(f", {found:,} violation{'s' if found > 1 else ''}"))
    if findings["open"]:
        parts.append(text(f", {findings['open']:,} open"))
    if committed := findings["committed"]:
        parts.append(text(f" ({committed:,} fully committed)"))
    if on_their_way := findings["domain_events"]["on_their_way"]:
        parts.append(text(f", domain events on their way: {on_their_way:,}"))
    if findings["exposure"] != "0.00":
        parts.append(text(f", exposure {findings['exposure']}"))
    return Text.assemble(*parts)


def draw_violations(
    out: Output,
    findings: AuditResult,
    limit: int | None = _VIOLATIONS_SHOWN,
    *,
    run_name: str = "",
    directory: str = "",
) -> None:
    if violations := findings["violations"]:
        shown = violations[:limit]
        out.say()
        if run_name:
            out.say(f"What the audit found in the {run_name} run:")
        rows = [(v["saga"], text(v["rule"], "red"), v["detail"], v["amount"]) for v in shown]
        out.show(table(("saga", "rule", "found", "amount"), rows))
        if more := len(violations) - len(shown):
            out.say(f"and {more:,} more. To list them all:")
            out.say("  sagalab audit", f" --dir {shlex.quote(directory)}" if directory else "")
    if keeping := findings["keeping"]:
        kept = [*findings["kept"].items()][:limit]
        out.say(f"Cancelled or terminated sagas that leave steps standing: {keeping:,}")
        out.show(table(("saga", "kept"), [(saga, ", ".join(steps)) for saga, steps in kept]))
        if more := keeping - len(kept):
            out.say(f"and {more:,} more. `sagalab show` gives those of any saga.")
    if pruned := findings.get("pruned_workflows"):
        blind = "Their plans are gone, so a missing effect of theirs would not be noticed."
        out.say(f"Pruned workflows: {pruned:,}. {blind}", style="yellow")
    for name, why in findings["not_audited"].items():
        out.say(f"{name} is not audited: {why}", style="yellow")


def draw_results(out: Output, results: Mapping[str, Json]) -> None:
    """One run, or several side by side under their names."""
    runs = results.values()
    # Columns side by side are narrow, so there each count gets a line of its own.
    listed = _count_lines if len(results) > 1 else counts
    rows = [
        ("sagas", *(listed(run["sagas"] | run["statuses"]) for run in runs)),
        ("events", *(listed(run["events"]) for run in runs)),
        ("ledgers", *(listed(run["ledgers"]) for run in runs)),
        ("faults", *(f"{run['faults_fired']:,} fired" for run in runs)),
        ("audit", *(verdict_of(run["audit"]) for run in runs)),
    ]
    out.show(table(("", *results), [(text(label, "dim"), *cells) for label, *cells in rows]))
    for name, run in results.items():
        draw_violations(out, run["audit"], run_name=name, directory=run["dir"])
        prefix = f"{name}: " if name else ""
        for failed in run.get("checks", [])[:_VIOLATIONS_SHOWN]:
            out.say(prefix, ": ".join(filter(None, failed.values())), style="red")
        for remark in remarks_on(run):
            out.say(prefix, remark, style="yellow")


def remarks_on(run: Json) -> list[str]:
    remarks = [
        f"not confirmed: {fault['rule']}: {fault['failure']}"
        if fault["failure"]
        else f"never fired: {fault['rule']}"
        for fault in run["faults"]
        if not fault["fired"]
    ]
    for name in run.get("never_armed", ()):
        remarks.append(f"no saga armed a deadline {name!r}, so its timing changed nothing")
    if never_sent := run.get("never_sent"):
        remarks.append(f"never sent: {', '.join(never_sent)}")
    remarks += run.get("option_doubts", ())
    if held := run["released_at_end"]:
        remarks.append(f"messages that a fault still held at the end, now released: {held:,}")
    if run["timed_out"]:
        remarks.append(f"stopped after {time_taken(run)} by `run_for`, before all had settled")
    if waiting := run["not_accepted"]:
        remarks.append(f"starts that were not accepted by then: {waiting:,}")
    for name, latest in run["complaints"].items():
        remarks.append(
            f"{name}: {latest['message']} for {latest['saga']} did not go through: "
            f"{latest['reason']}"
        )
    for saga_type, stall in run["stalls"].items():
        remarks.append(f"{stall_in_words(saga_type, stall)}: {stall['error']}")
    return remarks
