"""Draws the faults of a chaos schedule, for any sagas and participants.

`contradict` is left out, because only an operator can settle a dispute.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from ...shared.faults.rules import BUCKETS, POINTS
from ...shared.values import Json
from ..processes.brokers import broker_names
from ..scenarios.scenario import Scenario
from .workload import ms

STRIKES_MAX = 500
PARTITIONED_LEASE_S = 3.0

_PARTITION_COUNTS = (1, 2, 3, 4)
_STRIKES = ("crash", "pause", "partition")


@dataclass(frozen=True)
class Targets:
    """What the faults can be aimed at."""

    saga_types: Sequence[str]
    participants: Sequence[str]
    # The participants that make external calls.
    calling_out: Sequence[str]
    # Types or globs of any message.
    messages: Sequence[str]
    # Actions and compensations.
    commands: Sequence[str]
    actions: Sequence[str]
    # The successes that can be held until their saga's `timeout`.
    outcomes: Sequence[str]
    # Types or globs of what the sagas handle.
    events: Sequence[str]
    # One saga's handler of one of these throws or hangs. Its id is the prefix and a number.
    fragile_events: Sequence[str]
    id_prefix: str
    saga_count: int
    # By participant: how many of the sagas that are placed use it.
    users: Mapping[str, int]


def draw_faults(scenario: Scenario, dice: Random, targets: Targets, stream_s: float) -> list[Json]:
    """It also changes the scenario's other tables to suit them."""
    processes = scenario.processes
    tables = [
        *_in_every_seed(dice, targets),
        *_message_faults(dice, targets),
        *_crash_points(dice, targets),
        *_strikes(dice, targets, stream_s),
        *_storage_faults(dice, targets, stream_s, has_followers=processes.has_followers),
        *(_cluster_strikes(dice, stream_s) if processes.brokers > 1 else ()),
    ]
    if dice.random() < 0.5:
        scenario.on_error = "park"
        # Parking is cheap, so many handlers can fail, several times each.
        on, times = dice.choice(targets.events), dice.randint(1, 3)
        tables.append({"do": "raise", "on": on, "probability": 0.1, "times": times})
    # With several partitions, the follower that is wiped may hold another one of the same type. If
    # that was compacted and has lost its snapshot, the only copy of its sagas would be gone.
    if not {"wipe", "snapshots"} <= {one.get("bucket", one["do"]) for one in tables}:
        tables += _partitions(scenario, targets, stream_s)
    return tables


def _in_every_seed(dice: Random, targets: Targets) -> Iterator[Json]:
    """An app has many messages, and a few rules that name one each would leave most of them alone.

    An external call is where a participant's own code has to keep an effect from happening twice.
    """
    yield {"do": "drop", "on": "*", "probability": 0.01}
    yield {"do": "delay", "on": "*", "probability": 0.03, "by": ms(dice.random()), "jitter": "1s"}
    yield {"do": "duplicate", "on": "*", "probability": 0.05, "by": ms(dice.random())}
    if targets.calling_out:
        process = dice.choice(targets.calling_out)
        yield {"do": "crash", "process": process, "point": "after-gateway", "probability": 0.3}


def _message_faults(dice: Random, targets: Targets) -> Iterator[Json]:
    def some(do: str, choices: Sequence[str], **keys: object) -> Iterator[Json]:
        if choices:
            share = round(dice.uniform(0.03, 0.25), 2)
            yield {"do": do, "on": dice.choice(choices), "probability": share, **keys}

    messages = targets.messages
    for _ in range(dice.randint(1, 2)):
        yield from some("drop", messages)
        yield from some("delay", messages, by=ms(dice.random()), jitter="1s")
        yield from some("duplicate", messages, copies=dice.randint(1, 2), by=ms(dice.random()))
    yield from some("hold", targets.outcomes, until="timeout")
    yield from some("hold", targets.actions, until="inquire")
    yield from some("decline", targets.commands)
    yield from some("slow", targets.commands, by=ms(dice.random()), jitter="1s")
    saga = f"{targets.id_prefix}-{dice.randint(1, targets.saga_count)}"
    once = {"on": dice.choice(targets.fragile_events), "saga": saga, "times": 1}
    yield dice.choice(({"do": "raise", **once}, {"do": "hang", **once, "by": "500ms"}))


