"""Converts stored spans to the OpenTelemetry SDK's, and uses its sampler and OTLP exporter."""

import base64
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from .spans import TRACE_IS_RANDOM, TRACE_STATE, Span, TraceContext

# The SDK's own shutdown retries a dead collector for many seconds.
SHUTDOWN_S_MAX = 1.0
_SCOPE = InstrumentationScope("sagalab")


@cache
def service_resource(service: str) -> Resource:
    """The name is set here: one `OTEL_SERVICE_NAME` would merge a lab's processes into one."""
    return Resource.create({"service.name": service})


def readable_span(span: Span) -> ReadableSpan:
    handles_message = "messaging.operation.type" in span.attributes
    kind = trace.SpanKind.CLIENT if "saga.call" in span.attributes else trace.SpanKind.INTERNAL
    error = span.attributes.get("error.type")
    attributes = dict(span.attributes)
    is_random, state = attributes.pop(TRACE_IS_RANDOM, False), attributes.pop(TRACE_STATE, None)
    own = TraceContext(span.trace_id, span.span_id, True, is_random, state)
    return ReadableSpan(
        span.name,
        context=_context(own),
        parent=_context(own._replace(span_id=span.parent_id)) if span.parent_id else None,
        resource=service_resource(span.service),
        attributes=attributes,
        links=[
            trace.Link(
                _context(TraceContext(link["trace_id"], link["span_id"])),
                {"reason": link["reason"]},
            )
            for link in span.links
        ],
        kind=trace.SpanKind.CONSUMER if handles_message else kind,
        status=trace.Status(trace.StatusCode.ERROR if error else trace.StatusCode.UNSET),
        start_time=span.start_us * 1000,
        end_time=span.end_us * 1000,
        instrumentation_scope=_SCOPE,
    )


def _context(ours: TraceContext) -> trace.SpanContext:
    ids = int(ours.trace_id, 16), int(ours.span_id, 16)
    state = trace.TraceState.from_header([ours.state]) if ours.state else None
    return trace.SpanContext(*ids, True, trace.TraceFlags(ours.flags), state)


class OtlpExport:
    def __init__(self, *, exports: bool) -> None:
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._processor = BatchSpanProcessor(OTLPSpanExporter()) if exports else None

    def samples(self, trace_id: str, caller: TraceContext | None) -> bool:
        parent = trace.NonRecordingSpan(_context(caller)) if caller else trace.INVALID_SPAN
        result = self._sampler.should_sample(
            trace.set_span_in_context(parent), int(trace_id, 16), "saga"
        )
        return bool(result.decision.is_sampled())  # type: ignore[no-untyped-call]

    def export(self, spans: Sequence[Span]) -> None:
        if self._processor:
            for span in spans:
                self._processor.on_end(readable_span(span))

    def close(self) -> None:
        if self._processor:
            shut_down(self._processor.shutdown)


def shut_down(flush: Callable[[], object]) -> None:
    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    thread.join(SHUTDOWN_S_MAX)


def otlp_json(spans: Sequence[Span]) -> dict[str, Any]:
    """An export request in OTLP's JSON, which unlike protobuf's own has ids in hex."""
    encoded = encode_spans([readable_span(span) for span in spans])
    request: dict[str, Any] = MessageToDict(encoded, use_integers_for_enums=True)
    for resource in request["resourceSpans"]:
        for span in resource["scopeSpans"][0]["spans"]:
            for part in (span, *span.get("links", ())):
                for key in part.keys() & {"traceId", "spanId", "parentSpanId"}:
                    part[key] = base64.b64decode(part[key]).hex()
    return request
