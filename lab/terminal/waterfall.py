"""A trace in the terminal. What stands out is said in a word as well as in colour."""

from typing import Any

from rich.text import Text

from ..operations.trace import as_tree, highlight
from .output import STYLES, Output, span_of, table, text

_DEPTH_SHOWN_MAX = 8


def draw_trace(out: Output, trace: dict[str, Any]) -> None:
    spans = trace["spans"]
    first = min(span["start"] for span in spans)
    length = max(max(span["end"] for span in spans) - first, 1e-6)
    width = max(10, min(40, out.console.width - 92))
    rows = []
    for depth, span in as_tree(spans):
        mark = highlight(span)
        style = f"bold {STYLES[mark]}" if mark else ""
        left = min(int((span["start"] - first) / length * width), width - 1)
        filled = max(1, round((span["end"] - span["start"]) / length * width))
        bar = (" " * left + ("░" if mark == "fault" else "█") * filled)[:width]
        rows.append(
            (
                text(f"{span['start'] - first:.3f}", "dim"),
                span["service"],
                text(" " * min(depth, _DEPTH_SHOWN_MAX) + span["name"], style),
                text(bar, style or "blue"),
                Text.assemble(text(f"{mark.upper()} " if mark else "", style), text(remark(span))),
            )
        )
    services = len({span["service"] for span in spans})
    extent = f"{len(spans)} spans from {services} services over {span_of(length)}"
    out.say(text(trace["saga"], "bold"), f", trace {trace['trace_id']}: {extent}")
    out.show(table(("s", "service", "span", "", ""), rows))
    if trace["lacking"]:
        out.say(f"lacking the spans of {', '.join(trace['lacking'])}: out of reach", style="yellow")


def remark(span: dict[str, Any]) -> str:
    attributes = span["attributes"]
    before, after = attributes.get("saga.status.before"), attributes.get("saga.status.after")
    admission = attributes.get("saga.admission")
    remarks = [
        f"→ {after}" if before != after else None,
        attributes.get("saga.note"),
        admission if admission != "run" else attributes["saga.operation.state"],
        attributes.get("saga.outcome"),
        attributes.get("fault.ended"),
    ]
    return ", ".join(filter(None, remarks))
