"""The coordinator's span for each record. Its ids come from the record, for replays."""

from hashlib import blake2b

from ...shared.errors import describe
from ...shared.tracing.spans import (
    Span,
    TraceContext,
    messaging_attributes,
    now_us,
    parse_traceparent,
    random_id,
    step_attributes,
)
from ...shared.tracing.tracer import Tracer
from ..core.decide import Decision
from ..core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX
from ..core.instance import BUSINESS_KEY, INTENT, ROOT, STATE, Instance, Verdict
from ..core.records import Item

# Before a message type, as a key of `Instance.marks`: it has answered more than one operation.
_SHARED = "#shared "


class RecordSpans:
    def __init__(self, tracer: Tracer, saga_type: str, destination: str) -> None:
        self._tracer = tracer
        self._saga_type = saga_type
        self._destination = destination

    def of(
        self, item: Item, before: Instance | None, decision: Decision, start_us: int
    ) -> tuple[Span | None, str | None]:
        """The span, if the saga is sampled, and the trace context for what the record causes."""
        after, status_before = decision.instance, before.standing.status if before else "none"
        if status_before == BUSINESS_KEY:
            # A key serves one saga after another, so each record belongs to its sender's trace.
            before = None
        if after is None or (before and ROOT not in before.marks):
            return None, None
        assert item.message
        span_id = self._derive(item, 8)
        root, parent_id, links = self._place(item, before, span_id)
        marks = dict(before.marks) if before else {ROOT: root.traceparent}
        if root.state:
            marks[STATE] = root.state
        if not root.sampled:
            after.marks = marks
            return None, marks[ROOT]

        verdict, kind = decision.verdict, item.message.type
        if verdict is Verdict.LATE and INTENT in marks:
            links.append(_link(root.trace_id, marks[INTENT], "missed"))
        elif verdict is Verdict.DUPLICATE and kind in marks and _SHARED + kind not in marks:
            links.append(_link(root.trace_id, marks[kind], "original"))
        if after is not before:
            # Every row of the history has the marks, so there is none for each step or timer.
            if verdict in (Verdict.APPLIED, Verdict.LATE) and not _keyed_deadline(item):
                if kind in marks and item.message.operationid:
                    marks[_SHARED + kind] = ""
                marks.setdefault(kind, span_id)
            if "intent" in decision.facts:
                marks[INTENT] = span_id
            after.marks = marks

        attributes = self._attributes(item) | root.attributes()
        attributes["saga.verdict"] = verdict.value
        attributes["saga.status.before"] = status_before
        attributes["saga.status.after"] = after.standing.status
        if decision.note:
            attributes["saga.note"] = decision.note
        if item.message.arming is not None:
            attributes["saga.deadline.arming"] = item.message.arming
        place = (item.saga, root.trace_id, span_id, parent_id, self._tracer.service)
        span = Span(*place, f"process {kind}", start_us, now_us(), attributes, links)
        return span, root._replace(span_id=span_id).traceparent

    def of_failure(self, item: Item, before: Instance | None, error: BaseException) -> Span | None:
        if item.message is None or (before and ROOT not in before.marks):
            return None
        span_id, moment = random_id(16), now_us()
        root, parent_id, links = self._place(item, before, span_id)
        attributes = self._attributes(item) | root.attributes()
        attributes |= {"error.type": type(error).__name__, "saga.note": describe(error)}
        place = (item.saga, root.trace_id, span_id, parent_id, self._tracer.service)
        span = Span(*place, f"process {item.message.type}", moment, moment, attributes, links)
        return span if root.sampled else None

    def _place(
        self, item: Item, before: Instance | None, span_id: str
    ) -> tuple[TraceContext, str | None, list[dict[str, str]]]:
        """The saga's root, this span's parent, and a link if its cause is in another trace."""
        assert item.message
        cause = parse_traceparent(item.message.traceparent, item.message.tracestate)
        root = parse_traceparent(before.marks[ROOT], before.marks.get(STATE)) if before else None
        if root is None:
            root = cause or TraceContext(self._derive(item, 16), span_id)
            sampled = self._tracer.samples(root.trace_id, cause)
            root = root._replace(span_id=span_id, sampled=sampled)
            return root, cause and cause.span_id, []
        if cause and cause.trace_id == root.trace_id:
            return root, cause.span_id, []
        return root, root.span_id, [_link(cause.trace_id, cause.span_id, "cause")] if cause else []

    def _attributes(self, item: Item) -> dict[str, object]:
        assert item.message
        attributes = messaging_attributes(item.message, self._destination)
        attributes["messaging.message.conversation_id"] = item.saga
        attributes |= step_attributes(item.message)
        if key := _keyed_deadline(item):
            attributes["saga.step"] = key
        attributes["saga.type"] = self._saga_type
        if item.record.position is not None:
            attributes["saga.position"] = item.record.position
        return attributes

    def _derive(self, item: Item, size: int) -> str:
        position, time_us = item.record.identity
        identity = f"{self._destination}/{position}/{time_us}/{item.saga}/0"
        return blake2b(identity.encode(), digest_size=size).hexdigest()


def _keyed_deadline(item: Item) -> str | None:
    """The key of the step or the timer, if this record is the firing of its own deadline."""
    assert item.message
    is_keyed = item.message.type.startswith((STEP_TIMEOUT_PREFIX, TIMER_PREFIX))
    is_deadline = item.message.arming is not None
    return item.message.type.partition(".")[2] if is_keyed and is_deadline else None


def _link(trace_id: str, span_id: str, reason: str) -> dict[str, str]:
    return {"trace_id": trace_id, "span_id": span_id, "reason": reason}
