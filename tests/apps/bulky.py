"""A participant whose handlers return what no message can carry, and a saga that uses it."""

import asyncio

from pydantic import BaseModel

from sagalab.coordinator import StepSaga, on, step
from sagalab.services import Effect, Participant, Pending, Refused
from sagalab.shared import Message, Operation, SourcedEvent

LONG = "x" * 262_144


class Job(Message):
    how: str = "long"


class Proof(BaseModel):
    reference: str
    scan: object = None


class Filed(SourcedEvent):
    text: str


PRINT = Operation("press", "print", Job, result=Proof, undo="pulp")
FILE = Operation("press", "file", Job, result=Proof, undo="unfile", outcomes="filing")

press = Participant("press", sqlite=["CREATE TABLE entries (id, kind)"], events=[Filed])


def returned(how):
    deep = []
    for _ in range(195):
        deep = [deep]
    return {
        "long": Proof(reference="r", scan=LONG),
        "invalid": {"reference": 7},
        "nothing": None,
        "surrogate": Proof(reference="r", scan="\ud800"),
        "deep": Proof(reference="r", scan=deep),
        "refusal": Refused(LONG),
    }.get(how, Proof(reference="r"))


@press.resource
async def service(running):
    yield running


def write_down(call, *words):
    with (call.resource.settings.dir / "printed").open("a") as book:
        print(call.operation_id, *words, file=book)


@press.external(PRINT)
async def print_it(job, call):
    if job.how == "webhook":
        write_down(call, "print")
        await asyncio.shield(call.resource.record(call.idempotency_key, returned("long")))
        return Pending()
    if job.how != "refusal":
        write_down(call, "print")
    return returned(job.how)


@press.external_undo(PRINT)
async def pulp(job, proof, call):
    write_down(call, "pulp", getattr(proof, "reference", "none"))


@press.action(FILE)
def file_it(job, call):
    call.tx.execute("INSERT INTO entries VALUES (?, 'file')", (call.operation_id,))
    if job.how == "event":
        call.emit(Filed(text="this one fits"))
        call.emit(Filed(text=LONG))
    return returned(job.how)


@press.undo(FILE)
def unfile(job, proof, call):
    call.tx.execute("INSERT INTO entries VALUES (?, 'unfile')", (call.operation_id,))


@press.ledger
def effects(view):
    book = view.settings.dir / "printed"
    lines = book.read_text().splitlines() if book.exists() else []
    rows = [*view.tx.execute("SELECT * FROM entries"), *(line.split()[:2] for line in lines)]
    return [Effect(*row) for row in rows]


class Printing(StepSaga, type="printing"):
    request: Job

    @step(PRINT)
    def sheet(self):
        return self.request


class Filing(StepSaga, type="filing"):
    request: Job

    @step(FILE)
    def sheet(self):
        return self.request

    @on(Filed)
    def filed(self, event, ctx):
        pass


app = [Printing, Filing, press]
