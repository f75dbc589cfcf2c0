"""The trace of a saga and its family, merged from all stores and the record of faults."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import cast

from ...coordinator.core.definition import STEP_TIMEOUT_PREFIX
from ...coordinator.storage import queries
from ...services.runtime import queries as participant_queries
from ...shared import SagalabError
from ...shared.jetstream.rpc import NoAnswer
from ...shared.questions import Question
from ...shared.tracing.spans import Span, SpanJson
from ..histories.calls import (
    calls_of,
    is_of_shown_round,
    is_pruned,
    own_step,
    period_of,
    round_mark,
)
from ..histories.family import Family, load_family
from ..reading.view import LabView, SagaDetails
from .cut_off_calls import CUT_OFF, cut_off_calls
from .outages import outage_spans
from .spans import Trace, TracedSpan


class NotTraced(SagalabError):
    pass


class Order(StrEnum):
    """How a waterfall orders its rows: each span under the one that caused it, or as they began."""

    CAUSE = "cause"
    TIME = "time"


async def load_trace(view: LabView, saga_id: str, saga_type: str | None = None) -> Trace:
    saga = await view.find(saga_id, saga_type)
    return await trace_of(view, saga, await load_family(view, saga))


async def trace_of(view: LabView, saga: SagaDetails, family: Family) -> Trace:
    own = await view.ask_saga(saga["type"], _spans_of(saga))
    if not own:
        raise NotTraced(f"{saga['id']} has no stored spans: {why_no_spans(saga)}")
    trace_id, lacking = own[0]["trace_id"], [*family.lacking]
    spans: list[TracedSpan] = []
    sagas = [member.saga for member in family.members]
    for one in sagas:
        found = (
            own if one is saga else await _saga_spans(view, one["type"], _spans_of(one), lacking)
        )
        used = {command["to"] for row in one["history"] for command in row["sent"]}
        for name in view.participants:
            if name not in lacking and (one is saga or name in used):
                with suppress(NoAnswer):
                    question = participant_queries.spans(id=one["id"], containing=round_mark(one))
                    theirs = await view.ask_participant(name, question)
                    found += [span for span in theirs if _is_of_shown_round(one, span)]
                    continue
                lacking.append(name)
        for call in calls_of(one):
            if key := call.get("business_key"):
                found += await _saga_spans(
                    view, one["type"], queries.spans(id=key["id"], during=period_of(one)), lacking
                )
        own_spans = [of_saga(span, one["id"]) for span in found]
        _mark_routine(own_spans, one)
        spans += own_spans
    # A replay stores a span again. Keep the first copy, which has the real times.
    by_id = {span["span_id"]: span for span in reversed(spans) if span["trace_id"] == trace_id}
    root = min((s for s in by_id.values() if s["parent_id"] not in by_id), key=_rootedness)
    firings, by_saga = view.firings(), {one["id"]: one for one in sagas}
    for one in sagas:
        for outage in outage_spans(firings, one, view.participants, trace_id):
            by_id.setdefault(outage.span_id, of_saga(outage.as_json(), one["id"]))
    for firing in firings:
        if firing.span and firing.saga in by_saga and firing.span.trace_id in ("", trace_id):
            fault = firing.span._replace(trace_id=trace_id).as_json()
            if _is_of_shown_round(by_saga[firing.saga], fault):
                by_id[firing.span.span_id] = of_saga(fault, firing.saga)
    for span in by_id.values():
        # A crash can roll back the span that a fault hit, while the fault's own record survives.
        uprooted = "fault.do" in span["attributes"] and span["parent_id"] not in by_id
        if uprooted or (span["parent_id"] is None and span is not root):
            # Attach it to the root. It is a fault, or a failed attempt before the start.
            span["parent_id"] = root["span_id"]
    ordered = sorted(by_id.values(), key=lambda span: span["start"])
    ordered = sorted([*ordered, *cut_off_calls(ordered)], key=lambda span: span["start"])
    _link_duplicates(ordered)
    return {
        "trace_id": trace_id,
        "saga": saga["id"],
        "family": [{"type": one["type"], "id": one["id"]} for one in sagas],
        "spans": ordered,
        "lacking": lacking,
    }


def _spans_of(saga: SagaDetails) -> Question[list[SpanJson]]:
    return queries.spans(id=saga["id"], round=saga["shown_round"], during=period_of(saga))


def _is_of_shown_round(saga: SagaDetails, span: SpanJson) -> bool:
    """Clocks may disagree, so its time counts only where it is about none of the saga's steps."""
    if own_step(saga, operation := span["attributes"].get("saga.operation_id", "")):
        return is_of_shown_round(saga, operation)
    since, until = period_of(saga)
    return since <= span["end"] <= until


