"""What a schedule gains when it is simulated: real timers, long outages, and another machine."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from random import Random

from ...coordinator.core.backoff import BACKOFF_MAX
from ...coordinator.core.definition import STEP_TIMEOUT_PREFIX
from ...coordinator.steps.resending import INQUIRE_AFTER, REMIND_AFTER
from ...coordinator.workflows.running import RESEND_AFTER
from ...shared.values import DURATION_S_MAX, Json, parse_duration
from ..app import App
from ..operating.actions import id_prefix
from ..scenarios.scenario import Scenario, ScheduledMessage, Simulation, Timing
from ..simulation.world import BEGINS
from .faults import Targets
from .workload import continues, ms, source_of

# A run that has not settled after so long, with idle time left out, never will.
BUSY_S_MAX = 600
# A saga that waits for weeks resends now and then, and each leap to a resend takes a few seconds.
_LEAPS_S_PER_SAGA = 400
# How often the app's longest timer can run out, one after the other, before `run_for`.
ROUNDS_MAX = 40

_DAY_S = 86400.0
_LAST_FAULT_S = 2.0
# Longer than a process's patience, than a silent connection lasts, and than the longest back-off.
_LONG_OUTAGES_S = (25, 70, 700)
# For sagas that come to their wait only after a takeover or a back-off.
_BURSTS_AFTER_HEALING_S = (0, 3, 10, 30, 100, 1000, 10_000)
_REPEATING = (INQUIRE_AFTER, REMIND_AFTER, RESEND_AFTER)
_DURATION = re.compile(r"""["'](\d+ ?[mhd])["']""")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)")
_OUTAGES = ("crash", "pause", "partition", "fail-disk")
# Parked sagas are retried all the time, so their fix cannot wait for days.
_NEVER_LATE = ("deploy", "unpark")


def fit_to_simulation(
    scenario: Scenario, faults: list[Json], app: App, targets: Targets, stream_s: float
) -> list[Json]:
    """Change the scenario's other tables, and return its faults."""
    dice = Random(f"simulated {scenario.seed}")
    faults = [*faults, *_simulated_faults(dice, scenario, targets, stream_s)]
    # Among many faults, each hides what another has broken, and few sagas get far.
    share = dice.choice((0.2, 0.5, 1))
    is_needed = "deploy" if scenario.next_app else None
    faults = [one for one in faults if dice.random() < share or one["do"] == is_needed]
    if dice.random() > share:
        scenario.processes.partitions = 1
    heal_s, outage_s = stream_s + _LAST_FAULT_S, 0

    timers_s, late_s = _timers_s(app, targets, scenario), 0.0
    if any(continues(app.saga(name)) for name in targets.saga_types):
        if timers_s and dice.random() < 0.75:
            late_s = dice.choice(timers_s) * dice.randint(1, 3)
        for cancel in scenario.cancel:
            cancel.at += dice.choice((0, late_s, late_s))
    elif scenario.send and timers_s and dice.random() < 0.15:
        late_s = dice.choice(timers_s) * dice.randint(1, 2)
    faults = [_later(one, late_s) if dice.random() < 0.5 else one for one in faults]
    outages = [one for one in faults if one["do"] in _OUTAGES and "at" in one]
    if outages and dice.random() < 0.05:
        outage_s = dice.choice(_LONG_OUTAGES_S)
        dice.choice(outages)["for"] = ms(outage_s)
        heal_s += outage_s
    heal_s = min(heal_s + late_s, DURATION_S_MAX / 2)

    longest_s = max([_DAY_S, *timers_s])
    scenario.send = [*_sends(dice, scenario, stream_s, late_s, heal_s, longest_s)]
    run_for_s = min(heal_s + ROUNDS_MAX * longest_s, DURATION_S_MAX)
    scenario.timing = _real_timers(scenario.timing, heal_s, run_for_s, has_long_waits=bool(late_s))
    # An outage is lived through in full if starts are waiting for its end.
    per_saga_s = _LEAPS_S_PER_SAGA if longest_s > _DAY_S else 1
    busy_for = ms(BUSY_S_MAX + per_saga_s * targets.saga_count + outage_s)
    scenario.simulation = Simulation.model_validate(_machine(dice) | {"busy_for": busy_for})
    return faults


def _simulated_faults(
    dice: Random, scenario: Scenario, targets: Targets, stream_s: float
) -> Iterator[Json]:
    is_cluster = scenario.processes.brokers > 1
    processes = ["coordinator", "coordinator", *targets.participants]
    processes += [] if is_cluster else ["broker"]

    def lasting(do: str, **keys: object) -> Json:
        return {"do": do, "for": ms(dice.uniform(0.1, 3)), **keys}

    faults = [
        lasting("silence", process=dice.choice(processes)),
        lasting("skew", process=dice.choice(processes), by=dice.choice(("300ms", "5s", "1h"))),
    ]
    if not is_cluster:
        faults += [
            lasting("lose-leader"),
            lasting("lose-tail", by=dice.choice(("50ms", "200ms", "1s"))),
            {"do": "lose-ack", "times": dice.randint(1, 10)},
        ]
    for fault in faults:
        at_s = dice.uniform(0.2, stream_s)
        if dice.random() < 0.35:
            yield fault | {"at": ms(at_s)}
            if fault["do"] == "lose-tail" and dice.random() < 0.5:  # They had the same supply.
                yield lasting("crash", process="coordinator", at=ms(at_s - 0.01))


def _timers_s(app: App, targets: Targets, scenario: Scenario) -> list[float]:
    """A guess at the app's long timers. A moment in a start's data may be what one waits until."""
    found = set()
    for saga in map(app.saga, targets.saga_types):
        found |= {one.after_s or 0 for one in saga.definition.deadlines.values()}
        found |= set(map(parse_duration, _DURATION.findall(source_of(saga))))
    for moment in _MOMENT.findall(repr([start.data for start in scenario.start])):
        with suppress(ValueError):
            found.add((datetime.fromisoformat(moment) - BEGINS).total_seconds())
    return sorted(seconds for seconds in found if 600 <= seconds <= DURATION_S_MAX / 8)


def _later(fault: Json, late_s: float) -> Json:
    if not late_s or "at" not in fault or fault["do"] in _NEVER_LATE:
        return fault
    return fault | {"at": ms(parse_duration(fault["at"]) + late_s)}


def _sends(
    dice: Random, scenario: Scenario, stream_s: float, late_s: float, heal_s: float, every_s: float
) -> Iterator[ScheduledMessage]:
    """Messages come in a few bursts, since a steady rhythm would leave no idle time to skip.

    If `late_s` is set, none comes until timers of that length run out, and then they race those.
    """
    for send in scenario.send:
        times_s = [late_s + dice.uniform(0, stream_s) for _ in range(3)]
        times_s += [heal_s + after_s for after_s in _BURSTS_AFTER_HEALING_S]
        rhythms = [(send.saga, at_s) for at_s in sorted(times_s)]
        for cancel in scenario.cancel:
            if send.type and cancel.saga.startswith(id_prefix(send.type)) and not late_s:
                rhythms.append((cancel.saga, max(0, cancel.at + dice.uniform(-0.01, 0.003))))
        table = send.model_dump(mode="json", exclude_unset=True)
        for saga, at_s in rhythms:
            rhythm = {"saga": saga, "at": ms(at_s), "every": ms(every_s)}
            yield ScheduledMessage.model_validate(table | rhythm)


def _real_timers(
    timing: Timing, heal_s: float, run_for_s: float, *, has_long_waits: bool
) -> Timing:
    """The protocol's deadlines stay short, so that they fire amid the faults."""
    table = timing.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    protocol = {*Timing.model_fields, RESEND_AFTER, f"{STEP_TIMEOUT_PREFIX}*"}
    table = {name: duration for name, duration in table.items() if name in protocol}
    # Otherwise the reminders to a child that waits for days would be all that the run did.
    table[BACKOFF_MAX] = "1d"
    if has_long_waits:
        table |= {name: "1h" for name in _REPEATING if name in table}
    table["dispatch_timeout"] = "5s"  # Stuck work is lived through for at least so long.
    return Timing.model_validate(table | {"heal_at": ms(heal_s), "run_for": ms(run_for_s)})


def _machine(dice: Random) -> Json:
    return {
        "latency": dice.choice(("0.1ms", "0.5ms", "5ms")),
        "disk_latency": dice.choice(("0.1ms", "0.5ms", "5ms")),
        **({"clock_tick": dice.choice(("1ms", "16ms"))} if dice.random() < 0.2 else {}),
        **({"limits": dice.choice((1, 2, 3, 8))} if dice.random() < 0.4 else {}),
    }
