"""A gym whose web application shares a database with the participant `members`."""

from pydantic import BaseModel

from sagalab.coordinator import Flow, Outbox, Saga, Workflow, on
from sagalab.coordinator.sagas import Transfer
from sagalab.services import Effect, Participant, Pending
from sagalab.shared import Message, Nothing, Operation


class SignedUp(Message):
    name: str = "ada"


class Visit(Message):
    number: int = 0


class Paid(BaseModel):
    charge: str


ADMIT = Operation("members", "admit", Nothing, undo="expel")
DEPOSIT = Operation("members", "deposit", Nothing, result=Paid, undo="repay", outcomes="deposit")

TABLES = """
    CREATE TABLE members (id text PRIMARY KEY);
    CREATE TABLE admissions (operation_id text, kind text);
"""
outbox = Outbox()
members = Participant("members", sqlite=[TABLES], postgres=[TABLES], outbox=outbox)


@members.action(ADMIT)
def admit(command, call):
    call.tx.execute(f"INSERT INTO admissions VALUES ('{call.operation_id}', 'admit')")


@members.undo(ADMIT)
def expel(command, result, call):
    call.tx.execute(f"INSERT INTO admissions VALUES ('{call.operation_id}', 'expel')")


@members.external(DEPOSIT)
async def deposit(command, call):
    print(f"the provider has the key {call.idempotency_key}", flush=True)
    return Pending()


@members.external_undo(DEPOSIT)
async def repay(command, result, call):
    return None


@members.ledger
def admissions(view):
    return [Effect(*row) for row in view.tx.execute("SELECT * FROM admissions")]


class Membership(Workflow, type="membership", timeout="10m"):
    request: SignedUp
    operations = (ADMIT,)

    async def run(self, flow: Flow) -> str:
        await flow.step("admit", ADMIT, Nothing())
        return self.request.name


class Trial(Workflow, type="trial", timeout="10m"):
    request: SignedUp
    receives = (Visit,)

    async def run(self, flow: Flow) -> int:
        await flow.correlate("card", name=self.request.name)
        return (await flow.receive("visit", Visit)).number


class Locker(Workflow, type="locker", timeout="10m"):
    request: SignedUp
    operations = (DEPOSIT,)

    async def run(self, flow: Flow) -> str:
        return (await flow.step("deposit", DEPOSIT, Nothing())).charge


class Turnstile(Saga, type="turnstile"):
    """Unlike a workflow, it cannot tell a repeated message from a new one."""

    visits: list[int] = []

    @on(SignedUp, starts=True)
    def opened(self, event, ctx):
        pass

    @on(Visit)
    def visited(self, event, ctx):
        self.visits.append(event.number)


app = [Membership, Trial, Locker, Turnstile, members]
memberships = [Membership, members]
with_transfers = [Transfer, members]
