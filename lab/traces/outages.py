"""Faults that strike a process or storage, as spans of the sagas that were open meanwhile."""

from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b

from ...shared.faults.board import Firing
from ...shared.faults.rules import SIMULATED_FAULTS, STORAGE_FAULTS
from ...shared.tracing.spans import Span
from ..histories.calls import period_of
from ..reading.clock import lab_time
from ..reading.view import SagaDetails

_OUTAGES = (
    *("crash", "pause", "partition", "wipe", "restore", "fail-disk", "deploy"),
    *SIMULATED_FAULTS,
    *STORAGE_FAULTS,
)


def outage_spans(
    firings: Iterable[Firing], saga: SagaDetails, participants: Collection[str], trace_id: str
) -> Iterator[Span]:
    """Each span is clipped to the time of the saga's round, and has no parent yet."""
    if "started" not in saga:
        return
    since, until = period_of(saga)
    opened_us = round(1e6 * max(since, saga["started"]))
    closed_us = round(1e6 * min(until, saga["updated"] if saga["archived"] else lab_time()))
    used = {step["participant"] for step in saga["steps"].values()}
    used |= {command["to"] for row in saga["history"] for command in row["sent"] if used}
    strangers = set(participants) - used if used else set()
    for firing in outages_in(firings).values():
        start_us = max(firing.time_us, opened_us)
        end_us = min(firing.ended_us or closed_us, closed_us)
        # The saga whose message triggered a crash point already has a span for that firing.
        if start_us > end_us or firing.process in strangers or firing.saga == saga["id"]:
            continue
        if firing.saga_type in ("", saga["type"]):
            yield outage_span(firing, saga["id"], trace_id, start_us, end_us)


def outages_in(firings: Iterable[Firing]) -> dict[tuple[int, int], Firing]:
    """By rule and time. The entry that tells how a fault ended replaces that of its start."""
    return {(f.number, f.time_us): f for f in firings if f.do in _OUTAGES and not f.failed}


def outage_span(firing: Firing, saga_id: str, trace_id: str, start_us: int, end_us: int) -> Span:
    attributes = {"fault.do": firing.do, "fault.rule": firing.rule, "fault.process": firing.process}
    if saga_id:
        attributes["messaging.message.conversation_id"] = saga_id
    if firing.ended:
        attributes["fault.ended"] = firing.ended
    identity = repr((trace_id, (firing.number, firing.time_us)))
    span_id = blake2b(identity.encode(), digest_size=8).hexdigest()
    name = f"fault {firing.do} {firing.target or firing.process}"
    return Span(saga_id, trace_id, span_id, None, "lab", name, start_us, end_us, attributes)
