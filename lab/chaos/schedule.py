"""A random scenario, fixed by its seed, and made from what the sagas and participants declare.

Safety must hold under the faults, and progress once they are gone.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from random import Random

from ...coordinator import Cancel
from ...coordinator.core.deadline_names import declared_deadlines
from ...coordinator.core.definition import STEP_TIMEOUT_PREFIX, TIMER_PREFIX, Definition
from ...coordinator.core.operator_messages import Terminate
from ...coordinator.steps.calls import TIMEOUT
from ...coordinator.steps.protocol import ESCALATE_AFTER
from ...coordinator.steps.resending import INQUIRE_AFTER, REMIND_AFTER
from ...coordinator.workflows.running import RESEND_AFTER, RESUME_AFTER
from ...shared.faults.rules import Rule
from ...shared.values import Json, parse_duration
from ...shared.wire.messages import INQUIRE
from ..app import App
from ..faults.vocabulary import Vocabulary
from ..operating.actions import id_prefix
from ..scenarios.scenario import Scenario, ScheduledMessage
from .faults import Targets, draw_faults
from .operations import draw_operations
from .simulated import ROUNDS_MAX, fit_to_simulation
from .workload import (
    SAGAS,
    Workload,
    continues,
    from_examples,
    ms,
    participants_of,
    purchases_and_transfers,
)

STREAM_S_MIN = 4.0
# A simulated process starts in no time, so faults can follow each other more closely.
SIMULATED_STREAM_S_MIN = 2.0
# An election takes several seconds, in which no stream or bucket can be struck.
CLUSTER_STREAM_S_MIN = 12.0
_SHARE_WITH_RETENTION = 0.15
SETTLE_S_MAX = 120
CANCELS_MAX = 20
# A deadline of the app's own that is longer than this is shortened, so that it can fire in a run.
DEADLINE_S_MAX = 2.0

_TERMINATING_SHARE = 0.4
_GRACE_S_MIN = 15.0
_PROTOCOL_DEADLINES = (
    TIMEOUT,
    INQUIRE_AFTER,
    REMIND_AFTER,
    ESCALATE_AFTER,
    RESEND_AFTER,
    RESUME_AFTER,
)


def schedule(
    app: App,
    seed: int,
    *,
    sagas: int = SAGAS,
    purchases: int | None = None,
    brokers: int = 1,
    own_broker: bool = True,
    is_simulated: bool = False,
    next_app: str | None = None,
) -> Scenario:
    """With `purchases`, it plays purchases and transfers in place of the app's examples."""
    dice = Random(seed)
    least_s = SIMULATED_STREAM_S_MIN if is_simulated else STREAM_S_MIN
    least_s = CLUSTER_STREAM_S_MIN if brokers > 1 else least_s
    if purchases:
        workload = purchases_and_transfers(app, dice, purchases, least_s)
    else:
        workload = from_examples(app, dice, sagas, least_s)
    definitions = [app.sagas[saga_type].definition for saga_type in workload.saga_types]
    # The faults last until the saga that was placed last can have timed out.
    heal_s = workload.stream_s + max(workload.timeouts_s)
    is_audited = not without_ledger(app, workload.saga_types)
    tables = workload.tables | {
        "description": f"Random faults over {workload.counts.total():,} sagas, from seed {seed}.",
        "seed": seed,
        "cancel": list(_cancels(app, dice, workload)),
        "timing": _deadlines(definitions, dice, ms(dice.choice(workload.timeouts_s)))
        | {"lease": "1s", "heal_at": ms(heal_s), "run_for": ms(heal_s + SETTLE_S_MAX)}
        | _retention(Random(f"retention {seed}")),
        "processes": _processes(dice, brokers),
        "expect": workload.tables.get("expect", {})
        | {"open": 0, "failed_checks": 0, "audit": "pass" if is_audited else "not audited"},
    }
    if next_app:
        tables["next_app"] = next_app
    scenario = Scenario.parse({k: v for k, v in tables.items() if v != []}, name=f"chaos-{seed}")
    targets, stream_s = _targets(app, workload), workload.stream_s
    faults = draw_faults(scenario, dice, targets, stream_s)
    faults += draw_operations(scenario, targets, stream_s)
    if is_simulated:
        faults = fit_to_simulation(scenario, faults, app, targets, stream_s)
    rules = map(Rule.model_validate, _leaving_a_copy(faults))
    # On a broker that is not the lab's own, the faults that would harm it are left out.
    scenario.fault = [rule for rule in rules if own_broker or not rule.needs_own_broker]
    ending = *_terminations(app, scenario, workload), *_last_cancels(app, scenario, workload.counts)
    if ending:
        scenario.send = [*scenario.send, *ending]
    return scenario


