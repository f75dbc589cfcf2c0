"""Turns a counterexample into a scenario, so that it can be watched on real processes.

`hold` faults make each event wait for the one before it, so the order of events does not depend on
the speed of the machine.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...coordinator import Cancel, Saga
from ...shared.values import Json
from ..operations.actions import id_prefix
from ..runs.scenario import Scenario
from .counterexample import TraceStep, Violation
from .network import Kind
from .participant_model import Reaction

DEADLINE = "1s"
SLOW_WORK = "3s"
# A saga that cannot settle would otherwise keep the run waiting for a minute.
STUCK_RUN = "15s"


def to_scenario(saga: type[Saga], violation: Violation, **top: str) -> Scenario:
    """`top` holds the keys that tell the scenario where the saga's code is: `policy` or `app`."""
    definition, trace = saga.definition, violation.trace
    starters = {starter.message_type: starter for starter in definition.starters}
    start = next(step.trigger for step in trace if step.trigger.type in starters)
    data = json.loads(start.data)
    data.pop(starters[start.type].by, None)
    timing = {step.trigger.type: DEADLINE for step in trace if step.trigger.kind is Kind.DEADLINE}
    if violation.rule in ("cannot-settle", "handler-error"):
        timing["run_for"] = STUCK_RUN
    cancels = any(step.trigger.type == Cancel.message_type for step in trace)
    lines = [*str(violation).splitlines(), *_caveats(trace, start.type), *_examples(violation)]
    if _without_nulls(data) != data:
        lines.append("TOML has no null, so the start's null fields take their defaults here")
    tables = {
        "description": "".join(f"{line}.\n" for line in lines),
        **top,
        "start": [{"type": definition.type, "data": _without_nulls(data)}],
        "cancel": [{"saga": f"{id_prefix(definition.type)}-1"}] if cancels else [],
        "timing": timing,
        "fault": [*_faults(violation), *_holds(violation)],
    }
    return Scenario.parse({key: table for key, table in tables.items() if table})


def _without_nulls(data: Any) -> Any:
    """Leave out the values that are None, because TOML has no null."""
    if isinstance(data, list):
        return [_without_nulls(item) for item in data if item is not None]
    if not isinstance(data, dict):
        return data
    return {key: _without_nulls(value) for key, value in data.items() if value is not None}


def _caveats(trace: tuple[TraceStep, ...], start: str) -> Iterator[str]:
    arrivals = Counter(step.trigger.type for step in trace if step.trigger.kind is not Kind.WORK)
    if repeated := [kind for kind, count in arrivals.items() if count > 1]:
        yield f"Holds order only the first {' and the first '.join(repeated)}"
    outside = {
        step.trigger.type for step in trace if step.trigger.kind in (Kind.INPUT, Kind.OPERATOR)
    }
    if unscripted := sorted(outside - {start, Cancel.message_type}):
        yield f"A scenario cannot send {' or '.join(unscripted)}: that is up to your app"


def _examples(violation: Violation) -> Iterator[str]:
    """A scenario sets only the start's data, so its description records the other examples."""
    yield "The explorer used this data. Replies and events in a run carry what your app sends"
    for example in violation.examples:
        yield f"  {example['type']}: {json.dumps(example['data'], ensure_ascii=False)}"


def _faults(violation: Violation) -> Iterator[Json]:
    trace, lost = violation.trace, violation.lost
    if violation.rule == "success-not-compensated":
        # The saga no longer resends the compensation, so losing the last one shows the harm.
        undos = (trigger for trigger in violation.in_flight if trigger.kind is Kind.UNDO)
        lost = tuple(trigger for trigger in undos if trigger.type not in violation.events)
    refused = Counter(step.trigger.type for step in trace if step.reaction is Reaction.REFUSES)
    slow = Counter(step.trigger.type for step in trace if step.reaction is Reaction.BEGINS)
    copied = Counter(step.trigger.type for step in trace if step.is_copy)
    for kind, times in refused.items():
        yield {"do": "decline", "on": kind, "times": times}
    for kind, times in slow.items():
        yield {"do": "slow", "on": kind, "by": SLOW_WORK, "times": times}
    for kind, copies in copied.items():
        yield {"do": "duplicate", "on": kind, "copies": copies, "by": DEADLINE, "times": 1}
    for kind, times in Counter(trigger.type for trigger in lost).items():
        yield {"do": "drop", "on": kind, "times": times}


def _holds(violation: Violation) -> Iterator[Json]:
    until: dict[str, str | None] = {}
    previous: TraceStep | None = None
    for step in violation.trace:
        if step.trigger.kind is not Kind.WORK:
            follows_anyway = previous is None or step.trigger in previous.sent
            waits_for = previous.trigger.type if previous and not follows_anyway else None
            until.setdefault(step.trigger.type, waits_for)
            previous = step
    assert previous, "a counterexample has at least its start"
    # Messages and deadlines that are not in the trace are held until its last event.
    uninvolved = [trigger.type for trigger in violation.in_flight if trigger not in violation.lost]
    for kind in [*uninvolved, *(name for step in violation.trace for name in step.armed)]:
        until.setdefault(kind, previous.trigger.type)
    first = violation.trace[0].trigger
    for kind, event in until.items():
        # Only a client's message could overtake the start.
        follows_start = event == first.type and first.kind is Kind.INPUT
        if event and (kind == Cancel.message_type or not follows_start):
            yield {"do": "hold", "on": kind, "until": event}
