"""A random scenario, fixed by its seed: faults over purchases and transfers, then healing.

Safety must hold under the faults, and progress once they are gone. chaos_app.py makes the same
for a user's own sagas.
"""

from random import Random

from ...shared.values import Json
from ..scenarios.scenario import Scenario
from .schedule import (
    SETTLE_S_MAX,
    Targets,
    add_faults,
    draw_cancels,
    draw_processes,
    ms,
    stream_seconds,
)

PURCHASES = 300
RATE_MAX = 200

_COMMANDS = ("reserve", "charge", "release", "refund", "debit", "credit", "payback")
_OUTCOMES = ("payment.succeeded", "reservation.succeeded", "DebitConfirmed", "CreditConfirmed")
_EVENTS = (*_OUTCOMES, "*", "payment.*", "reservation.*", "*.confirmed", "*.failed", "timeout")
# The last two fail: one before any money moves, and one that must pay the debit back.
_TRANSFERS: tuple[Json, ...] = (
    {"source": "alice", "target": "bob"},
    {"source": "bob", "target": "carol"},
    {"source": "carol", "target": "alice", "amount_cents": 1_000_000_00},
    {"source": "alice", "target": "nobody"},
)


def schedule(seed: int, purchases: int, *, brokers: int = 1, own_broker: bool = True) -> Scenario:
    dice = Random(seed)
    stream_s = stream_seconds(purchases, RATE_MAX, brokers)
    transfers = max(1, purchases // 20)  # Of each kind.
    heal_s = stream_s + 1
    processes = draw_processes(dice, brokers)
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
            "cancel": draw_cancels(dice, "p", purchases, stream_s, most=5),
            "timing": {
                "timeout": dice.choice(("500ms", "1s", "2s")),
                "inquire_after": dice.choice(("250ms", "500ms")),
                "escalate_after": "3s",
                "remind_after": "750ms",
                "lease": "1s",
                "heal_at": ms(heal_s),
                "run_for": ms(heal_s + SETTLE_S_MAX),
            },
            "processes": processes,
            "expect": {"started": purchases + transfers * len(_TRANSFERS), "open": 0},
        },
        name=f"chaos-{seed}",
    )
    targets = Targets(
        saga_types=("purchase", "purchase", "transfer"),
        participants=("reservation", "payment", "bank"),
        calling_out=("payment",),
        messages=(*_COMMANDS, *_EVENTS, "inquire"),
        commands=_COMMANDS,
        actions=("reserve", "charge", "debit", "credit"),
        outcomes=_OUTCOMES,
        events=_EVENTS,
        fragile_event="payment.*",
        id_prefix="p",
        saga_count=purchases,
        rarely_used={"bank": 5},
    )
    add_faults(scenario, dice, targets, stream_s, own_broker=own_broker)
    return scenario
