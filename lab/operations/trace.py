"""One saga's trace, merged from the stores of all processes and the record of faults."""

from collections import defaultdict
from collections.abc import Iterator

from ...shared import SagalabError
from ...shared.jetstream.rpc import NoAnswer
from ...shared.tracing.spans import Span
from ...shared.values import Json
from .outages import outage_spans
from .view import LabView


class NotTraced(SagalabError):
    pass


async def load_trace(view: LabView, saga_id: str, saga_type: str | None = None) -> Json:
    return await trace_of(view, await view.find(saga_id, saga_type))


async def trace_of(view: LabView, saga: Json) -> Json:
    """`lacking` names the processes whose spans were out of reach."""
    saga_id = saga["id"]
    spans: list[Json] = await view.ask_saga(saga["type"], "spans", id=saga_id)
    if not spans:
        raise NotTraced(
            f"{saga_id} has no stored spans: it was not traced, or they are past their retention"
        )
    trace_id, lacking = spans[0]["trace_id"], []
    for name in view.participants:
        try:
            spans += await view.ask_participant(name, "spans", id=saga_id)
        except NoAnswer:
            lacking.append(name)
    # A replay stores a span again. Keep the first copy, which has the real times.
    by_id = {span["span_id"]: span for span in reversed(spans) if span["trace_id"] == trace_id}
    root = min((s for s in by_id.values() if s["parent_id"] not in by_id), key=_rootedness)
    firings = view.firings()
    for outage in outage_spans(firings, saga, view.participants, trace_id):
        by_id[outage.span_id] = outage.as_json()
    for firing in firings:
        if firing.span and firing.saga == saga_id and firing.span.trace_id in ("", trace_id):
            by_id[firing.span.span_id] = firing.span._replace(trace_id=trace_id).as_json()
    for span in by_id.values():
        # A crash can roll back the span that a fault hit, while the fault's own record survives.
        uprooted = "fault.do" in span["attributes"] and span["parent_id"] not in by_id
        if uprooted or (span["parent_id"] is None and span is not root):
            # Attach it to the root. It is a fault, or a failed attempt before the start.
            span["parent_id"] = root["span_id"]
    ordered = sorted(by_id.values(), key=lambda span: span["start"])
    return {"trace_id": trace_id, "saga": saga_id, "spans": ordered, "lacking": lacking}


def _rootedness(span: Json) -> tuple[bool, float]:
    return "error.type" in span["attributes"], span["start"]


def stored_spans(trace: Json) -> list[Span]:
    return [
        Span(
            trace["saga"],
            **{key: value for key, value in span.items() if key not in ("start", "end")},
            start_us=round(span["start"] * 1e6),
            end_us=round(span["end"] * 1e6),
        )
        for span in trace["spans"]
    ]


def as_tree(spans: list[Json]) -> Iterator[tuple[int, Json]]:
    """Each span with its depth, parents before children."""
    ids, children = {span["span_id"] for span in spans}, defaultdict(list)
    for span in spans:
        children[span["parent_id"] if span["parent_id"] in ids else None].append(span)
    stack = [(0, span) for span in reversed(children[None])]
    while stack:
        depth, span = stack.pop()
        yield depth, span
        stack += [(depth + 1, child) for child in reversed(children[span["span_id"]])]


def highlight(span: Json) -> str | None:
    """The word for a span that should stand out."""
    attributes = span["attributes"]
    if "fault.do" in attributes:
        return "fault"
    if "error.type" in attributes:
        return "error"
    if str(attributes.get("saga.admission")).startswith("fence"):
        return "fenced"
    if attributes.get("saga.verdict", "applied") != "applied":
        return str(attributes["saga.verdict"])
    if "saga.deadline.arming" in attributes:
        return "timeout" if attributes["saga.message"] == "timeout" else "deadline"
    return None
