"""Places each record in its saga's trace. The span's ids come from the record, for replays."""

from hashlib import blake2b

from ...shared.errors import describe
from ...shared.ids import random_hex
from ...shared.tracing.spans import (
    Span,
    TraceContext,
    is_sampled,
    now_us,
    parse_traceparent,
    with_span_id,
)
from ...shared.tracing.tracer import Tracer
from ..core.decide import Decision
from ..core.instance import BUSINESS_KEY, INTENT, ROOT, STATE, Instance, Verdict
from ..core.records import Item
from ..core.span_facts import SpanFacts
from ..storage.spans import span_of


class RecordSpans:
    def __init__(self, tracer: Tracer, destination: str) -> None:
        self._tracer = tracer
        self._destination = destination

    def of(
        self, item: Item, before: Instance | None, decision: Decision, start_us: int
    ) -> tuple[SpanFacts | None, str | None]:
        """The span, if the saga is sampled, and the trace context for what the record causes."""
        after = decision.instance
        if before and before.standing.status == BUSINESS_KEY:
            # A key serves one saga after another, so each record belongs to its sender's trace.
            before = None
        if after is None or (before and ROOT not in before.marks):
            return None, None
        span_id = self._derive(item, 8)
        marks = before.marks if before else self._begin_trace(item, span_id)
        if "intent" in decision.facts:
            after.marks = {**marks, INTENT: span_id}
        elif not before:
            after.marks = marks
        root = marks[ROOT]
        if not is_sampled(root):
            return None, root
        missed = marks.get(INTENT) if decision.verdict is Verdict.LATE else None
        duration_us = now_us() - start_us
        facts = SpanFacts(
            root, marks.get(STATE), span_id, start_us, duration_us, self._destination, missed
        )
        return facts, with_span_id(root, span_id)

    def of_failure(self, item: Item, before: Instance | None, error: BaseException) -> Span | None:
        if item.message is None or (before and ROOT not in before.marks):
            return None
        span_id = random_hex(16)
        marks = before.marks if before else self._begin_trace(item, span_id)
        if not is_sampled(marks[ROOT]):
            return None
        facts = SpanFacts(marks[ROOT], marks.get(STATE), span_id, now_us(), 0, self._destination)
        outcome = {"error.type": type(error).__name__, "saga.note": describe(error)}
        return span_of(item.saga, item.record.position, item.message, facts, outcome)

    def _begin_trace(self, item: Item, span_id: str) -> dict[str, str]:
        """The marks of a saga whose root is this span."""
        assert item.message
        cause = parse_traceparent(item.message.traceparent, item.message.tracestate)
        trace_id = cause.trace_id if cause else self._derive(item, 16)
        sampled = self._tracer.samples(trace_id, cause)
        root = TraceContext(trace_id, span_id, sampled, bool(cause and cause.is_random))
        if cause and cause.state:
            return {ROOT: root.traceparent, STATE: cause.state}
        return {ROOT: root.traceparent}

    def _derive(self, item: Item, size: int) -> str:
        position, time_us = item.record.identity
        identity = f"{self._destination}/{position}/{time_us}/{item.saga}/0"
        return blake2b(identity.encode(), digest_size=size).hexdigest()
