"""Money at risk for a plain `Saga`, counted from the commands and replies that pass through it.

Sagas of steps count their own, since they know each step's outcome.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import action_id, is_undo_id, undo_id
from .context import Command
from .definition import Definition
from .instance import AT_RISK_CENTS_MAX, Stake, Standing

UNCOUNTED = "warning: its money at risk is not counted until this node next takes the lease"


def is_counted(definition: Definition) -> bool:
    return not (definition.plans or definition.is_workflow)


def stakes_after(
    definition: Definition, stakes: dict[str, Stake], message: Envelope, sent: Iterable[Command]
) -> dict[str, Stake]:
    """By operation id. Only a reply takes an amount off, so a timeout changes nothing."""
    stakes = dict(stakes)
    action = action_id(message.operationid or "")
    if (stake := stakes.get(action)) and stake.fate != "undone":
        if message.operationid == undo_id(action):
            if message.type.endswith(".confirmed") and not _undid_nothing(message, stake):
                stakes[action] = stake._replace(fate="undone")
        elif _is_outcome(definition, message.type, "succeeded"):
            stakes[action] = stake._replace(fate="succeeded")
        elif _is_outcome(definition, message.type, "failed") and stake.fate == "unknown":
            stakes[action] = stake._replace(fate="failed")
    for command in sent:
        cents = _amount_of(definition, command)
        if type(cents) is int and cents and not is_undo_id(command.operation_id):
            stakes.setdefault(command.operation_id, Stake(cents, "unknown"))
    return stakes


def total_cents(stakes: dict[str, Stake]) -> int:
    return bounded(
        sum(stake.cents for stake in stakes.values() if stake.fate in ("unknown", "succeeded"))
    )


def cents_in(command: BaseModel) -> int:
    """The command's `amount_cents`. It is the user's field, and so can be of any type."""
    amount = vars(command).get("amount_cents")
    return bounded(round(amount)) if isinstance(amount, int | float | Decimal) else 0


def bounded(cents: int) -> int:
    return max(-AT_RISK_CENTS_MAX, min(cents, AT_RISK_CENTS_MAX))


def has_own_figure(standing: Standing) -> bool:
    """Of a standing as the saga's method returned it."""
    return "at_risk_cents" in standing.model_fields_set


def with_money(standing: Standing, stakes: dict[str, Stake]) -> Standing:
    """The standing of an open saga."""
    if has_own_figure(standing) or not stakes:
        return standing
    return standing.model_copy(update={"at_risk_cents": total_cents(stakes)})


def _undid_nothing(message: Envelope, stake: Stake) -> bool:
    return stake.fate == "succeeded" and message.data.get("nothing_to_undo") is True


def _is_outcome(definition: Definition, message_type: str, outcome: str) -> bool:
    """An outcome that is a domain event has a type of its own, which its operation declares."""
    own_types = (getattr(operation, outcome).message_type for operation in definition.operations)
    return message_type.endswith(f".{outcome}") or message_type in own_types


def _amount_of(definition: Definition, command: Command) -> Any:
    for operation in definition.operations:
        field = operation.command.model_fields.get("amount_cents")
        if operation.name == command.type and field and field.serialization_alias in command.data:
            return command.data[field.serialization_alias]
    return command.data.get("amount_cents")
