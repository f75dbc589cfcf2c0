"""What the templates of a saga's page use, and the part of its address that says how to draw it."""

from collections.abc import Mapping

from ...shared.errors import SagalabError, suggest
from .. import wording
from ..histories import calls
from ..status.backlog import stall_in_words
from ..traces import repeats
from ..traces.repeats import Folded
from ..traces.spans import TracedSpan
from ..traces.timeline_entries import TIME_NOT_KNOWN
from ..traces.trace import Order, why_no_spans


def order_asked(query: Mapping[str, str]) -> Order:
    asked, choices = query.get("order", Order.CAUSE.value), [order.value for order in Order]
    if asked not in choices:
        raise SagalabError(f"there is no order {asked!r}; {suggest(asked, choices)}")
    return Order(asked)


def drawing_query(unfolded: bool, order: str) -> str:
    """The end of the address of a saga's page, or of its saved page, that is drawn in this way."""
    parts = ["all" if unfolded else "", f"order={order}" if order != Order.CAUSE else ""]
    return f"?{'&'.join(filter(None, parts))}" if any(parts) else ""


def _names_by_id(spans: Folded[TracedSpan]) -> dict[str, str]:
    return {one.item["span_id"]: one.item["name"] for one in spans.shown}


GLOBALS = {
    "counted": wording.counted,
    "tallied": wording.tallied,
    "saga_name": wording.saga_name,
    "TIME_NOT_KNOWN": TIME_NOT_KNOWN,
    "drawing_query": drawing_query,
    "names_by_id": _names_by_id,
    "history_rows": repeats.history_rows,
    "waterfall_rows": repeats.waterfall_rows,
    "began_at": calls.began_at,
    "is_pruned": calls.is_pruned,
    "kept_history": calls.kept_history,
    "settling_row": calls.settling_row,
    "stall_in_words": stall_in_words,
    "why_no_spans": why_no_spans,
}
