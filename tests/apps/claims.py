"""Workflows that are found by business keys: expense claims, and an account's monthly bills."""

from pydantic import BaseModel

from sagalab.coordinator import Abort, Flow, Workflow
from sagalab.services import Effect, Participant
from sagalab.shared import Message, Operation


class Claim(Message, type="claim"):
    invoices: list[str] = ["a", "b"]


class Ruling(Message, type="ruling"):
    approved: bool = True
    remark: str = ""


class Tariff(Message, type="tariff"):
    cents: int = 0


class Invoice(BaseModel):
    number: str = "a"


PAY_OUT = Operation("treasury", "pay_out", Invoice, undo="recall")


class Expenses(Workflow, type="expenses"):
    request: Claim
    operations = (PAY_OUT,)
    receives = (Ruling,)

    async def run(self, flow: Flow) -> None:
        async def one(number):
            await flow.correlate(f"key-{number}", invoice=number)
            if (await flow.receive(f"ruling-{number}", Ruling)).approved:
                await flow.step(f"pay-{number}", PAY_OUT, Invoice(number=number))

        await flow.all(map(one, self.request.invoices))


class Billed(Message, type="billed"):
    account: str = "acme"
    # How long it waits for a ruling. Without it, it only takes its turn with the key.
    patience: str | None = "1h"
    # The key of a step that comes first.
    advance: str | None = None


class Bill(Workflow, type="bill"):
    request: Billed
    operations = (PAY_OUT,)
    receives = (Ruling,)

    async def run(self, flow: Flow) -> str:
        await flow.correlate("claim", account=self.request.account)
        if self.request.advance:
            await flow.step(self.request.advance, PAY_OUT, Invoice())
        if self.request.patience is None:
            return ""
        ruling = await flow.receive("ruling", Ruling, timeout=self.request.patience)
        if ruling is None:
            raise Abort("no ruling")
        return ruling.remark


treasury = Participant("treasury", sqlite=["CREATE TABLE entries (operation TEXT, kind TEXT);"])


@treasury.action(PAY_OUT)
def pay_out(command, call):
    call.tx.execute("INSERT INTO entries VALUES (?, 'pay_out')", (call.operation_id,))


@treasury.undo(PAY_OUT)
def recall(command, result, call):
    call.tx.execute("INSERT INTO entries VALUES (?, 'recall')", (call.operation_id,))


@treasury.ledger
def ledger(view):
    return [Effect(*row) for row in view.tx.execute("SELECT * FROM entries")]


app = [Expenses, Bill, treasury]
