"""Workflows unlike the shipped sagas: a festival's booking, with a child for each performer."""

from pydantic import BaseModel

from sagalab.coordinator import Abort, Flow, StepRefused, Workflow
from sagalab.services import Effect, Participant, Refused
from sagalab.shared import Message, Operation


class Thing(BaseModel):
    name: str = "stage"


class Fee(BaseModel):
    payer: str = "sponsor"
    amount_cents: int = 5000


class Ticket(BaseModel):
    number: str = "t-1"


HIRE = Operation("hall", "hire", Thing, result=Ticket, undo="unhire", outcomes="hire")
PAY = Operation("hall", "pay", Fee, undo="repay", outcomes="pay")
PRINT = Operation("hall", "print", Thing, outcomes="print")
TELL = Operation("hall", "tell", Thing, outcomes="tell")


class Permit(Message, type="permit"):
    granted: bool = True


class Arrival(Message, type="arrival"):
    gate: str = "north"


class Engagement(Message, type="engagement"):
    performer: str = "ada"
    waits: bool = False


class Act(Workflow, type="act"):
    request: Engagement
    operations = (HIRE,)
    receives = (Arrival,)

    async def run(self, flow: Flow) -> str:
        ticket = await flow.step("room", HIRE, Thing(name=self.request.performer))
        if not self.request.waits:
            return ticket.number
        await flow.correlate("pass", performer=self.request.performer)
        arrival = await flow.receive("arrival", Arrival)
        return arrival.gate


class FestivalPlanned(Message, type="festival.planned"):
    things: list[str] = ["stage", "lights"]
    performers: list[str] = ["ada"]
    payer: str = "sponsor"
    needs_permit: bool = False
    waits: bool = False


class Festival(Workflow, type="festival"):
    request: FestivalPlanned
    operations = (HIRE, PAY, PRINT, TELL)
    receives = (Permit,)
    children = (Act,)

    async def run(self, flow: Flow) -> list[str]:
        plan = self.request
        await flow.all(flow.step(name, HIRE, Thing(name=name)) for name in plan.things)
        try:
            await flow.step("fee", PAY, Fee(payer=plan.payer), timeout="30s")
        except StepRefused:
            await flow.step("own-fee", PAY, Fee(payer="us"))
        acts = await flow.all(
            flow.child(name, Act, Engagement(performer=name, waits=plan.waits))
            for name in plan.performers
        )
        if plan.needs_permit:
            permit = await flow.receive("permit", Permit, timeout="3d")
            if permit is None or not permit.granted:
                raise Abort("no permit")
        await flow.step("posters", PRINT, Thing(name="posters"), point_of_no_return=True)
        flow.notify("press", TELL, Thing(name="press"))
        return acts


class Inventory(Message, type="inventory"):
    count: int = 100
    in_parallel: bool = False


class Stocktaking(Workflow, type="stocktaking"):
    request: Inventory
    operations = (HIRE,)

    async def run(self, flow: Flow) -> int:
        steps = (flow.step(f"s-{n}", HIRE, Thing(name=str(n))) for n in range(self.request.count))
        if self.request.in_parallel:
            return len(await flow.all(steps))
        return len([await step for step in steps])


hall = Participant("hall", sqlite=["CREATE TABLE moves (operation_id, kind, amount_cents)"])


def note(call, kind, amount_cents=None):
    call.tx.execute("INSERT INTO moves VALUES (?, ?, ?)", (call.operation_id, kind, amount_cents))


@hall.action(HIRE)
def hire(command, call):
    note(call, "hire")
    return Refused("it is taken") if command.name == "taken" else Ticket(number=command.name)


@hall.undo(HIRE)
def unhire(command, result, call):
    note(call, "unhire")


@hall.action(PAY)
def pay(command, call):
    note(call, "pay", command.amount_cents)
    return Refused("no funds") if command.payer == "nobody" else None


@hall.undo(PAY)
def repay(command, result, call):
    note(call, "repay", command.amount_cents)


@hall.action(PRINT)
def print_posters(command, call):
    note(call, "print")


@hall.action(TELL)
def tell(command, call):
    note(call, "tell")


@hall.ledger
def moves(view):
    return [Effect(*row) for row in view.tx.execute("SELECT * FROM moves")]


app = [Festival, Act, Stocktaking, hall]
