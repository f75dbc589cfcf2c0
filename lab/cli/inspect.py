"""Commands that look into one saga, and the audit."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...shared.privacy import write_private
from ..audit.rules import audit
from ..histories.family import load_family
from ..reading.view import LabView
from ..status.backlog import QUICK, THOROUGH, find_with_backlog
from ..terminal.output import Output, text
from ..terminal.saga import draw_saga
from ..terminal.waterfall import draw_trace
from ..traces.folding import Folds, with_family
from ..traces.mermaid import as_mermaid
from ..traces.timeline import timeline_of
from ..traces.trace import Order, stored_spans, trace_of
from .command import SagaType, command
from .listing import PANEL
from .reports import counts, draw_violations, verdict_of
from .run import check_writable

SagaId = Annotated[str, typer.Argument(metavar="ID")]
Round = Annotated[
    int | None,
    typer.Option(min=1, max=10**18, help="An earlier round of a workflow that has continued."),
]
All = Annotated[bool, typer.Option("--all", help="Do not fold repeats, or steps that went alike.")]


@command("show", PANEL)
async def show(
    view: LabView,
    out: Output,
    saga_id: SagaId,
    saga_type: SagaType = None,
    unfolded: All = False,
    round: Round = None,
) -> None:
    """What is known about a saga, which event established it, and what it is waiting for."""
    saga, backlog = await find_with_backlog(view, saga_id, saga_type, THOROUGH, round)
    groups = Folds(await load_family(view, saga), saga_id, unfolded=unfolded).groups[saga_id]
    out.report(
        {**saga, "backlog": backlog},
        lambda: draw_saga(out, saga, groups, backlog, unfolded=unfolded),
    )


@command("trace", PANEL)
async def trace(
    view: LabView,
    out: Output,
    saga_id: SagaId,
    saga_type: SagaType = None,
    html: Annotated[Path | None, typer.Option(help="Write its page, as one file.")] = None,
    otlp: Annotated[Path | None, typer.Option(help="Write the trace as OTLP JSON.")] = None,
    mermaid: Annotated[Path | None, typer.Option(help="Write a Mermaid diagram.")] = None,
    unfolded: All = False,
    order: Annotated[
        Order, typer.Option(help="Put each span under its cause, or list them as they began.")
    ] = Order.CAUSE,
    round: Round = None,
) -> None:
    """A saga's trace as a waterfall, with those of its parent and children."""
    for path in (html, otlp, mermaid):
        check_writable(path)
    saga, backlog = await find_with_backlog(view, saga_id, saga_type, QUICK, round)
    family = await load_family(view, saga)
    found = await trace_of(view, saga, family)
    files, timelines = {}, []
    if html or mermaid:
        own = replace(await timeline_of(view, saga, family, found), backlog=backlog)
        timelines = await with_family(view, own, unfolded=unfolded)
    if html:
        from ..web.reports import saga_report

        files[html] = saga_report(*timelines, unfolded=unfolded, order=order)
    if otlp:
        from ...shared.tracing.otlp import otlp_json

        files[otlp] = json.dumps(otlp_json(stored_spans(found["spans"])))
    if mermaid:
        files[mermaid] = as_mermaid(*timelines)
    for path, content in files.items():
        write_private(path, f"{content}\n")
    written = f"Wrote {', '.join(map(str, files))}."
    drawn = Folds(family, saga_id, found, unfolded=unfolded).trace(found)
    out.report(
        found,
        lambda: out.say(written) if files else draw_trace(out, drawn, order, unfolded=unfolded),
    )


@command("audit", PANEL)
async def run_audit(view: LabView, out: Output) -> bool:
    """Compare the coordinator's claims with the participants' ledgers. Exits 0 only on a pass."""
    findings = await audit(view)

    def draw() -> None:
        out.say(text("audit    ", "dim"), verdict_of(findings))
        out.say(text("ledgers  ", "dim"), counts(findings["ledgers"]))
        draw_violations(out, findings, limit=None)

    out.report(findings, draw)
    return findings["verdict"] == "pass"
