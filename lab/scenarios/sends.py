"""What became of the messages that a scenario sent."""

from collections.abc import Mapping, Sequence

from ...coordinator import Key, Receipt, Verdict
from ...coordinator.client.addressing import identity_of
from ...coordinator.client.delivery import QUEUED, WAITING
from ...coordinator.storage import queries
from ...shared import Question
from ...shared.values import Json
from ...shared.wire.data import to_data
from ...shared.wire.messages import saga_addressed
from ..reading.view import LabView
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
            receipt = await _brought_up_to_date(view, send, receipt)
        line = {"number": send.number, "type": saga_type, "message": kind, **receipt._asdict()}
        if isinstance(send.message, Question):
            line |= await _answer(view, send, receipt.id)
        report.append(line)
    return report


async def _answer(view: LabView, send: Send, saga_id: str) -> Json:
    """None is an answer like any other, so a question that has none says why in another key."""
    assert send.message_id
    identity = identity_of(send.saga, send.recipient, send.message, send.message_id)
    query = queries.answer(id=saga_id, identity=identity)
    if not (found := await view.ask_saga(send.saga.definition.type, query)):
        return {"unanswered": "no saga has taken it"}
    if found["answer"] is None:
        return {"unanswered": found["never"] or found["obstacle"]}
    return {"answer": found["answer"]["value"]}


async def _brought_up_to_date(view: LabView, send: Send, receipt: Receipt) -> Receipt:
    """A message that came early is handed over when its saga starts, or claims the key."""
    saga = await view.saga(send.saga.definition.type, receipt.id, queries.ALL_ROUNDS)
    message = (send.message.message_type, to_data(send.message))
    for row in saga["history"] if saga else ():
        if receipt.verdict == WAITING:
            for claim in row["sent"]:
                waited = [(one["type"], one["data"]) for one in claim["data"].get("messages", ())]
                if message in waited and (owner := saga_addressed(claim["to"])):
                    return Receipt(owner[1], Verdict.APPLIED.value)
        elif (row["event"], row["data"]) == message and row["verdict"] != Verdict.ORPHAN:
            return Receipt(receipt.id, row["verdict"], row["status"], row["note"])
    return receipt
