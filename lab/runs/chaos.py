"""A random scenario, fixed by its seed: faults over a stream of sagas, then healing.

Safety must hold under the faults, and progress once they are gone. `contradict` is left out,
because only an operator can settle a dispute.
"""

from collections.abc import Iterator
from random import Random
from typing import Any

from ...shared.faults.rules import BUCKETS, POINTS, Rule
from ..processes.brokers import broker_names
from .scenario import Scenario

Table = dict[str, Any]

STREAM_S_MIN = 4.0
# An election takes several seconds, in which no stream or bucket can be struck.
CLUSTER_STREAM_S_MIN = 12.0
RATE_MAX = 200
SETTLE_S_MAX = 120
STRIKES_MAX = 500

_STRIKES = ("crash", "pause", "partition")
_PARTICIPANTS = ("reservation", "payment", "bank")
_COMMANDS = ("reserve", "charge", "release", "refund", "debit", "credit", "payback")
_OUTCOMES = ("payment.succeeded", "reservation.succeeded", "DebitConfirmed", "CreditConfirmed")
_TARGETS = (
    *_COMMANDS,
    *_OUTCOMES,
    *("*", "payment.*", "reservation.*", "*.confirmed", "*.failed", "timeout", "inquire"),
)
# The last two fail: one before any money moves, and one that must pay the debit back.
_TRANSFERS: tuple[Table, ...] = (
    {"source": "alice", "target": "bob"},
    {"source": "bob", "target": "carol"},
    {"source": "carol", "target": "alice", "amount_cents": 1_000_000_00},
    {"source": "alice", "target": "nobody"},
)