def _leaving_a_copy(faults: list[Json]) -> list[Json]:
    """No engine could survive the loss of a holder's store together with every other copy."""

    def kind(fault: Json) -> str:
        if (fault["do"], fault.get("process")) == ("wipe", "coordinator"):
            return "lose-store"
        return f"{fault['do']} {fault.get('bucket', '')}".strip()

    # Until a reset has replayed its records, the log has the only copy of them.
    for cut_s in [parse_duration(one["at"]) for one in faults if one["do"] == "lose-tail"]:
        faults = [f for f in faults if f["do"] != "reset" or parse_duration(f["at"]) > cut_s]
        # While the holder is away, its followers have the only copy of what the broker has lost.
        faults = [fault for fault in faults if kind(fault) != "wipe"]
    if {"lose-store", "restore"}.isdisjoint(map(kind, faults)):
        return faults
    return [one for one in faults if kind(one) not in ("delete snapshots", "lose-tail", "wipe")]


def without_ledger(app: App, saga_types: Iterable[str]) -> set[str]:
    """The participants that the audit cannot check, because they do not list their effects."""
    return {one.name for one in participants_of(app, saga_types) if not one.list_effects}


def _retention(dice: Random) -> Json:
    return {"retention": ms(dice.uniform(0.2, 3))} if dice.random() < _SHARE_WITH_RETENTION else {}


def _processes(dice: Random, brokers: int) -> Json:
    coordinators = dice.choice((1, 2))
    stores = dice.choice(("shared", "separate")) if coordinators > 1 else "shared"
    return {"coordinators": coordinators, "stores": stores, "brokers": brokers}


def _cancels(app: App, dice: Random, workload: Workload) -> Iterator[Json]:
    """A few sagas of each type are cancelled, within a second of their start."""
    for saga_type, count in workload.counts.items():
        if Cancel.message_type in app.sagas[saga_type].definition.handlers:
            for number in _few(dice, count):
                at_s = number / count * workload.stream_s + dice.random()
                yield {"saga": f"{id_prefix(saga_type)}-{number}", "at": ms(at_s)}


def _terminations(app: App, scenario: Scenario, workload: Workload) -> Iterator[ScheduledMessage]:
    """In some seeds a few sagas are terminated, and some of those as they are being cancelled."""
    dice = Random(f"terminations {scenario.seed}")
    if dice.random() >= _TERMINATING_SHARE:
        return
    # In a simulation, some of these are when a later round begins.
    moments_s = [rule.at for rule in scenario.fault] + [one.at for one in scenario.cancel]
    for saga_type, count in workload.counts.items():
        if Terminate.message_type not in app.sagas[saga_type].definition.handlers:
            continue
        prefix = f"{id_prefix(saga_type)}-"
        cancelled = [one for one in scenario.cancel if one.saga.startswith(prefix)]
        times_s = {one.saga: one.at + dice.uniform(0, 0.02) for one in cancelled[::2]}
        for number in _few(dice, count):
            at_s = number / count * workload.stream_s + dice.random() ** 3
            times_s[f"{prefix}{number}"] = max(at_s, dice.choice((0, dice.choice(moments_s))))
        for saga, at_s in times_s.items():
            sending = {"message": Terminate.message_type, "data": {"reason": "chaos"}}
            to = {"type": saga_type, "saga": saga, "at": ms(at_s)}
            yield ScheduledMessage.model_validate(sending | to)


