"""Which sagas are traced, and export of committed spans by the standard `OTEL_*` variables."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .spans import Span, TraceContext

if TYPE_CHECKING:
    from .otlp import OtlpExport


def export_is_wanted(signal: str) -> bool:
    """`signal` is "traces" or "metrics". Unlike in the SDK, no endpoint means no export."""
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    named = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER")
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    return "otlp" in named if named else any(os.environ.get(name) for name in endpoints)


class Tracer:
    def __init__(self, service: str, *, enabled: bool) -> None:
        self.service = service
        self.enabled = enabled and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"
        self._sdk: OtlpExport | None = None
        self.exports = self.enabled and export_is_wanted("traces")
        if self.enabled and any(name.startswith("OTEL_") for name in os.environ):
            from . import otlp  # The SDK takes longer to import than all the rest.

            self._sdk = otlp.OtlpExport(exports=self.exports)

    def samples(self, trace_id: str, caller: TraceContext | None) -> bool:
        """Asked once for a saga, at its start; the answer travels with its messages."""
        if self._sdk:
            return self._sdk.samples(trace_id, caller)
        return caller.sampled if caller else True

    def export(self, spans: Sequence[Span]) -> None:
        """Call it only after the spans are committed: a collector must not see rolled-back work."""
        if self._sdk:
            self._sdk.export(spans)

    def close(self) -> None:
        if self._sdk:
            self._sdk.close()