def of_saga(span: SpanJson, saga_id: str) -> TracedSpan:
    return cast(TracedSpan, {**span, "saga": saga_id})


def _mark_routine(spans: list[TracedSpan], saga: SagaDetails) -> None:
    routine = {(row["message_id"], row["position"]) for row in saga["history"] if row["routine"]}
    for span in spans:
        about = span["attributes"]
        if (about.get("messaging.message.id"), about.get("saga.position")) in routine:
            span["routine"] = True


def why_no_spans(saga: SagaDetails) -> str:
    if is_pruned(saga):
        return "it was pruned"
    if not saga["history"]:
        return "it has not started"
    return "it was not traced, or they are past their retention"


async def _saga_spans(
    view: LabView, saga_type: str, question: Question[list[SpanJson]], lacking: list[str]
) -> list[SpanJson]:
    if saga_type not in lacking:
        with suppress(NoAnswer):
            return await view.ask_saga(saga_type, question)
        lacking.append(saga_type)
    return []


def _link_duplicates(spans: list[TracedSpan]) -> None:
    """Where steps share a message type, the coordinator does not know a duplicate's first copy."""
    firsts: dict[object, str] = {}
    for span in spans:
        about = span["attributes"]
        message = span["saga"], about.get("saga.message"), about.get("saga.operation_id")
        if about.get("saga.verdict") in ("applied", "late"):
            firsts.setdefault(message, span["span_id"])
        elif about.get("saga.verdict") == "duplicate" and message in firsts and not span["links"]:
            link = {"trace_id": span["trace_id"], "span_id": firsts[message], "reason": "original"}
            span["links"] = [link]


def _rootedness(span: TracedSpan) -> tuple[bool, float]:
    return "error.type" in span["attributes"], span["start"]


def stored_spans(spans: list[TracedSpan]) -> list[Span]:
    return [
        Span(
            *(span["saga"], span["trace_id"], span["span_id"], span["parent_id"]),
            *(span["service"], span["name"], round(span["start"] * 1e6), round(span["end"] * 1e6)),
            *(span["attributes"], span["links"]),
        )
        for span in spans
    ]


def as_tree(spans: list[TracedSpan]) -> Iterator[tuple[int, TracedSpan]]:
    """Each span with its depth, parents before children."""
    ids, children = {span["span_id"] for span in spans}, defaultdict(list)
    for span in spans:
        children[span["parent_id"] if span["parent_id"] in ids else None].append(span)
    stack = [(0, span) for span in reversed(children[None])]
    while stack:
        depth, span = stack.pop()
        yield depth, span
        stack += [(depth + 1, child) for child in reversed(children[span["span_id"]])]


def highlight(span: TracedSpan) -> str | None:
    """The word for a span that should stand out."""
    attributes = span["attributes"]
    if "fault.do" in attributes:
        return "fault"
    if attributes.get("saga.outcome") == CUT_OFF:
        return CUT_OFF
    if "error.type" in attributes:
        return "error"
    if str(attributes.get("saga.admission")).startswith("fence"):
        return "fenced"
    if span.get("routine"):
        return "routine"
    if attributes.get("saga.verdict", "applied") != "applied":
        return str(attributes["saga.verdict"])
    if "saga.deadline.arming" in attributes:
        return deadline_mark(attributes["saga.message"])
    return None


def deadline_mark(name: str) -> str:
    if name == "timeout" or name.startswith(STEP_TIMEOUT_PREFIX):
        return "timeout"
    return "deadline"
