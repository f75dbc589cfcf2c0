"""The money that is at stake in the audit's findings.

Several findings can be about the same money: a charge that stands although its saga is cancelled
may also differ from its command, and its saga may be a child that should not live. So a finding
names its stakes, and the exposure counts each stake once, at the largest amount given for it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...coordinator.storage.queries.answers import Claim, TypeClaims
from ...services import Effect
from ...shared.values import Json
from ...shared.wire.messages import OperationId, step_of
from .tables import Ledgers, SagaKey


class AmountAtStake(NamedTuple):
    operation: str
    cents: int
    # 0 is the one effect that an operation is meant to have, whether or not it took place. Further
    # effects that stand count up from there, and compensations with nothing to undo count down.
    place: int = 0


def stake_of(effect: Effect, place: int = 0) -> AmountAtStake:
    return AmountAtStake(effect.operation_id, abs(effect.amount_cents or 0), place)


def standing(saga: SagaKey, ledgers: Ledgers) -> Iterator[AmountAtStake]:
    """The saga's effects that have not been undone."""
    for operation in ledgers.done(saga):
        yield from standing_under(saga, operation, ledgers)


def at_risk(saga: SagaKey, claim: Claim | None, ledgers: Ledgers) -> Iterator[AmountAtStake]:
    """Those of its standing effects that no commit has kept."""
    outcomes = claim and claim.get("outcomes")
    for stake in standing(saga, ledgers):
        is_kept = outcomes and outcomes["committed"].get(step_of(stake.operation))
        if not (is_kept or (claim and is_pruned(stake.operation, claim))):
            yield stake


def is_pruned(operation: str, claim: Claim) -> bool:
    """Whether it is of a round that is pruned, so that nothing says what became of it."""
    made = OperationId.parse(operation)
    first_round = claim["outcomes"]["first_round"] if "outcomes" in claim else 1
    return made.round < first_round and made.step not in claim.get("steps", ())


def standing_under(saga: SagaKey, operation: str, ledgers: Ledgers) -> list[AmountAtStake]:
    effects = ledgers.done(saga)[operation][len(ledgers.undone(saga).get(operation, ())) :]
    return [stake_of(effect, place) for place, effect in enumerate(effects)]


def undone_too_often(saga: SagaKey, operation: str, ledgers: Ledgers) -> list[AmountAtStake]:
    undos = ledgers.undone(saga)[operation][len(ledgers.done(saga).get(operation, ())) :]
    return [stake_of(undo, -number) for number, undo in enumerate(undos, 1)]


def data_sent(claim: Claim, operation: str) -> Json:
    return claim["commands"][operation]["data"] if operation in claim["commands"] else {}


def intended(saga: SagaKey, operation: str, claim: Claim, ledgers: Ledgers) -> AmountAtStake:
    """The effect that a command is meant to have. A ledger's amount serves if it names none."""
    cents = data_sent(claim, operation).get("amount_cents")
    if isinstance(cents, int):
        return AmountAtStake(operation, abs(cents))
    done = ledgers.done(saga).get(operation)
    return stake_of(done[0]) if done else AmountAtStake(operation, 0)


def family(
    saga: SagaKey, claims: Mapping[str, TypeClaims]
) -> Iterator[tuple[SagaKey, Claim | None]]:
    """A saga and its descendants, each with its claim, which is None if the saga is missing."""
    waiting, seen = [saga], {saga}
    while waiting:
        saga_type, saga_id = key = waiting.pop()
        claim = claims[saga_type]["sagas"].get(saga_id) if saga_type in claims else None
        yield key, claim
        steps = claim.get("steps", {}).values() if claim else ()
        children = {
            (step["child"]["type"], step["child"]["id"]) for step in steps if "child" in step
        }
        waiting += children - seen
        seen |= children
