"""The types of a trace, as `trace --json` prints it and as it is drawn."""

from typing import NotRequired, TypedDict

from ...coordinator.storage.queries.answers import SagaAddress
from ...shared.tracing.spans import SpanJson


class TracedSpan(SpanJson):
    # The id of the member of the family that it belongs to.
    saga: str
    # It handled one of the records that `HistoryEntry.routine` marks.
    routine: NotRequired[bool]
    # Only for drawing: its step as a path of keys, and its depth in the waterfall.
    step: NotRequired[str]
    depth: NotRequired[int]


class Trace(TypedDict):
    trace_id: str
    saga: str
    family: list[SagaAddress]
    spans: list[TracedSpan]
    # The processes and saga types whose spans were out of reach.
    lacking: list[str]
    # Only once it is folded: the folds in words, and how many spans it had before.
    folds: NotRequired[list[str]]
    stored: NotRequired[int]