def _last_cancels(
    app: App, scenario: Scenario, saga_types: Iterable[str]
) -> Iterator[ScheduledMessage]:
    """A workflow that continues may never end by itself, so it is cancelled late in the run."""
    heal_s = scenario.timing.heal_at or 0
    # In a simulation this is about as long as the app's longest timer.
    grace_s = max(_GRACE_S_MIN, (scenario.timing.run_for - heal_s) / (ROUNDS_MAX - 1))
    rhythm = {"at": ms(heal_s + grace_s), "every": ms(grace_s)}
    for saga_type in saga_types:
        if continues(app.sagas[saga_type]):
            sending = {"type": saga_type, "saga": "*", "message": Cancel.message_type}
            yield ScheduledMessage.model_validate(sending | rhythm)


def _few(dice: Random, count: int) -> list[int]:
    return sorted(dice.sample(range(1, count + 1), min(1 + count // 20, CANCELS_MAX)))


def _deadlines(definitions: list[Definition], dice: Random, timeout: str) -> Json:
    """Short enough to fire in a run. The app's own deadlines keep their order."""
    short = {
        TIMEOUT: timeout,
        INQUIRE_AFTER: dice.choice(("250ms", "500ms")),
        REMIND_AFTER: dice.choice(("750ms", "1500ms")),
        ESCALATE_AFTER: "3s",
        RESEND_AFTER: "500ms",
    }
    declared = {name for definition in definitions for name in declared_deadlines(definition)}
    timing = {name: duration for name, duration in short.items() if name in declared}
    has_workflows = any(definition.is_workflow for definition in definitions)
    if has_workflows or any(name.startswith(STEP_TIMEOUT_PREFIX) for name in declared):
        timing[f"{STEP_TIMEOUT_PREFIX}*"] = timeout
    if has_workflows:
        timing[f"{TIMER_PREFIX}*"] = dice.choice(("1s", "2s", "3s"))
    for definition in definitions:
        own = [one for one in definition.deadlines.values() if one.name not in _PROTOCOL_DEADLINES]
        # One with no duration never fires in production, so it does not here.
        long = {
            one.name: one.after_s for one in own if one.after_s and one.after_s > DEADLINE_S_MAX
        }
        durations = sorted(set(long.values()))
        for name, after_s in long.items():
            rank = 1 + durations.index(after_s)
            timing[f"{definition.type}.{name}"] = ms(DEADLINE_S_MAX + rank)
    return timing


def _targets(app: App, workload: Workload) -> Targets:
    types, counts = workload.saga_types, workload.counts
    definitions = [app.sagas[saga_type].definition for saga_type in types]
    known = Vocabulary(app, types, ())
    # The operation through which a saga starts is left out: a refused start is no saga at all.
    operations = [operation for definition in definitions for operation in definition.operations]
    commands = [command for operation in operations for command in operation.commands]
    successes = [operation.succeeded.message_type for operation in operations]
    children = [child for definition in definitions for child in definition.children]
    events = _matching(
        known.handled,
        *successes,
        *(f"{name.rpartition('.')[0]}.*" for name in successes if "." in name),
        *("*", "*.confirmed", "*.failed", TIMEOUT),
        *(name for one in definitions for name, h in one.handlers.items() if h.is_request),
        *(handler.message_type for one in definitions for handler in one.domain_events),
        *(pattern for child in children for pattern in (f"child.{child}", f"child.{child}.*")),
        *(["key.*"] if any(definition.receives for definition in definitions) else []),
    )
    participants = participants_of(app, types)
    first = app.sagas[next(iter(counts))].definition
    users = Counter[str]()
    for saga_type, count in counts.items():
        for participant in participants_of(app, app.with_children([saga_type])):
            users[participant.name] += count
    return Targets(
        saga_types=types,
        participants=[participant.name for participant in participants],
        calling_out=[
            participant.name
            for participant in participants
            if any(handler.is_external for handler in participant.handlers.values())
        ],
        messages=[*commands, *events, *([INQUIRE] if operations else [])],
        commands=commands,
        actions=[operation.name for operation in operations],
        outcomes=successes if TIMEOUT in known.handled else [],
        events=events,
        fragile_events=_matching(
            known.handled,
            first.starters[0].message_type,
            *(operation.succeeded.message_type for operation in first.operations),
        ),
        id_prefix=id_prefix(first.type),
        saga_count=counts[first.type],
        users=users,
    )


def _matching(names: set[str], *patterns: str) -> list[str]:
    """The patterns that match one of the names."""
    return [p for p in dict.fromkeys(patterns) if any(fnmatchcase(name, p) for name in names)]
