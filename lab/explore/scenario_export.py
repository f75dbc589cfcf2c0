"""Turns a counterexample into a scenario, so that it can be watched on real processes.

The order is driven by holds: each event waits for the one before it, whatever the machine's speed.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...coordinator import Cancel, Saga
from ...shared.values import Json
from ..operations.actions import id_prefix
from ..runs.scenario import Scenario
from .counterexample import Beat, Violation
from .network import Kind
from .participant_model import Deed

DEADLINE = "1s"
SLOW_WORK = "3s"
# A saga that cannot settle would otherwise keep the run waiting for a minute.
STUCK_RUN = "15s"


def script(saga: type[Saga], violation: Violation, **top: str) -> Scenario:
    """`top` says where the saga's code is: its `policy` or `app`."""
    definition, beats = saga.definition, violation.beats
    starters = {starter.message_type: starter for starter in definition.starters}
    start = next(beat.letter for beat in beats if beat.letter.type in starters)
    data = json.loads(start.data)
    data.pop(starters[start.type].by, None)
    timing = {beat.letter.type: DEADLINE for beat in beats if beat.letter.kind is Kind.DEADLINE}
    if violation.rule in ("cannot-settle", "handler-error"):
        timing["run_for"] = STUCK_RUN
    cancels = any(beat.letter.type == Cancel.message_type for beat in beats)
    lines = [*str(violation).splitlines(), *_caveats(beats, start.type)]
    tables = {
        "description": "".join(f"{line}.\n" for line in lines),
        **top,
        "start": [{"type": definition.type, "data": _without_nulls(data)}],
        "cancel": [{"saga": f"{id_prefix(definition.type)}-1"}] if cancels else [],
        "timing": timing,
        "fault": [*_deeds(violation), *_holds(violation)],
    }
    return Scenario.parse({key: table for key, table in tables.items() if table})


def _without_nulls(data: Any) -> Any:
    """TOML has no null."""
    if not isinstance(data, dict):
        return data
    return {key: _without_nulls(value) for key, value in data.items() if value is not None}


def _caveats(beats: tuple[Beat, ...], start: str) -> Iterator[str]:
    arrivals = Counter(beat.letter.type for beat in beats if beat.letter.kind is not Kind.WORK)
    if repeated := [kind for kind, count in arrivals.items() if count > 1]:
        yield f"Holds order only the first {' and the first '.join(repeated)}"
    outside = {
        beat.letter.type for beat in beats if beat.letter.kind in (Kind.INPUT, Kind.OPERATOR)
    }
    if unscripted := sorted(outside - {start, Cancel.message_type}):
        yield f"A scenario cannot send {' or '.join(unscripted)}: that is up to your app"


def _deeds(violation: Violation) -> Iterator[Json]:
    beats, lost = violation.beats, violation.lost
    if violation.rule == "success-not-compensated":
        # The saga has stopped asking, so the harm shows if its last request gets lost.
        undos = (letter for letter in violation.in_flight if letter.kind is Kind.UNDO)
        lost = tuple(letter for letter in undos if letter.type not in violation.events)
    refused = Counter(beat.letter.type for beat in beats if beat.deed is Deed.REFUSES)
    slow = Counter(beat.letter.type for beat in beats if beat.deed is Deed.BEGINS)
    copied = Counter(beat.letter.type for beat in beats if beat.is_copy)
    for kind, times in refused.items():
        yield {"do": "decline", "on": kind, "times": times}
    for kind, times in slow.items():
        yield {"do": "slow", "on": kind, "by": SLOW_WORK, "times": times}
    for kind, copies in copied.items():
        yield {"do": "duplicate", "on": kind, "copies": copies, "by": DEADLINE, "times": 1}
    for kind, times in Counter(letter.type for letter in lost).items():
        yield {"do": "drop", "on": kind, "times": times}


def _holds(violation: Violation) -> Iterator[Json]:
    until: dict[str, str | None] = {}
    previous: Beat | None = None
    for beat in violation.beats:
        if beat.letter.kind is not Kind.WORK:
            follows_anyway = previous is None or beat.letter in previous.sent
            waits_for = previous.letter.type if previous and not follows_anyway else None
            until.setdefault(beat.letter.type, waits_for)
            previous = beat
    assert previous, "a counterexample has at least its start"
    # Whatever has no part in the story stays out of it until it is over.
    bystanders = [letter.type for letter in violation.in_flight if letter not in violation.lost]
    for kind in [*bystanders, *(name for beat in violation.beats for name in beat.armed)]:
        until.setdefault(kind, previous.letter.type)
    first = violation.beats[0].letter
    for kind, event in until.items():
        # Only a client's message could overtake the start.
        follows_start = event == first.type and first.kind is Kind.INPUT
        if event and (kind == Cancel.message_type or not follows_start):
            yield {"do": "hold", "on": kind, "until": event}
