"""What a saga owes to a start or a message that is sent again under its id."""

from ...coordinator import Key, Verdict
from ...coordinator.client.addressing import address_message, identity_of
from ...coordinator.storage import queries
from ...coordinator.workflows.business_keys import KEY_PREFIX
from ..reading.view import LabView, SagaDetails
from .witness import Resent


def is_pruned(saga: SagaDetails) -> bool:
    """As a whole, or in some of its rounds."""
    return any(row["note"] == "pruned" for row in saga["history"])


async def mistaken_repeat(view: LabView, resent: Resent, taker: SagaDetails) -> str | None:
    """What went wrong with it, if anything did. `taker` is the saga that took the first sending.

    A message's own `applied` proves nothing, since it may be the verdict on its first sending.
    """
    (saga, to, message, message_id, _), again = resent
    saga_type, kind = saga.definition.type, message.message_type
    if message_id is None:
        is_wrong = again.verdict in (Verdict.APPLIED, Verdict.REJECTED)
        return f"its start was {again.verdict} when it came again" if is_wrong else None
    if again.accepted and again.id != taker["id"] and not again.id.startswith(KEY_PREFIX):
        assert isinstance(to, Key)
        key = await view.saga(saga_type, to.id)
        seen = key["state"].get("seen", ()) if key and key["state"] else ()
        # A pruned round has forgotten it. For a saga that is pruned whole, its key may still know.
        is_known = taker["round"] == 1 and identity_of(saga, to, message, message_id) in seen
        return f"{again.id} has taken its {kind} too" if is_known or not is_pruned(taker) else None
    if is_pruned(taker):
        return None
    if again.verdict == Verdict.REJECTED and again.id == taker["id"]:
        return f"its {kind} was rejected when it came again: {again.note}"
    sendings = queries.sendings(
        id=taker["id"], messages=[address_message(saga, to, message, message_id).message.id]
    )
    arrivals = (await view.ask_saga(saga_type, sendings)).sendings
    count = sum(one.verdict == Verdict.APPLIED for one in arrivals)
    return f"it has taken one {kind} {count} times" if count > 1 else None
