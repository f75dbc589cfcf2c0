"""Charges at the examples' card provider, which takes 10 requests a second."""

import sys
from pathlib import Path

from pydantic import BaseModel

from sagalab.coordinator import Flow, Workflow
from sagalab.services import Participant
from sagalab.shared import Message, Operation

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from card_provider import ask, connect, statement
from card_provider.web import post  # noqa: F401 (for the tests)


class Bill(Message, type="bill"):
    card: str = "good"
    amount_cents: int = 500


class Charged(BaseModel):
    id: str


CHARGE = Operation("cashier", "charge", Bill, result=Charged, undo="refund", example=Bill())


class Billing(Workflow, type="billing"):
    request: Bill
    operations = (CHARGE,)
    example = Bill()

    async def run(self, flow: Flow) -> None:
        await flow.step("charge", CHARGE, self.request)


cashier = Participant("cashier")
app = [Billing, cashier]


def charged(charge_id):
    return Charged(id=charge_id)


@cashier.resource
async def provider(service):
    global requests
    with (service.settings.dir / "requests").open("a", buffering=1) as requests:
        async with connect(service, charged, rate=10) as urls:
            yield urls


def asking(endpoint):
    async def request(bill, call):
        print(endpoint, call.resource.provider, file=requests)
        return await ask(endpoint, bill, call, charged)

    return request


cashier.external(CHARGE, lookup=asking("lookup"), abandon=asking("abandon"), rate="10/s")(
    asking("charge")
)


@cashier.external_undo(CHARGE)
async def refund(bill, result, call):
    return await ask("refund", bill, call, lambda refund_id: None)


@cashier.ledger
def entries(view):
    return statement(view.settings.dir)
