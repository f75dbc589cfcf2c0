"""A letter and its delivery, whose every message can carry a text that tests then look for."""

from pydantic import BaseModel

from sagalab.coordinator import Abort, Flow, Outbox, Workflow
from sagalab.services import Call, Effect, Participant, Refused
from sagalab.shared import Message, Operation


class Posted(Message, type="letter.posted"):
    text: str = "hello"
    box: str = "b-1"


class Signed(Message, type="letter.signed"):
    text: str


class Text(BaseModel):
    text: str


STAMP = Operation(
    "office",
    "stamp",
    Text,
    result=Text,
    undo="unstamp",
    example=Text(text="hello"),
    example_result=Text(text="hello"),
)


class Delivery(Workflow, type="delivery"):
    request: Posted
    receives = (Signed,)

    async def run(self, flow: Flow) -> Text:
        await flow.correlate("box", box=self.request.box)
        return Text(text=(await flow.receive("signature", Signed)).text)


class Letter(Workflow, type="letter"):
    request: Posted
    operations = (STAMP,)
    children = (Delivery,)

    async def run(self, flow: Flow) -> Text:
        stamp = await flow.step("stamp", STAMP, Text(text=self.request.text))
        signed = await flow.child("delivery", Delivery, self.request)
        if signed.text.startswith("no"):
            raise Abort(f"returned with {signed.text}")
        return Text(text=f"{stamp.text} {signed.text}")


class Newsletter(Workflow, type="newsletter"):
    """A round for each issue, under one business key. Each signature is the next issue's text."""

    request: Posted
    operations = (STAMP,)
    receives = (Signed,)

    async def run(self, flow: Flow) -> None:
        await flow.correlate("box", box=self.request.box)
        await flow.step("stamp", STAMP, Text(text=self.request.text))
        signed = await flow.receive("signature", Signed)
        await flow.continue_as_new(Posted(text=signed.text))


SCHEMA = "CREATE TABLE stamps (operation_id TEXT, kind TEXT)"
outbox = Outbox()
office = Participant("office", sqlite=[SCHEMA], postgres=[SCHEMA], outbox=outbox)


def note(call, operation_id, kind):
    call.tx.execute(f"INSERT INTO stamps VALUES ('{operation_id}', '{kind}')")


@office.action(STAMP)
def stamp(command: Text, call: Call) -> Text | Refused:
    if command.text.startswith("bad"):
        return Refused(f"cannot stamp {command.text}")
    note(call, call.operation_id, "stamp")
    return Text(text=f"stamped {command.text}")


@office.undo(STAMP)
def unstamp(command: Text, result: Text, call: Call) -> None:
    note(call, call.operation_id.removesuffix("/undo"), "unstamp")


@office.ledger
def stamps(view) -> list[Effect]:
    return [Effect(*row) for row in view.tx.execute("SELECT * FROM stamps")]


app = [Letter, Delivery, Newsletter, office]
