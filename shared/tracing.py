"""Which sagas are traced, and export of committed spans by the standard `OTEL_*` variables."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .spans import Span, TraceContext

if TYPE_CHECKING:
    from .otlp import OtlpExport


class Tracer:
    def __init__(self, service: str, *, enabled: bool) -> None:
        self.service = service
        self.enabled = enabled and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"
        self._sdk: OtlpExport | None = None
        if self.enabled and any(name.startswith("OTEL_") for name in os.environ):
            from . import otlp  # The SDK takes longer to import than all the rest.

            self._sdk = otlp.OtlpExport(service)

    def samples(self, trace_id: str, caller: TraceContext | None) -> bool:
        """Asked once for a saga, at its start; the answer travels with its messages."""
        if self._sdk:
            return self._sdk.samples(trace_id, caller)
        return caller.sampled if caller else True

    def export(self, spans: Sequence[Span]) -> None:
        """Only after their commit: a collector must not see work that was rolled back."""
        if self._sdk:
            self._sdk.export(spans)

    def close(self) -> None:
        if self._sdk:
            self._sdk.close()
