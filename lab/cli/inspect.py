"""Commands that look into one saga, and the audit."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from ...coordinator.steps.progress import Fence
from ...shared.values import Json, format_amount
from ..operations.audit import audit
from ..operations.mermaid import as_mermaid
from ..operations.timeline import load_timeline
from ..operations.trace import load_trace, stored_spans
from ..operations.view import LabView
from ..terminal.output import Output, span_of, table, text, word
from ..terminal.waterfall import draw_trace
from .command import SagaType, command
from .listing import PANEL, flags_of
from .reports import counts, draw_violations, verdict_of
from .run import check_writable

SagaId = Annotated[str, typer.Argument(metavar="ID")]


@command("show", PANEL)
async def show(view: LabView, out: Output, saga_id: SagaId, saga_type: SagaType = None) -> None:
    """What is known about a saga, which event established it, and what it is waiting for."""
    saga = await view.find(saga_id, saga_type)
    out.report(saga, lambda: _draw_saga(out, saga))


def _draw_saga(out: Output, saga: Json) -> None:
    at_risk = (
        f", {format_amount(saga['at_risk_cents'])} at risk" if saga.get("at_risk_cents") else ""
    )
    flags = (" ", flags_of(saga)) if flags_of(saga) else ()
    out.say(
        text(f"{saga['type']} {saga['id']}", "bold"), " is ", word(saga["status"]), *flags, at_risk
    )

    if parked := saga.get("parked"):
        _draw_parked(out, saga["id"], parked)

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
    waits += [
        f"the participant to set the {fact['fact']}"
        for fact in saga["known"]
        if fact["value"] == Fence.ASKED
    ]
    if parked:
        waits.insert(0, "its handler to be mended")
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
        out.say(f"Deadline {deadline['name']} {'waits while it is parked' if parked else when}.")
    if not saga["history"]:
        return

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


def _draw_parked(out: Output, saga_id: str, parked: Json) -> None:
    out.say()
    out.say(
        f"PARKED on {parked['event']}{_at(parked['position'])}, "
        f"for {span_of(time.time() - parked['since'])}. "
        f"Attempts: {parked['attempts']:,}. Records waiting: {parked['records']:,}.",
        style="bold red",
    )
    for line in (parked["traceback"] or parked["error"]).splitlines():
        out.say(f"  {line}")
    skip = f"sagalab unpark {saga_id} --skip --reason TEXT"
    out.say(text("To mend it: ", "bold"), f"restart with the handler fixed, or: {skip}")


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

        files[html] = saga_report(await load_timeline(view, saga_id, saga_type))
    if otlp:
        from ...shared.tracing.otlp import otlp_json

        files[otlp] = json.dumps(otlp_json(stored_spans(found)))
    if mermaid:
        files[mermaid] = as_mermaid(await load_timeline(view, saga_id, saga_type))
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
