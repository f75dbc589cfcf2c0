"""Turns a counterexample into a scenario, so that it can be watched on real processes.

`hold` faults make each event wait for the one before it, so the order of events does not depend on
the speed of the machine.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...coordinator import Cancel, Saga
from ...coordinator.core.family import with_children
from ...coordinator.workflows.business_keys import CLAIM
from ...shared.errors import SagalabError
from ...shared.values import Json
from ..messages import without_nulls
from ..operating.actions import id_prefix
from ..scenarios.scenario import Scenario
from .counterexample import FROM_OUTSIDE, TraceStep, Violation
from .network import Trigger, TriggerKind, owner_of, step_of
from .participant_model import Reaction

DEADLINE = "1s"
SLOW_WORK = "3s"
# A saga that cannot settle would otherwise keep the run waiting for a minute.
STUCK_RUN = "15s"
_LEAVE_IT_OPEN = (
    "cannot-settle",
    "handler-error",
    "function-parked",
    "fallback-too-early",
    "child-outlives-parent",
)


def to_scenario(saga: type[Saga], violation: Violation, **top: str) -> Scenario:
    """`top` holds the keys that tell the scenario where the saga's code is: `policy` or `app`."""
    if violation.has_stand_in:
        raise SagalabError("this counterexample has a stand-in for a parent or a child in it")
    definition, trace = saga.definition, violation.trace
    starters = {starter.message_type: starter for starter in definition.starters}
    start = next(step.trigger for step in trace if step.trigger.type in starters)
    data = json.loads(start.data)
    data.pop(starters[start.type].id_key, None)
    ids = _Ids(start.to, f"{id_prefix(definition.type)}-1")
    timing = {
        step.trigger.type: DEADLINE for step in trace if step.trigger.kind is TriggerKind.DEADLINE
    }
    if violation.rule in _LEAVE_IT_OPEN:
        timing["run_for"] = STUCK_RUN
    outside = dict.fromkeys(step.trigger for step in trace if step.trigger.kind in FROM_OUTSIDE)
    cancels = [one for one in outside if (one.type, one.to) == (Cancel.message_type, start.to)]
    others = [one for one in outside if one != start and one not in cancels]
    sends = [one for one in others if _can_be_sent(saga, one)]
    unscripted = [one.type for one in others if one not in sends and one.type != start.type]
    lines = [
        *str(violation).splitlines(),
        *_caveats(violation, unscripted, ids),
        *_examples(violation),
    ]
    if any(without_nulls(one) != one for one in (data, *(json.loads(t.data) for t in sends))):
        lines.append("TOML has no null, so the null fields of messages take their defaults here")
    tables = {
        "description": "".join(f"{line}.\n" for line in lines),
        **top,
        "start": [{"type": definition.type, "data": without_nulls(data)}],
        "cancel": [{"saga": ids.first}] if cancels else [],
        "send": [_send(trigger, ids) for trigger in sends],
        "timing": timing,
        "fault": [*_faults(violation, ids), *_holds(violation, ids)],
    }
    return Scenario.parse({key: table for key, table in tables.items() if table})


class _Ids(NamedTuple):
    """The first saga's address in the model, and its id in a run."""

    address: str
    first: str

    def of(self, trigger: Trigger) -> str:
        """The id, in a run, of the saga that receives it or whose command it is."""
        address = trigger.to or owner_of(trigger.operation_id)
        if address == self.address:
            return self.first
        saga_type, _, modelled = self.address.partition("/")
        prefix = f"{saga_type}:{modelled}:"
        return address.partition("/")[2].replace(prefix, f"{saga_type}:{self.first}:", 1)

    def matching(self, trigger: Trigger, trace: tuple[TraceStep, ...]) -> "_Match":
        """A rule names its saga only where the trace has several."""
        has_several = any(self.of(step.trigger) != self.first for step in trace)
        return _Match(trigger.type, self.of(trigger) if has_several else None)


class _Match(NamedTuple):
    on: str
    saga: str | None

    def as_keys(self) -> Json:
        return {"on": self.on} | ({"saga": self.saga} if self.saga else {})


def _can_be_sent(saga: type[Saga], trigger: Trigger) -> bool:
    definitions = {one.definition.type: one.definition for one in with_children([saga])}
    handler = definitions[trigger.to.partition("/")[0]].handlers[trigger.type]
    return handler.model is Cancel or (handler.is_request and not (handler.starts or handler.by))


