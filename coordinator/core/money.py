"""Money at risk for a plain `Saga`, counted from the commands and replies that pass through it.

Sagas of steps count their own, since they know each step's outcome.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import action_id, undo_id
from .definition import Definition
from .instance import AT_RISK_CENTS_MAX, Standing
from .state import Changes, PartKind, SagaState


class Stake(NamedTuple):
    """The amount of a command that the saga has sent, and what is known of that command."""

    cents: int
    fate: Literal["unknown", "succeeded", "failed", "undone"]

    @property
    def at_risk_cents(self) -> int:
        return self.cents if self.fate in ("unknown", "succeeded") else 0


# By operation id.
STAKES = PartKind("stake", Stake)


def count(
    definition: Definition,
    before: SagaState,
    message: Envelope,
    amounts: Mapping[str, int],
    changes: Changes,
) -> int:
    """The sum at stake after a record, which has sent actions of these `amounts`.

    Only a reply takes an amount off, so a timeout changes nothing.
    """
    cents = (before.instance and before.instance.at_stake_cents) or 0
    action = action_id(message.operationid or "")
    if stake := STAKES.get(before.parts, action):
        after = _after_reply(definition, stake, action, message)
        if after != stake:
            STAKES.put(changes, action, after)
            cents += after.at_risk_cents - stake.at_risk_cents
    for action, amount in amounts.items():
        if amount and not STAKES.get(before.parts, action):
            STAKES.put(changes, action, Stake(amount, "unknown"))
            cents += amount
    return cents


def cents_in(command: BaseModel) -> int:
    """The command's `amount_cents`. It is the user's field, and so can be of any type."""
    amount = vars(command).get("amount_cents")
    return bounded(round(amount)) if isinstance(amount, int | float | Decimal) else 0


def bounded(cents: int) -> int:
    return max(-AT_RISK_CENTS_MAX, min(cents, AT_RISK_CENTS_MAX))


def has_own_figure(standing: Standing) -> bool:
    """Of a standing as the saga's method returned it."""
    return "at_risk_cents" in standing.model_fields_set


def with_money(standing: Standing, at_stake_cents: int | None) -> Standing:
    """The standing of an open saga."""
    if has_own_figure(standing) or not at_stake_cents:
        return standing
    return standing.model_copy(update={"at_risk_cents": bounded(at_stake_cents)})


def _after_reply(definition: Definition, stake: Stake, action: str, reply: Envelope) -> Stake:
    if stake.fate == "undone":
        return stake
    if reply.operationid == undo_id(action):
        is_disowned = stake.fate == "succeeded" and reply.data.get("nothing_to_undo") is True
        is_undone = reply.type.endswith(".confirmed") and not is_disowned
        return stake._replace(fate="undone") if is_undone else stake
    if _is_outcome(definition, reply.type, "succeeded"):
        return stake._replace(fate="succeeded")
    if _is_outcome(definition, reply.type, "failed") and stake.fate == "unknown":
        return stake._replace(fate="failed")
    return stake


def _is_outcome(definition: Definition, message_type: str, outcome: str) -> bool:
    """An outcome that is a domain event has a type of its own, which its operation declares."""
    own_types = (getattr(operation, outcome).message_type for operation in definition.operations)
    return message_type.endswith(f".{outcome}") or message_type in own_types
