"""Draws a trace in the terminal. A span that stands out is marked by a word and by a colour."""

from rich.padding import Padding
from rich.text import Text

from ...coordinator.core.instance import BUSINESS_KEY
from ..histories.calls import named
from ..traces.cut_off_calls import CUT_OFF
from ..traces.repeats import waterfall_rows
from ..traces.spans import Trace, TracedSpan
from ..traces.trace import Order, highlight
from ..wording import counted, saga_name
from .output import STYLES, Output, span_of, table, text

_DEPTH_SHOWN_MAX = 8
# The bars get the columns that are left after this many have gone to text.
_TEXT_COLUMNS = 72

# The stored values of `saga.admission` and `fault.ended`, in words that need no glossary.
_ADMISSIONS = {
    "repeat outcome": "answered with its recorded outcome",
    "say pending": "answered that it is still working",
    "report mismatch": "refused: same id, other data",
    "look up": "it has no record of the action, and asks the provider",
    "fence": "the action had not arrived, and now will never run",
    "fence and confirm": "nothing to undo, and the action will never run",
    "fence call": "the provider had not taken the call, and now never will",
    "abandon": "the call is under way, and no longer wanted",
    "confirm": "confirmed: nothing is left to undo",
    "wait for action": "waits for the action to finish",
    "already undoing": "the compensation is already under way",
    "fence undo": "the compensation will never run",
    "fence both": "neither the action nor its compensation will ever run",
    "fence undo if it fails": "the compensation is under way, and will not be retried",
    "repeat undo fence": "not run: the compensation is fenced",
}
_FAULT_ENDINGS = {
    "elapsed": "ended when its time was up",
    "woke": "ended when the handler went on",
    "released": "ended by a release",
}


def draw_trace(
    out: Output, trace: Trace, order: Order = Order.CAUSE, *, unfolded: bool = False
) -> None:
    spans, rows = trace["spans"], waterfall_rows(trace, order, unfolded)
    stored = trace.get("stored", len(spans))
    first = min(span["start"] for span in spans)
    length = max(max(span["end"] for span in spans) - first, 1e-6)
    width = max(8, min(40, out.console.width - _TEXT_COLUMNS))
    waterfall = table(("at (s)", "service", "timeline", "span"), [], compact=True)
    for column in waterfall.columns[:-1]:
        column.no_wrap = True
    for span, repeats, _ in rows.shown:
        mark = highlight(span)
        style = f"bold {STYLES[mark]}" if mark else ""
        left = min(int((span["start"] - first) / length * width), width - 1)
        filled = max(1, round((span["end"] - span["start"]) / length * width))
        bar = (" " * left + ("░" if mark == "fault" else "█") * filled)[:width]
        waterfall.add_row(
            text(f"{span['start'] - first:.3f}", "dim"),
            text(span["service"]),
            text(bar, style or "blue"),
            # Padding keeps a line that wraps at its depth in the tree.
            Padding.indent(
                _label(span, mark, style, repeats), min(span["depth"], _DEPTH_SHOWN_MAX)
            ),
        )
    services = len({span["service"] for span in spans})
    extent = f"{counted(stored, 'span')} from {counted(services, 'service')} over {span_of(length)}"
    out.say(text(trace["saga"], "bold"), f": {extent}")
    out.say(f"trace id {trace['trace_id']}", style="dim")
    if relatives := [one for one in trace["family"] if one["id"] != trace["saga"]]:
        out.say("shared with ", named(map(saga_name, relatives)), style="dim")
    out.show(waterfall)
    for fold in trace.get("folds", ()):
        out.say(f"Drawn once: {fold}.", style="dim")
    if others := stored - len(rows.shown):
        out.say(f"--all shows the other {counted(others, 'span')}.", style="dim")
    if lacking := ", ".join(trace["lacking"]):
        out.say(f"The spans of {lacking} are missing: it could not be reached.", style="yellow")


def _label(span: TracedSpan, mark: str | None, style: str, repeats: int) -> Text:
    if mark == "fault":
        parts = [text("FAULT " + span["name"].removeprefix("fault "), style)]
    else:
        parts = [text(span["name"], style), text((mark or "").upper(), style)]
    if step := span.get("step"):
        parts.insert(1, text(f"[{step}]", "cyan"))
    if said := remark(span):
        parts.append(text(f"({said})"))
    if repeats:
        parts.append(text(f"and {repeats:,} more like it", "dim"))
    return Text(" ").join(filter(None, parts))


def remark(span: TracedSpan) -> str:
    """What came of a span, in a few words."""
    attributes = span["attributes"]
    before, after = attributes.get("saga.status.before"), attributes.get("saga.status.after")
    admission, ended = attributes.get("saga.admission", ""), attributes.get("fault.ended", "")
    remarks = [
        f"now {after}" if after not in (before, BUSINESS_KEY) else None,
        attributes.get("saga.note"),
        attributes["saga.operation.state"]
        if admission == "run"
        else _ADMISSIONS.get(admission, admission),
        outcome if (outcome := attributes.get("saga.outcome")) != CUT_OFF else None,
        f"until {ended.removeprefix('saw ')}"
        if ended.startswith("saw ")
        else _FAULT_ENDINGS.get(ended, ended),
    ]
    return ", ".join(filter(None, remarks))