def schedule(seed: int, purchases: int, *, brokers: int = 1, own_broker: bool = True) -> Scenario:
    """On a broker that is not the lab's own, the faults that would harm it are left out."""
    dice = Random(seed)
    stream_s = max(CLUSTER_STREAM_S_MIN if brokers > 1 else STREAM_S_MIN, purchases / RATE_MAX)
    transfers = max(1, purchases // 20)  # Of each kind.
    heal_s = stream_s + 1
    coordinators = dice.choice((1, 2))
    stores = dice.choice(("shared", "separate")) if coordinators > 1 else "shared"
    scenario = Scenario.parse(
        {
            "description": f"Random faults over {purchases:,} purchases, from seed {seed}.",
            "seed": seed,
            "purchases": {
                "count": purchases,
                "stock": round(purchases * dice.uniform(0.6, 1.2)),
                "rate": purchases / stream_s,
            },
            "start": [
                {"type": "transfer", "data": data, "count": transfers, "rate": transfers / stream_s}
                for data in _TRANSFERS
            ],
            "cancel": [
                {"saga": f"p-{number}", "at": _ms(number / purchases * stream_s + dice.random())}
                for number in sorted(dice.sample(range(1, purchases + 1), min(purchases, 5)))
            ],
            "timing": {
                "timeout": dice.choice(("500ms", "1s", "2s")),
                "inquire_after": dice.choice(("250ms", "500ms")),
                "escalate_after": "3s",
                "lease": "1s",
                "heal_at": _ms(heal_s),
                "run_for": _ms(heal_s + SETTLE_S_MAX),
            },
            "processes": {"coordinators": coordinators, "stores": stores, "brokers": brokers},
            "fault": [
                *_message_faults(dice, purchases),
                *_crash_points(dice, purchases),
                *_strikes(dice, stream_s),
                # Each kind draws its random numbers after those above it, so a kind added at the
                # end does not change the other rules of a seed.
                *_storage_faults(dice, stream_s, has_followers=stores == "separate"),
                *(_cluster_strikes(dice, stream_s) if brokers > 1 else ()),
            ],
            "expect": {"started": purchases + transfers * len(_TRANSFERS), "open": 0},
        },
        name=f"chaos-{seed}",
    )
    if dice.random() < 0.5:
        scenario.on_error = "park"
        # Parking is cheap, so many handlers can fail, several times each.
        on, times = dice.choice(_TARGETS[len(_COMMANDS) : -1]), dice.randint(1, 3)
        scenario.fault.append(Rule(do="raise", on=on, probability=0.1, times=times))
    scenario.fault = [rule for rule in scenario.fault if own_broker or not rule.needs_own_broker]
    return scenario


def _message_faults(dice: Random, purchases: int) -> Iterator[Table]:
    def some(do: str, targets: tuple[str, ...], **keys: object) -> Table:
        share = round(dice.uniform(0.03, 0.25), 2)
        return {"do": do, "on": dice.choice(targets), "probability": share, **keys}

    for _ in range(dice.randint(1, 2)):
        yield some("drop", _TARGETS)
        yield some("delay", _TARGETS, by=_ms(dice.random()), jitter="1s")
        yield some("duplicate", _TARGETS, copies=dice.randint(1, 2), by=_ms(dice.random()))
    yield some("hold", _OUTCOMES, until="timeout")
    yield some("hold", ("reserve", "charge", "debit", "credit"), until="inquire")
    yield some("decline", _COMMANDS)
    yield some("slow", _COMMANDS, by=_ms(dice.random()), jitter="1s")
    saga = f"p-{dice.randint(1, purchases)}"
    yield dice.choice(
        (
            {"do": "raise", "on": "payment.*", "saga": saga, "times": 1},
            {"do": "hang", "on": "payment.*", "saga": saga, "times": 1, "by": "500ms"},
        )
    )


def _crash_points(dice: Random, purchases: int) -> Iterator[Table]:
    for process in dice.sample(("coordinator", *_PARTICIPANTS), 2):
        points = [point for point in POINTS if process == "payment" or point != "after-gateway"]
        # Only a few messages match, so that the first match falls somewhere in the middle of the
        # run.
        share = min(1.0, round((15 if process == "bank" else 3) / purchases, 6))
        yield {
            "do": "crash",
            "process": process,
            "point": dice.choice(points),
            "probability": share,
        }


def _strikes(dice: Random, stream_s: float) -> Iterator[Table]:
    count = min(round(stream_s * dice.uniform(0.5, 1)), STRIKES_MAX)
    for at_s in sorted(dice.uniform(0.2, stream_s) for _ in range(count)):
        process = dice.choice(("coordinator", "coordinator", "broker", *_PARTICIPANTS))
        do = dice.choice(("crash", "pause") if process == "broker" else _STRIKES)
        yield {"do": do, "process": process, "at": _ms(at_s), "for": _ms(dice.uniform(0.1, 2))}


def _storage_faults(dice: Random, stream_s: float, *, has_followers: bool) -> Iterator[Table]:
    """Storage faults, all aimed at the same saga type.

    The follower that is wiped may hold the lease of the other type. If that type had also been
    trimmed and had lost its snapshot, the only copy of its sagas would be gone.
    """
    saga_type = dice.choice(("purchase", "purchase", "transfer"))
    candidates: list[Table] = [
        {"do": "trim", "type": saga_type},
        {"do": "reset", "type": saga_type, "back": dice.choice((10, 100, 1000))},
        {"do": "fill", "stream": saga_type, "for": _ms(dice.uniform(0.3, 2))},
        {"do": "fill", "stream": dice.choice(_PARTICIPANTS), "for": _ms(dice.uniform(0.3, 2))},
        *(
            {"do": "delete", "bucket": bucket}
            | ({} if bucket == "registry" else {"type": saga_type})
            for bucket in BUCKETS
        ),
    ]
    chosen = dice.sample(candidates, dice.randint(2, 4))
    if has_followers:
        lasts = _ms(dice.uniform(0.1, 1))
        chosen.append({"do": "wipe", "process": "follower", "type": saga_type, "for": lasts})
    for fault in chosen:
        yield fault | {"at": _ms(dice.uniform(0.2, stream_s))}


def _cluster_strikes(dice: Random, stream_s: float) -> Iterator[Table]:
    """One node is killed. Half of the time another is struck meanwhile, which ends the majority."""
    first, second = dice.sample(broker_names(3), 2)
    at_s, lasts_s = dice.uniform(0.2, stream_s - 1), dice.uniform(1, 2)
    yield {"do": "crash", "process": first, "at": _ms(at_s), "for": _ms(lasts_s)}
    if dice.random() < 0.5:
        do, at = dice.choice(("crash", "pause")), _ms(at_s + dice.random())
        yield {"do": do, "process": second, "at": at, "for": _ms(dice.uniform(0.1, 2))}


def _ms(seconds: float) -> str:
    return f"{round(1000 * seconds) or 1}ms"
