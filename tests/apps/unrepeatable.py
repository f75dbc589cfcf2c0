"""A participant that does what a simulation cannot repeat, or cannot allow, as its request says."""

import socket
import uuid
from itertools import count

from pydantic import BaseModel

from sagalab.coordinator import Flow, Workflow
from sagalab.services import Call, Participant
from sagalab.shared import Message, Operation


class Asked(Message):
    deed: str


class Text(BaseModel):
    text: str


DO = Operation("clerk", "do", Text, result=Text, undo="undo")
clerk = Participant("clerk", sqlite=[])
calls = count()


def listen() -> None:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))


DEEDS = {
    "id": uuid.uuid4,
    "set": lambda: "".join(set("abcdefghijklmnopqrstuvwxyz")),
    "count": lambda: print("counted") or next(calls),
    "socket": listen,
}


@clerk.action(DO)
def do(request: Text, call: Call) -> Text:
    return Text(text=str(DEEDS[request.text]()))


@clerk.undo(DO)
def undo(request: Text, result: Text, call: Call) -> None:
    pass


@clerk.ledger
def nothing(view) -> list:
    return []


class Errand(Workflow, type="errand", version=1):
    request: Asked
    operations = (DO,)

    async def run(self, flow: Flow) -> None:
        await flow.step("do", DO, Text(text=self.request.deed))


app = [Errand, clerk]