def _send(trigger: Trigger, ids: _Ids) -> Json:
    table: Json = {"type": trigger.to.partition("/")[0], "saga": ids.of(trigger)}
    return table | {"message": trigger.type, "data": without_nulls(json.loads(trigger.data))}


def _caveats(violation: Violation, unscripted: list[str], ids: _Ids) -> Iterator[str]:
    trace = violation.trace
    messages = (step.trigger for step in trace if step.trigger.kind is not TriggerKind.WORK)
    arrivals = Counter(ids.matching(trigger, trace) for trigger in messages)
    if repeated := dict.fromkeys(match.on for match, count in arrivals.items() if count > 1):
        yield f"Holds order only the first {' and the first '.join(repeated)}"
    for refusal in violation.ambiguous_refusals():
        key = step_of(refusal.operation_id)
        yield f"A run declines the first {refusal.type} that arrives, which may not be {key}"
    if any(map(_is_refused_claim, trace)):
        yield "A business key is refused only while another saga has it: that is up to your app"
    if kinds := sorted(set(unscripted)):
        yield f"A scenario cannot send {' or '.join(kinds)}: that is up to your app"


def _is_refused_claim(step: TraceStep) -> bool:
    return step.reaction is Reaction.REFUSES and step.trigger.type == CLAIM.name


def _examples(violation: Violation) -> Iterator[str]:
    """A scenario does not set the data of replies, so its description records the examples."""
    yield "The explorer used this data. Replies and events in a run carry what your app sends"
    for example in violation.examples:
        yield f"  {example['type']}: {json.dumps(example['data'], ensure_ascii=False)}"


def _faults(violation: Violation, ids: _Ids) -> Iterator[Json]:
    trace, lost = violation.trace, violation.lost

    def counted(triggers: Iterable[Trigger]) -> Iterator[tuple[Json, int]]:
        counts = Counter(ids.matching(trigger, trace) for trigger in triggers)
        return ((match.as_keys(), count) for match, count in counts.items())

    if violation.rule == "success-not-compensated":
        # The saga no longer resends the compensation, so losing the last one shows the harm.
        undos = (trigger for trigger in violation.in_flight if trigger.kind is TriggerKind.UNDO)
        lost = tuple(trigger for trigger in undos if trigger.type not in violation.events)
    refusals = [step for step in trace if step.reaction is Reaction.REFUSES]
    for keys, times in counted(step.trigger for step in refusals if not _is_refused_claim(step)):
        yield {"do": "decline", **keys, "times": times}
    for keys, times in counted(step.trigger for step in trace if step.reaction is Reaction.BEGINS):
        yield {"do": "slow", **keys, "by": SLOW_WORK, "times": times}
    for keys, copies in counted(step.trigger for step in trace if step.is_copy):
        yield {"do": "duplicate", **keys, "copies": copies, "by": DEADLINE, "times": 1}
    for keys, times in counted(lost):
        yield {"do": "drop", **keys, "times": times}


def _holds(violation: Violation, ids: _Ids) -> Iterator[Json]:
    trace = violation.trace
    until: dict[_Match, Trigger | None] = {}
    previous: TraceStep | None = None
    for step in trace:
        if step.trigger.kind is not TriggerKind.WORK:
            follows_anyway = previous is None or step.trigger in previous.sent
            waits_for = previous.trigger if previous and not follows_anyway else None
            until.setdefault(ids.matching(step.trigger, trace), waits_for)
            previous = step
    assert previous, "a counterexample has at least its start"
    # Messages and deadlines that are not in the trace are held until its last event.
    uninvolved = [trigger for trigger in violation.in_flight if trigger not in violation.lost]
    armed = [step.trigger._replace(type=name) for step in trace for name in step.armed]
    for trigger in [*uninvolved, *armed]:
        until.setdefault(ids.matching(trigger, trace), previous.trigger)
    first = trace[0].trigger
    from_clients = {step.trigger.type for step in trace if step.trigger.kind in FROM_OUTSIDE}
    for match, event in until.items():
        # Only a client's message could overtake the start.
        follows_start = event and event.type == first.type and first.kind is TriggerKind.INPUT
        if event and (match.on in {Cancel.message_type, *from_clients} or not follows_start):
            watched = {"until_saga": ids.of(event)} if match.saga else {}
            yield {"do": "hold", **match.as_keys(), "until": event.type, **watched}