def _crash_points(dice: Random, targets: Targets) -> Iterator[Json]:
    processes = ("coordinator", *targets.participants)
    for process in dice.sample(processes, min(2, len(processes))):
        calls_out = process in targets.calling_out
        point = dice.choice([point for point in POINTS if calls_out or point != "after-gateway"])
        # Only a few messages match, so that the first match falls in the middle of the run.
        share = min(1.0, round(3 / targets.users.get(process, targets.saga_count), 6))
        yield {"do": "crash", "process": process, "point": point, "probability": share}


def _strikes(dice: Random, targets: Targets, stream_s: float) -> Iterator[Json]:
    count = min(round(stream_s * dice.uniform(0.5, 1)), STRIKES_MAX)
    for at_s in sorted(dice.uniform(0.2, stream_s) for _ in range(count)):
        process = dice.choice(("coordinator", "coordinator", "broker", *targets.participants))
        do = dice.choice(("crash", "pause") if process == "broker" else _STRIKES)
        yield {"do": do, "process": process, "at": ms(at_s), "for": ms(dice.uniform(0.1, 2))}


def _storage_faults(
    dice: Random, targets: Targets, stream_s: float, *, has_followers: bool
) -> Iterator[Json]:
    """Storage faults, all aimed at the same saga type.

    The follower that is wiped may hold the lease of another type. If that type had also been
    trimmed and had lost its snapshot, the only copy of its sagas would be gone.
    """

    def fill(stream: str) -> Json:
        return {"do": "fill", "stream": stream, "for": ms(dice.uniform(0.3, 2))}

    saga_type = dice.choice(targets.saga_types)
    candidates: list[Json] = [
        {"do": "trim", "type": saga_type},
        {"do": "reset", "type": saga_type, "back": dice.choice((10, 100, 1000))},
        fill(saga_type),
        *([fill(dice.choice(targets.participants))] if targets.participants else []),
        *(
            {"do": "delete", "bucket": bucket}
            | ({} if bucket == "registry" else {"type": saga_type})
            for bucket in BUCKETS
        ),
    ]
    chosen = dice.sample(candidates, dice.randint(2, 4))
    if has_followers:
        lasts = ms(dice.uniform(0.1, 1))
        chosen.append({"do": "wipe", "process": "follower", "type": saga_type, "for": lasts})
    for fault in chosen:
        yield fault | {"at": ms(dice.uniform(0.2, stream_s))}


def _cluster_strikes(dice: Random, stream_s: float) -> Iterator[Json]:
    """One node is killed. Half of the time another is struck meanwhile, which ends the majority."""
    first, second = dice.sample(broker_names(3), 2)
    at_s, lasts_s = dice.uniform(0.2, stream_s - 1), dice.uniform(1, 2)
    yield {"do": "crash", "process": first, "at": ms(at_s), "for": ms(lasts_s)}
    if dice.random() < 0.5:
        do, at = dice.choice(("crash", "pause")), ms(at_s + dice.random())
        yield {"do": do, "process": second, "at": at, "for": ms(dice.uniform(0.1, 2))}


def _partitions(scenario: Scenario, targets: Targets, stream_s: float) -> Iterator[Json]:
    """In about half of the seeds, start with several partitions, change their count, or both."""
    dice = Random(f"partitions {scenario.seed}")
    if dice.random() < 0.5:
        return
    # Each partition has a lease to renew. On a busy machine, that many short ones keep lapsing.
    scenario.timing.lease = PARTITIONED_LEASE_S
    count = dice.choice(_PARTITION_COUNTS)
    if count > 1:
        scenario.processes.partitions = count
    on = {"on": dice.choice(targets.saga_types)} if dice.random() < 0.5 else {}
    changes = dice.randint(0 if count > 1 else 1, 2)
    for at_s in sorted(dice.uniform(0.2, stream_s) for _ in range(changes)):
        count = dice.choice([other for other in _PARTITION_COUNTS if other != count])
        yield {"do": "repartition", "partitions": count, "at": ms(at_s), **on}
