"""Draws what befalls a deployment in the course of its life: deploys, repairs and lost disks."""

from collections.abc import Iterator
from random import Random

from ...shared.values import Json, parse_duration
from ..scenarios.scenario import Scenario
from .faults import PARTITIONED_LEASE_S, Targets
from .workload import ms

# A fault that came much later than the others would find them healed.
_LATEST_S = 1.2


def draw_operations(scenario: Scenario, targets: Targets, stream_s: float) -> list[Json]:
    dice = Random(f"operations {scenario.seed}")
    # They go on after the last start, since some matter only to sagas that have settled.
    end_s = stream_s + 0.4
    processes = ("coordinator", "coordinator", *targets.participants)

    def now_and_then(share: float, do: str, **keys: object) -> Iterator[Json]:
        at = ms(dice.uniform(0.2, end_s))
        if dice.random() < share:
            yield {"do": do, "at": at, **keys}

    def lasting() -> Json:
        return {"for": ms(dice.uniform(0.1, 2))}

    faults = [
        *now_and_then(1 if scenario.next_app else 0.3, "deploy"),
        *now_and_then(0.25, "prune", type=dice.choice(targets.saga_types)),
        *now_and_then(0.15, "wipe", process="coordinator", **lasting()),
        *now_and_then(0.3, "fail-disk", process=dice.choice(processes), **lasting()),
    ]
    if dice.random() < 0.25:
        backup_s, restore_s = sorted(dice.uniform(0.2, end_s) for _ in range(2))
        times = {"at": ms(restore_s), "by": ms(restore_s - backup_s)}
        is_follower = scenario.processes.has_followers and scenario.seed % 2
        process = "follower" if is_follower else "coordinator"
        faults.append({"do": "restore", "process": process, **times, **lasting()})
    if scenario.on_error == "park" and dice.random() < 0.5:
        # A bug that parks every saga which meets it, until it is fixed.
        on, fixed_s = dice.choice(targets.events), dice.uniform(0.5, stream_s)
        faults.append({"do": "raise", "on": on, "for": ms(fixed_s)})
        faults += [{"do": "unpark", "type": one, "at": ms(fixed_s)} for one in targets.saga_types]
    if dice.random() < 0.4:
        # It wakes with a commit or a sending half done, after another node has taken over.
        point = dice.choice(("before-commit", "after-commit", "after-publish"))
        frozen = {"point": point, "for": ms(scenario.timing.lease * dice.uniform(1, 2.5))}
        share = min(1.0, round(1 / targets.saga_count, 6))
        faults.append({"do": "pause", "process": "coordinator", "probability": share, **frozen})
    if dice.random() < 0.4:
        # Copies that come when their saga is long gone, and its keys have been used again.
        late = {"by": ms(dice.uniform(1, stream_s)), "probability": 0.3}
        faults.append({"do": "duplicate", "on": "*", **late})
    can_fail_over = scenario.processes.coordinators > 1 and scenario.timing.lease <= stream_s / 2
    if can_fail_over and dice.random() < 0.5:
        # The holder is away for longer than its lease, and its successor dies just as it is back.
        at_s, away_s = (
            dice.uniform(0.2, stream_s / 2),
            scenario.timing.lease * dice.uniform(1.3, 1.8),
        )
        do, back_s = dice.choice(("pause", "pause", "partition")), at_s + away_s
        faults += [
            {"do": do, "process": "coordinator", "at": ms(at_s), "for": ms(away_s)},
            {"do": "crash", "process": "coordinator", "at": ms(back_s + dice.uniform(0, 0.2))},
        ]
    faults += _maintenance(scenario, targets, end_s)
    return [*faults, *_afterthoughts(scenario, targets, faults, end_s)]


def _maintenance(scenario: Scenario, targets: Targets, end_s: float) -> Iterator[Json]:
    """Several commands for one saga type, close together. Drawn one by one, they seldom meet."""
    dice = Random(f"maintenance {scenario.seed}")
    if dice.random() >= 0.2:
        return
    saga_type, at_s = dice.choice(targets.saga_types), dice.uniform(0.2, end_s)
    for _ in range(dice.randint(3, 5)):
        commands: list[Json] = [
            {"do": do, "type": saga_type} for do in ("prune", "prune", "trim", "reset", "reset")
        ]
        if scenario.timing.lease == PARTITIONED_LEASE_S:
            commands += 2 * [
                {"do": "repartition", "on": saga_type, "partitions": dice.randint(1, 3)}
            ]
        yield dice.choice(commands) | {"at": ms(min(at_s, end_s + _LATEST_S))}
        at_s += dice.random() ** 2 / 2


def _afterthoughts(
    scenario: Scenario, targets: Targets, others: list[Json], end_s: float
) -> Iterator[Json]:
    """Repeats, reads that fail and work by hand. They matter most beside the other operations."""
    dice = Random(f"afterthoughts {scenario.seed}")
    if dice.random() < 0.3:
        by = ms(dice.choice((0.01, 0.3, end_s)) * dice.random())
        yield {"do": "duplicate", "on": "*", "ids": "same", "probability": 0.3, "by": by}
    if dice.random() < 0.3:
        yield {"do": "resend", "at": ms(end_s + dice.random())}
    for one in others:
        if one["do"] in ("prune", "reset") and dice.random() < 0.3:
            after_s = parse_duration(one["at"]) + dice.random() ** 2
            yield {"do": "resend", "at": ms(min(after_s, end_s + _LATEST_S))}
    if dice.random() < 0.25:
        # It lasts, so that it meets takeovers and operators' commands.
        reads = {"process": "coordinator", "probability": dice.choice((0.2, 0.5))}
        yield {"do": "fail-disk", **reads, "at": ms(dice.uniform(0.1, end_s / 2)), "for": ms(end_s)}
    compensations = sorted({*targets.commands} - {*targets.actions})
    if compensations and dice.random() < 0.2:
        # Without these refusals and delays, hardly any is due when the operator looks.
        yield {"do": "decline", "on": dice.choice(targets.actions), "probability": 0.5}
        yield from ({"do": "delay", "on": one, "by": "1500ms"} for one in compensations)
        yield from ({"do": "resolve", "at": ms(end_s * share)} for share in (0.6, 1))
        at = ms(end_s + _LATEST_S)
        yield from ({"do": "prune", "type": one, "at": at} for one in targets.saga_types)
