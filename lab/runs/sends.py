"""What became of the messages that a scenario sent."""

from collections.abc import Mapping, Sequence

from ...coordinator import Key, Receipt, Verdict
from ...coordinator.client.delivery import QUEUED, WAITING
from ...shared.values import Json
from ..operations.view import LabView
from .spec import Send


async def send_report(
    view: LabView, sends: Sequence[Send], receipts: Mapping[int, Receipt]
) -> list[Json]:
    """A line for each message. `receipts` has them by index, unless the run ended first."""
    report = []
    for index, send in enumerate(sends):
        to = send.recipient.id if isinstance(send.recipient, Key) else send.recipient
        receipt = receipts.get(index) or Receipt(to, QUEUED, note="the run ended with no receipt")
        saga_type, kind = send.saga.definition.type, send.message.message_type
        if receipt.verdict in (Verdict.ORPHAN, WAITING):
            receipt = await _brought_up_to_date(view, saga_type, kind, receipt)
        report.append(
            {"number": send.number, "type": saga_type, "message": kind, **receipt._asdict()}
        )
    return report


async def _brought_up_to_date(
    view: LabView, saga_type: str, message_type: str, receipt: Receipt
) -> Receipt:
    """A message that came early has been handed over if its saga has started or claimed the key."""
    history = (await view.ask_saga(saga_type, "saga", id=receipt.id))["history"]
    if receipt.verdict == WAITING:
        is_handed_over = any(
            one["type"] == message_type
            for row in history
            for reply in row["sent"]
            for one in reply["data"].get("messages", ())
        )
    else:
        is_handed_over = any(row["verdict"] != Verdict.ORPHAN and row["status"] for row in history)
    if is_handed_over:
        return receipt._replace(verdict="early", note="it waited until its saga was there")
    return receipt
