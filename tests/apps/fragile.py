"""Models that JSON can change, with a participant that returns the one it is asked for."""

import math
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, SecretStr

from sagalab.coordinator import StepSaga, step
from sagalab.services import Effect, Participant
from sagalab.shared import Event, Message, Operation

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Ordered(Message):
    how: str = "well"
    token: SecretStr | None = None
    weight: float = 1.0


class Parcel(BaseModel, strict=True):
    how: str
    due: datetime
    tags: set[str]


class Label(BaseModel):
    due: datetime
    fee: float = 0.0
    token: SecretStr | None = None


class Weighed(Event):
    details: Any


PACK = Operation("post", "pack", Parcel, result=Label, undo="unpack", outcomes="packing")
SEND = Operation("post", "send", Parcel, result=Label, undo="recall", outcomes="sending")

post = Participant("post", sqlite=["CREATE TABLE entries (id, kind)"], events=[Weighed])


def enter(kind, call):
    call.tx.execute("INSERT INTO entries VALUES (?, ?)", (call.operation_id, kind))


@post.action(PACK)
def pack(parcel, call):
    enter("pack", call)
    if parcel.how == "event":
        call.emit(Weighed(details={"at": parcel.due}))
    return Label(due=parcel.due, fee=math.nan if parcel.how == "nan" else 1.5)


@post.undo(PACK)
def unpack(parcel, label, call):
    enter("unpack", call)


@post.resource
async def sent_file(service):
    yield service.settings.dir / "sent"


@post.external(SEND)
async def send(parcel, call):
    with call.resource.open("a") as sent:
        print(call.operation_id, file=sent)
    return Label(due=parcel.due, token=SecretStr("tok-123") if parcel.how == "secret" else None)


@post.undo(SEND)
def recall(parcel, label, call):
    assert label.due == parcel.due == NOON
    enter("recall", call)


@post.ledger
def effects(view):
    sent = view.settings.dir / "sent"
    calls = [(line, "send") for line in sent.read_text().split()] if sent.exists() else []
    return [Effect(*row) for row in (*view.tx.execute("SELECT * FROM entries"), *calls)]


class Shipment(StepSaga, type="shipment"):
    request: Ordered

    @step(PACK)
    def packing(self):
        return Parcel(how=self.request.how, due=NOON, tags=set("abc"))

    @step(SEND, after=["packing"])
    def sending(self):
        return self.packing()


app = [Shipment, post]
