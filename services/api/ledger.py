"""How a participant shows the audit what has really happened."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...shared.settings import Settings


class Effect(NamedTuple):
    """One thing that took place, read from the business's own records."""

    # The action's operation id, even if this effect is a compensation.
    operation_id: str
    # The command that it carried out, such as "charge" or "refund".
    kind: str
    amount_cents: int | None = None
    quantity: int | None = None
    # When it took place, in seconds since 1970. Without it, a saga's page can say of an effect at
    # a provider only between which moments it happened.
    time: float | None = None


class LedgerView(NamedTuple):
    # A read-only transaction on the participant's store.
    tx: Any
    settings: Settings
    # If not None, only these operations are wanted. Listing others too is slower, but not wrong.
    operation_ids: Sequence[str] | None = None
