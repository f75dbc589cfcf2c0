"""Fills the templates. Every value is escaped, and no control character gets through."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...coordinator.cluster.role import NOT_FOLLOWING
from ...shared.values import format_amount, printable
from .. import wording
from ..histories import calls
from ..reading.clock import is_simulated, lab_time
from ..status import schedules
from ..status.backlog import stall_in_words
from ..status.status import labelled_partitions
from ..terminal.output import ago, span_of, time_taken
from ..terminal.waterfall import remark
from ..traces import repeats
from ..traces.timeline_entries import TIME_NOT_KNOWN
from ..traces.trace import Order, highlight, why_no_spans
from . import diagram

# Each tone has a sign as well as a colour.
_TONES = {
    **dict.fromkeys(("completed", "pass", "running", "applied", "holder"), "good"),
    **dict.fromkeys(("cancelled", "terminated", "duplicate"), "calm"),
    **dict.fromkeys(("cancelling", "undecided", "not audited", "late", "orphan"), "warn"),
    **dict.fromkeys(("timeout", "deadline", "fenced", "paused", "queued", "terminating"), "warn"),
    **dict.fromkeys(("fail", "rejected", "conflict", "error", "skipped", "down"), "bad"),
    **dict.fromkeys(("escalated", "disputed", "stalled", "parked", "cut off"), "bad"),
    **dict.fromkeys(("fault", "dropped", "held", "delayed"), "fault"),
    # The states of the lab, and of its faults.
    "live": "good",
    **dict.fromkeys(("held up", "no broker"), "bad"),
    **dict.fromkeys(("holding", "in force"), "fault"),
    # The states of a workflow's calls.
    **dict.fromkeys(("succeeded", "received", "delivered", "claimed", "elapsed"), "good"),
    **dict.fromkeys(("kept", "committed"), "good"),
    **dict.fromkeys(("undone", "released"), "calm"),
    **dict.fromkeys(("unknown", "undo due", "unanswered", "timed out", "never read"), "warn"),
    **dict.fromkeys(("failed", "refused"), "bad"),
}


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else "" if value is None else printable(value)


def saga_path(saga_type: str, saga_id: str) -> str:
    return f"/sagas/{quote(saga_type, safe='')}/{quote(saga_id, safe='')}"


def drawing_query(unfolded: bool, order: str, round: int | None = None) -> str:
    """The end of the address of a saga's page, or of its saved page, that is drawn in this way."""
    parts = ["all" if unfolded else "", f"order={order}" if order != Order.CAUSE else ""]
    parts.append(f"round={round}" if round else "")
    return f"?{'&'.join(filter(None, parts))}" if any(parts) else ""


_environment = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    money=format_amount,
    ago=ago,
    duration=span_of,
    thousands=lambda number: "–" if number is None else f"{number:,.0f}",
    clock=lambda moment, form="%H:%M:%S": datetime.fromtimestamp(moment, UTC).strftime(form),
    tone=lambda word: _TONES.get(word, "plain"),
    highlight=highlight,
    remark=remark,
    named=calls.named,
    as_text=calls.as_text,
)
_environment.globals.update(
    findings=calls.findings,
    troubles=calls.troubles,
    hidden_keys=calls.hidden_keys,
    key_of_deadline=calls.key_of_deadline,
    saga_path=saga_path,
    local_time=schedules.local_time,
    runs_of=schedules.runs_of,
    times_of=schedules.times_of,
    time_taken=time_taken,
    is_simulated=is_simulated,
    NOT_FOLLOWING=NOT_FOLLOWING,
    labelled_partitions=labelled_partitions,
    Diagram=diagram.Diagram,
    PAGE=diagram.PAGE,
    now=lab_time,
    reason_of=calls.reason_of,
    request_of=calls.request_of,
    counted=wording.counted,
    tallied=wording.tallied,
    saga_name=wording.saga_name,
    TIME_NOT_KNOWN=TIME_NOT_KNOWN,
    drawing_query=drawing_query,
    names_by_id=lambda spans: {one.item["span_id"]: one.item["name"] for one in spans.shown},
    history_rows=repeats.history_rows,
    waterfall_rows=repeats.waterfall_rows,
    began_at=calls.began_at,
    is_pruned=calls.is_pruned,
    kept_history=calls.kept_history,
    kept_in_words=calls.kept_in_words,
    settling_row=calls.settling_row,
    stall_in_words=stall_in_words,
    why_no_spans=why_no_spans,
)


def render(page: str, /, **values: Any) -> str:
    return _environment.get_template(f"templates/{page}.html").render(values)


def compile_templates() -> None:
    """So that the first visitor does not wait for it."""
    for name in _environment.list_templates(["html"]):
        _environment.get_template(name)
