"""Shortens a saga's history, trace and picture by folding what repeats.

A saga that gets no answer asks again without end. Between two decisions, only the first and the
last of many alike items are shown. A decision itself is never left out.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...shared.wire.messages import step_of
from ..histories.calls import FOLD_MIN, RecordInWords, records
from ..reading.view import SagaDetails
from .spans import Trace, TracedSpan
from .timeline_entries import TimelineEntry
from .trace import Order, as_tree

T = TypeVar("T")

# Where even the items that are no repeats are more than this, the middle ones are left out.
ROWS_MAX, ENTRIES_MAX = 2000, 200

_FROM_OPERATORS = {message.message_type for message in OPERATOR_MESSAGES}
_ALIKE_IN = (
    *("saga.verdict", "saga.status.after", "saga.note", "saga.admission"),
    *("saga.operation.state", "saga.outcome", "error.type", "fault.ended"),
)


class Shown(NamedTuple, Generic[T]):
    item: T
    # How many later items like this one are folded into it.
    repeats: int = 0
    # How many items directly before it are left out.
    omitted: int = 0


class Folded(NamedTuple, Generic[T]):
    shown: list[Shown[T]]
    total: int

    @property
    def repeats(self) -> int:
        return sum(one.repeats for one in self.shown)

    @property
    def left_out(self) -> int:
        return self.total - len(self.shown)


def fold(items: Sequence[T], likenesses: Sequence[Hashable | None], most: int) -> Folded[T]:
    """Items with the same likeness are repeats. That of a decision is None."""
    repeats, hidden = {}, set[int]()
    for alike in _alike_between_decisions(likenesses):
        if len(alike) >= FOLD_MIN:
            repeats[alike[0]] = len(alike) - 2
            hidden.update(alike[1:-1])
    routine = [n for n, like in enumerate(likenesses) if like is not None and n not in hidden]
    hidden.update(routine[most // 2 : -(most // 2)])
    shown, above = [], -1
    for n, item in enumerate(items):
        if n not in hidden:
            shown.append(Shown(item, repeats.get(n, 0), n - above - 1))
            above = n
    return Folded(shown, len(items))


def _alike_between_decisions(likenesses: Sequence[Hashable | None]) -> Iterator[list[int]]:
    alike = defaultdict[Hashable, list[int]](list)
    for n, likeness in enumerate([*likenesses, None]):
        if likeness is None:
            yield from alike.values()
            alike.clear()
        else:
            alike[likeness].append(n)


def _whole(items: Sequence[T]) -> Folded[T]:
    return Folded([Shown(item) for item in items], len(items))


def _is_decision(event: str | None, verdict: str | None) -> bool:
    is_from_operator = event in _FROM_OPERATORS and verdict != "duplicate"
    return is_from_operator or verdict in ("late", "conflict")


def history_rows(
    saga: SagaDetails, hidden: Collection[str], unfolded: bool = False
) -> Folded[RecordInWords]:
    """`hidden` are the keys of the steps that another step stands for."""
    rows = records(saga, hidden)
    if unfolded:
        return _whole(rows)
    likenesses: list[Hashable | None] = []
    status, known = None, dict[str, str]()
    for row, event, sent in rows:
        is_news = row["status"] != status or not row["facts"].items() <= known.items()
        status = row["status"]
        known.update(row["facts"])
        is_decision = is_news or _is_decision(row["event"], row["verdict"])
        likenesses.append(None if is_decision else (event, row["verdict"], sent, row["note"]))
    return fold(rows, likenesses, ROWS_MAX)


def waterfall_rows(trace: Trace, order: str, unfolded: bool = False) -> Folded[TracedSpan]:
    """The spans to draw, each with its `depth`."""
    spans = trace["spans"]
    by_id: dict[str | None, TracedSpan] = {span["span_id"]: span for span in spans}
    likenesses = [_span_likeness(span, by_id.get(span["parent_id"], span)) for span in spans]
    folded = _whole(spans) if unfolded else fold(spans, likenesses, ROWS_MAX)
    repeats = {one.item["span_id"]: one.repeats for one in folded.shown}
    # A span whose parent is left out goes under the nearest ancestor that is shown.
    drawn_as: dict[str | None, str | None] = {}
    for _, span in as_tree(spans):
        own = span["span_id"]
        drawn_as[own] = own if own in repeats else drawn_as.get(span["parent_id"])
    kept = [one.item | {"parent_id": drawn_as.get(one.item["parent_id"])} for one in folded.shown]
    placed = as_tree(kept) if order == Order.CAUSE else ((0, span) for span in kept)
    shown = [
        Shown(by_id[span["span_id"]] | {"depth": depth}, repeats[span["span_id"]])
        for depth, span in placed
    ]
    return Folded(shown, len(spans))


def _span_likeness(span: TracedSpan, parent: TracedSpan) -> Hashable | None:
    about = span["attributes"]
    is_turn = about.get("saga.status.before") != about.get("saga.status.after")
    if is_turn or _is_decision(about.get("saga.message"), about.get("saga.verdict")):
        return None
    # A fault's span names no operation. Attempts at a step have different ids, and are alike.
    operation = (parent if "fault.do" in about else span)["attributes"].get("saga.operation_id", "")
    place = span["saga"], span["service"], span["name"], step_of(operation)
    return *place, *map(about.get, _ALIKE_IN)


def picture_rows(entries: list[TimelineEntry], unfolded: bool = False) -> Folded[TimelineEntry]:
    if unfolded:
        return _whole(entries)
    return fold(entries, [_entry_likeness(entry) for entry in entries], ENTRIES_MAX)


def _entry_likeness(entry: TimelineEntry) -> Hashable | None:
    is_turn = entry.knew or entry.truth or entry.remark.startswith("now ")
    if is_turn or _is_decision(entry.label, entry.mark):
        return None
    return entry.lane, entry.sender, entry.label, entry.step, entry.mark, entry.remark
