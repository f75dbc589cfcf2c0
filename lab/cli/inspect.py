"""Commands that look into one saga, and the audit."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..operations.audit import audit
from ..operations.family import load_family
from ..operations.folding import Folds, with_family
from ..operations.mermaid import as_mermaid
from ..operations.timeline import timeline_of
from ..operations.trace import stored_spans, trace_of
from ..operations.view import LabView
from ..terminal.output import Output, text
from ..terminal.saga import draw_saga
from ..terminal.waterfall import draw_trace
from .command import SagaType, command
from .listing import PANEL
from .reports import counts, draw_violations, verdict_of
from .run import check_writable

SagaId = Annotated[str, typer.Argument(metavar="ID")]
All = Annotated[bool, typer.Option("--all", help="Do not fold the steps that went alike.")]


@command("show", PANEL)
async def show(
    view: LabView, out: Output, saga_id: SagaId, saga_type: SagaType = None, unfolded: All = False
) -> None:
    """What is known about a saga, which event established it, and what it is waiting for."""
    saga = await view.find(saga_id, saga_type)
    folds = Folds(await load_family(view, saga), saga_id, unfolded=unfolded)
    out.report(saga, lambda: draw_saga(out, saga, folds.groups[saga_id]))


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
) -> None:
    """A saga's trace as a waterfall, with those of its parent and children."""
    for path in (html, otlp, mermaid):
        check_writable(path)
    saga = await view.find(saga_id, saga_type)
    family = await load_family(view, saga)
    found = await trace_of(view, saga, family)
    files, timelines = {}, []
    if html or mermaid:
        own = await timeline_of(view, saga, family, found)
        timelines = await with_family(view, own, unfolded=unfolded)
    if html:
        from ..web.reports import saga_report

        files[html] = saga_report(*timelines, unfolded=unfolded)
    if otlp:
        from ...shared.tracing.otlp import otlp_json

        files[otlp] = json.dumps(otlp_json(stored_spans(found)))
    if mermaid:
        files[mermaid] = as_mermaid(*timelines)
    for path, content in files.items():
        path.write_text(f"{content}\n", encoding="utf-8")
    written = f"Wrote {', '.join(map(str, files))}."
    drawn = Folds(family, saga_id, found, unfolded=unfolded).trace(found)
    out.report(found, lambda: out.say(written) if files else draw_trace(out, drawn))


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
