"""An application that runs unchanged on every release. As a program, it leaves sagas in each state.

The post office is down until after the upgrade. A rude remark and a thesis fail until the code is
mended.
"""

import asyncio
import os

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from sagalab import coordinator
from sagalab.coordinator import Client, Saga, StepSaga, on, step
from sagalab.services import Effect, Participant
from sagalab.shared import Message, Operation

HAS_WORKFLOWS = os.environ.get("STORED_BY") != "0.1.0"


class Book(BaseModel):
    title: str = "Middlemarch"
    amount_cents: int = 700


class Requested(Message, type="requested"):
    pass


class Remark(Message, type="remark"):
    pass


class Note(Message, type="note"):
    text: str = ""


LEND = Operation("shelf", "lend", Book, undo="take-back")
STAMP = Operation("desk", "stamp", Book, undo="unstamp")
MAIL = Operation("post", "mail", Book, undo="recall")
ANNOUNCE = Operation("post", "announce", Note)


def participant(operation, **kinds):
    made = Participant(operation.participant, **kinds)
    place = "%s" if "postgres" in kinds else "?"
    insert = f"INSERT INTO moves VALUES ({place}, {place})"

    @made.action(operation)
    def act(command, call):
        call.tx.execute(insert, (call.operation_id, operation.name))

    @made.undo(operation)
    def undo(command, result, call):
        call.tx.execute(insert, (call.operation_id, operation.undo))

    @made.ledger
    def moves(view):
        return [Effect(*row) for row in view.tx.execute("SELECT * FROM moves")]

    return made


TABLES = ["CREATE TABLE moves (operation_id text, kind text)"]
SHELF = {"postgres" if "SAGALAB_DATABASE_URL" in os.environ else "sqlite": TABLES}
participants = [
    participant(LEND, **SHELF),
    participant(STAMP, sqlite=TABLES),
    participant(MAIL, sqlite=TABLES),
]


class Loan(StepSaga, type="loan"):
    # The releases stored the engine's own fields under these aliases too.
    model_config = ConfigDict(alias_generator=to_camel)

    request: Requested
    # Today's engine has a counter of this name.
    remind_times: int = 7

    @step(LEND)
    def lend(self) -> Book:
        return Book()

    @step(STAMP)
    def stamp(self) -> Book:
        return Book()

    @step(MAIL, after=["lend", "stamp"])
    def mail(self) -> Book:
        return Book()

    @on(Remark, after_end=True)
    def on_remark(self, event, ctx):
        assert "MENDED" in os.environ, "a rude remark"


class Fine(Saga, type="fine"):
    operations = (MAIL,)

    @on(Requested, starts=True)
    def requested(self, event, ctx):
        ctx.send(MAIL, Book())

    @on(MAIL.succeeded, after_end=True)
    def mailed(self, event, ctx):
        ctx.end("completed")

    @on(Remark, after_end=True)
    def on_remark(self, event, ctx):
        assert "MENDED" in os.environ, "a rude remark"


app = [Loan, Fine, *participants]

if HAS_WORKFLOWS:

    class Copy(coordinator.Workflow, type="copy"):
        request: Requested
        operations = (LEND, MAIL)

        async def run(self, flow) -> None:
            await flow.step("lend", LEND, Book())
            await flow.step("mail", MAIL, Book())

    class Course(coordinator.Workflow, type="course"):
        request: Requested
        children = (Copy,)
        receives = (Remark,)

        async def run(self, flow) -> None:
            await flow.correlate("room", room="B12")
            await flow.child("copy", Copy, Requested())
            await flow.receive("remark", Remark)

    class Study(coordinator.Workflow, type="study"):
        """It is large enough to have been stored in patches."""

        request: Requested
        operations = (STAMP, MAIL, ANNOUNCE)
        receives = (Note, Remark)

        async def run(self, flow) -> list[str]:
            flow.notify("enrolled", ANNOUNCE, Note())
            await flow.all(flow.step(f"wide-{number}", STAMP, Book()) for number in range(20))
            for number in range(5):
                await flow.step(f"deep-{number}", STAMP, Book())
            mail = flow.step("mail", MAIL, Book())
            await flow.all([mail, flow.receive("remark", Remark, timeout="1h")])
            notes = [await flow.latest("latest", Note)]
            notes += [await flow.receive(f"note-{number}", Note) for number in range(3)]
            return [note.text for note in notes]

    class Thesis(coordinator.Workflow, type="thesis"):
        request: Requested
        operations = (STAMP,)

        async def run(self, flow) -> None:
            await flow.step("stamp", STAMP, Book())
            assert "MENDED" in os.environ, "a thesis"

    @participants[2].action(ANNOUNCE)
    def announce(command, call):
        call.tx.execute("INSERT INTO moves VALUES (?, 'announce')", (call.operation_id,))

    app += [Course, Copy, Study, Thesis]


async def main():
    async with Client.connect() as client:
        for saga_id in ("trimmed", "also-trimmed"):  # A trim keeps the last record.
            await client.start(Loan, Requested(), id=saga_id)
        assert (await client.checkpoints(Loan).trim(reason="for a snapshot"))["removed"]
        for saga_id in ("open", "escalated", "disputed"):
            await client.start(Loan, Requested(), id=saga_id)
        await client.start(Fine, Requested(), id="fine")
        if HAS_WORKFLOWS:
            await client.start(Course, Requested(), id="course")
            await client.start(Thesis, Requested(), id="thesis")
            await client.start(Study, Requested(), id="study")
            for text in ("first", "second"):
                await client.send(Study, "study", Note(text=text))
        offended = Loan if HAS_WORKFLOWS else Fine
        await client.start(offended, Requested(), id="parked")
        # A failing handler gives no verdict, so this ends with a receipt that has none.
        await client.send(offended, "parked", Remark(), timeout_s=1)


if __name__ == "__main__":
    asyncio.run(main())
