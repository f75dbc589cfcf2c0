"""Bookings of a few studios: keys that are used again and again, children, a loop and parking.

The first release has a bug that parks some bookings. The next mends it, and changes the price.
"""

from pydantic import BaseModel

from sagalab.coordinator import Abort, Flow, StepRefused, Workflow
from sagalab.services import Effect, Participant
from sagalab.shared import Message, Nothing, Operation


class Booked(Message, type="booked"):
    studio: str
    sessions: int = 1
    engineer: str = "ada"


class SessionPlanned(Message, type="session-planned"):
    engineer: str


class Arrived(Message, type="arrived"):
    pass


class Fee(BaseModel):
    amount_cents: int


DEPOSIT = Operation("desk", "deposit", Fee, undo="hand_back", outcomes="deposit")
BILL = Operation("desk", "bill", Fee, undo="credit_note", outcomes="bill")
STAFF = Operation("rota", "staff", SessionPlanned, undo="stand_down")
THANK = Operation("rota", "thank", Nothing, outcomes="thanks")


class Session(Workflow, type="session", on_error="park"):
    request: SessionPlanned
    operations = (STAFF,)
    example = SessionPlanned(engineer="ada")

    async def run(self, flow: Flow) -> str:
        await flow.step("staff", STAFF, self.request, timeout="1m")
        return self.request.engineer


class Booking(Workflow, type="booking", on_error="park", timeout="1m"):
    request: Booked
    operations = (DEPOSIT, BILL, THANK)
    receives = (Arrived,)
    children = (Session,)
    example = (
        Booked(studio="a"),
        Booked(studio="a", sessions=3),
        Booked(studio="b", engineer=""),
    )

    def engineer(self) -> str:
        return {"ada": "Ada"}[self.request.engineer]

    def fee(self, flow: Flow) -> Fee:
        return Fee(amount_cents=80_00)

    async def run(self, flow: Flow) -> int:
        await flow.step("deposit", DEPOSIT, Fee(amount_cents=20_00))
        try:
            await flow.correlate("studio", studio=self.request.studio)
        except StepRefused:
            await flow.correlate("booth", booth=self.request.studio)
        planned = SessionPlanned(engineer=self.engineer())
        await flow.child("session", Session, planned)
        attended = 0
        for number in range(self.request.sessions):
            if await flow.receive(f"arrival-{number}", Arrived, timeout="2h"):
                attended += 1
            await flow.step(f"bill-{number}", BILL, self.fee(flow))
        if not attended and self.request.sessions == 1:
            raise Abort("nobody came")
        flow.notify("thanks", THANK, Nothing())
        return attended


class MendedBooking(Booking, version=2):
    def engineer(self) -> str:
        return self.request.engineer.title() or "whoever is free"

    def fee(self, flow: Flow) -> Fee:
        return Fee(amount_cents=99_00 if flow.version >= 2 else 80_00)


def a_participant(name, *operations):
    table = "CREATE TABLE entries (operation_id TEXT, kind TEXT, amount_cents INTEGER)"
    participant = Participant(name, sqlite=[table])

    def enter(kind, command, call):
        entry = (call.operation_id, kind, getattr(command, "amount_cents", None))
        call.tx.execute("INSERT INTO entries VALUES (?, ?, ?)", entry)

    def serve(operation):
        @participant.action(operation)
        def act(command, call):
            enter(operation.name, command, call)

        if operation.undo:

            @participant.undo(operation)
            def undo(command, result, call):
                enter(operation.undo, command, call)

    for operation in operations:
        serve(operation)

    @participant.ledger
    def entries(view):
        return [Effect(*row) for row in view.tx.execute("SELECT * FROM entries")]

    return participant


participants = [a_participant("desk", DEPOSIT, BILL), a_participant("rota", STAFF, THANK)]
app = [Booking, *participants]
mended = [MendedBooking, *participants]
