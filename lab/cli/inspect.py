"""Commands that read a lab, running or finished."""

import csv
import json
import sys
import time
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ...shared.errors import SagalabError, suggest
from ...shared.values import format_amount
from ..audit import audit
from ..mermaid import as_mermaid
from ..story import load_story
from ..trace import load_trace, stored_spans
from ..view import LabView
from .command import SagaType, command, seconds
from .output import Output, ago, span_of, table, text, word
from .reports import counts, draw_violations, verdict_of
from .run import check_writable
from .waterfall import draw_trace

Json = dict[str, Any]

PANEL = "Inspect"
_LISTED_MAX = 50

SagaId = Annotated[str, typer.Argument(metavar="ID")]
Status = Annotated[str | None, typer.Option(help="A status, or: open, settled.")]
Escalated = Annotated[bool, typer.Option("--escalated", help="Only escalated sagas.")]
Disputed = Annotated[bool, typer.Option("--disputed", help="Only disputed sagas.")]
OlderThan = Annotated[str | None, typer.Option(help="Started at least this long ago, such as 5m.")]
WaitingFor = Annotated[str | None, typer.Option(help="A step or compensation, or: operator.")]


@command("list", PANEL)
async def list_sagas(
    view: LabView,
    out: Output,
    saga_type: SagaType = None,
    status: Status = None,
    escalated: Escalated = False,
    disputed: Disputed = False,
    older_than: OlderThan = None,
    waiting_for: WaitingFor = None,
    orphans: Annotated[bool, typer.Option("--orphans", help="Events with no saga yet.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, help="50 on screen; all in a file.")] = None,
    csv_file: Annotated[Path | None, typer.Option("--csv", help="Write CSV; - to print.")] = None,
) -> None:
    """List sagas, newest first, and sum the money at risk."""
    if orphans:
        return await _list_orphans(view, out)
    if limit is None:
        limit = -1 if csv_file or out.as_json else _LISTED_MAX
    found = await select(
        view, saga_type, status, escalated, disputed, older_than, waiting_for, limit
    )
    for saga in (found, *found["sagas"]):
        saga["at_risk"] = format_amount(saga["at_risk_cents"])
    if csv_file:
        _write_csv(csv_file, found["sagas"])
        if str(csv_file) == "-":
            return None

    def draw() -> None:
        rows = [
            (
                s["id"],
                s["type"],
                word(s["status"]),
                _flags(s),
                ", ".join(s["waiting_for"]),
                s["at_risk"],
                ago(s["started"]),
            )
            for s in found["sagas"]
        ]
        if rows and not csv_file:
            out.show(table(("id", "type", "status", "", "waiting for", "at risk", "started"), rows))
        shown = f"{len(rows):,} of " if len(rows) < found["total"] else ""
        where = f", written to {csv_file}" if csv_file else ""
        out.say(f"{shown}{found['total']:,} sagas, {found['at_risk']} at risk{where}")

    return out.report(found, draw)


async def select(
    view: LabView,
    saga_type: str | None,
    status: str | None,
    escalated: bool,
    disputed: bool,
    older_than: str | None,
    waiting_for: str | None,
    limit: int = -1,
) -> Json:
    """The sagas that the filters of `list` and `retry` choose."""
    filters = await checked_filters(view, status=status, waiting_for=waiting_for)
    older_than_s = seconds("--older-than", older_than)
    return await view.sagas(
        saga_type,
        limit=limit,
        escalated=escalated,
        disputed=disputed,
        older_than_s=older_than_s,
        **filters,
    )


async def checked_filters(view: LabView, *, status: str | None, waiting_for: str | None) -> Json:
    """A mistyped name must not look like a clean bill of health."""
    known = [await view.ask_saga(saga_type, "names") for saga_type in view.saga_types]
    for flag, value in (("status", status), ("waiting_for", waiting_for)):
        choices = {name for names in known for name in names[flag]}
        if value and value not in choices:
            hint = suggest(value, choices)
            raise SagalabError(f"--{flag.replace('_', '-')}: no saga knows {value!r}; {hint}")
    return {"status": status, "waiting_for": waiting_for}


def _flags(saga: Json) -> object:
    return text("disputed" if saga["disputed"] else "escalated" if saga["escalated"] else "", "red")


def _write_csv(path: Path, sagas: list[Json]) -> None:
    columns = ["id", "type", "status", "escalated", "disputed", "waiting_for", "at_risk", "started"]
    to_screen = str(path) == "-"
    with (
        nullcontext(sys.stdout)
        if to_screen
        else path.open("w", newline="", encoding="utf-8") as file
    ):
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        for saga in sagas:
            started = datetime.fromtimestamp(saga["started"], UTC).isoformat(timespec="seconds")
            writer.writerow(
                saga | {"waiting_for": " ".join(saga["waiting_for"]), "started": started}
            )


async def _list_orphans(view: LabView, out: Output) -> None:
    found = [
        {"type": saga_type, **orphan}
        for saga_type in view.saga_types
        for orphan in await view.ask_saga(saga_type, "orphans")
    ]
    rows = [(o["saga"], o["type"], o["event"], o["position"], ago(o["time"])) for o in found]
    columns = ("id", "type", "event", "position", "arrived")
    out.report({"orphans": found}, lambda: out.show(table(columns, rows)))


@command("show", PANEL)
async def show(view: LabView, out: Output, saga_id: SagaId, saga_type: SagaType = None) -> None:
    """What is known about a saga, which event established it, and what it is waiting for."""
    saga = await view.find(saga_id, saga_type)
    out.report(saga, lambda: _draw_saga(out, saga))


def _draw_saga(out: Output, saga: Json) -> None:
    at_risk = (
        f", {format_amount(saga['at_risk_cents'])} at risk" if saga.get("at_risk_cents") else ""
    )
    flags = (" ", _flags(saga)) if saga.get("escalated") else ()
    out.say(
        text(f"{saga['type']} {saga['id']}", "bold"), " is ", word(saga["status"]), *flags, at_risk
    )

    known = [
        (fact["fact"], fact["value"], f"{fact['event']}{_at(fact['position'])}", fact["note"])
        for fact in saga["known"]
    ]
    known += [(step, text("unknown", "yellow"), "no evidence yet", "") for step in saga["unknown"]]
    if known:
        out.say()
        out.show(table(("fact", "is", "established by", ""), known))

    waits = [f"the outcome of {step}" for step in saga["unknown"]]
    waits += [f"confirmation of {undo}" for undo in saga["due"]]
    waits += [f"an operator to resolve the dispute about {step}" for step in saga["disputes"]]
    if saga["skipped"]:
        waits.append("an operator to look at the skipped record (resolve --step skipped)")
    out.say()
    out.say(text("Waiting for: ", "bold"), "; ".join(waits or saga["waiting_for"]) or "nothing")
    for deadline in saga["deadlines"]:
        when = (
            "has fired"
            if deadline["fired"]
            else f"is due in {span_of(deadline['due'] - time.time())}"
        )
        out.say(f"Deadline {deadline['name']} {when}.")

    began = saga["history"][0]["time"]
    rows = [
        (
            row["position"] or "live",
            text(f"{row['time'] - began:.3f}", "dim"),
            row["event"],
            word(row["verdict"]),
            word(row["status"]),
            ", ".join(command["type"] for command in row["sent"]),
            row["note"],
        )
        for row in saga["history"]
    ]
    out.say()
    out.show(table(("position", "s", "event", "verdict", "status after", "sent", ""), rows))


def _at(position: int | None) -> str:
    return f" at {position}" if position else " (live)"


@command("trace", PANEL)
async def trace(
    view: LabView,
    out: Output,
    saga_id: SagaId,
    saga_type: SagaType = None,
    html: Annotated[Path | None, typer.Option(help="Write its page, as one file.")] = None,
    otlp: Annotated[Path | None, typer.Option(help="Write the trace as OTLP JSON.")] = None,
    mermaid: Annotated[Path | None, typer.Option(help="Write a Mermaid diagram.")] = None,
) -> None:
    """A saga's trace as a waterfall."""
    for path in (html, otlp, mermaid):
        check_writable(path)
    found = await load_trace(view, saga_id, saga_type)
    files = {}
    if html:
        from ..web.reports import saga_report

        files[html] = saga_report(await load_story(view, saga_id, saga_type))
    if otlp:
        from ...shared.otlp import otlp_json

        files[otlp] = json.dumps(otlp_json(stored_spans(found)))
    if mermaid:
        files[mermaid] = as_mermaid(await load_story(view, saga_id, saga_type))
    for path, content in files.items():
        path.write_text(f"{content}\n", encoding="utf-8")
    written = f"Wrote {', '.join(map(str, files))}."
    out.report(found, lambda: out.say(written) if files else draw_trace(out, found))


@command("audit", PANEL)
async def run_audit(view: LabView, out: Output) -> bool:
    """Compare the coordinator's claims with the participants' ledgers. Exits 0 only on a pass."""
    findings = await audit(view)

    def draw() -> None:
        out.say(text("audit    ", "dim"), verdict_of(findings))
        out.say(text("ledgers  ", "dim"), counts(findings["ledgers"]))
        draw_violations(out, findings, limit=None)

    out.report(findings, draw)
    return bool(findings["verdict"] == "pass")
