"""An app with one of everything that chaos has to cope with, and a locksmith with a planted bug.

A rental sleeps for days, and starts a child that waits by a business key, with no timeout. A tab is
a plain saga that only a message ends.
"""

from pydantic import BaseModel

from sagalab.coordinator import Flow, Saga, Workflow, deadline, on
from sagalab.services import Effect, Participant
from sagalab.shared import Message, Operation


class Rented(Message, type="rented"):
    flat: str
    note: str | None = None


class Door(Message, type="door"):
    flat: str


class Cut(BaseModel):
    serial: str


class Fetched(Message, type="fetched"):
    by: str


CUT = Operation("locksmith", "cut", Door, result=Cut, undo="melt")


class Handover(Workflow, type="handover"):
    request: Door
    operations = (CUT,)
    receives = (Fetched,)
    example_events = (Fetched(by="the tenant"),)

    async def run(self, flow: Flow) -> str:
        cut = await flow.step("cut", CUT, self.request, timeout="1h")
        await flow.correlate("serial", serial=cut.serial)
        return (await flow.receive("fetched", Fetched)).by


class Rental(Workflow, type="rental"):
    request: Rented
    children = (Handover,)
    example = Rented(flat="4b")

    async def run(self, flow: Flow) -> str:
        await flow.sleep(f"cooling-off-{self.request.flat}", "14d")
        return await flow.child("keys", Handover, Door(flat=self.request.flat))


class Spare(Workflow, type="spare"):
    request: Door
    operations = (CUT,)
    example = Door(flat="4b")

    async def run(self, flow: Flow) -> str:
        return (await flow.step("cut", CUT, self.request, timeout="1h")).serial


class Opened(Message, type="opened"):
    tab: str


class Paid(Message, type="paid"):
    tab: str


class Tab(Saga, type="tab"):
    is_reminded: bool = False
    example = Opened(tab="t")

    @on(Opened, by="tab", starts=True)
    def opened(self, event, ctx):
        ctx.schedule("reminder")

    @deadline("reminder", after="30d")
    def remind(self, ctx):
        self.is_reminded = True

    @deadline("last-reminder", after="60d")
    def remind_again(self, ctx):
        pass

    @on(Paid, by="tab")
    def paid(self, event, ctx):
        if not self.is_reminded:
            return ctx.reject("nobody pays before the reminder")
        ctx.end("paid")
        return None


def a_locksmith(*, checks_its_books):
    locksmith = Participant("locksmith")

    @locksmith.resource
    async def books(service):
        (path := service.settings.dir / "locksmith.txt").touch()
        yield path

    def enter(kind, call):
        line = f"{call.operation_id} {kind}\n"
        if not (checks_its_books and line in call.resource.read_text()):
            with call.resource.open("a") as file:
                file.write(line)

    @locksmith.external(CUT)
    async def cut(door, call):
        enter("cut", call)
        return Cut(serial=call.saga_id)

    @locksmith.external_undo(CUT)
    async def melt(door, cut, call):
        enter("melt", call)

    @locksmith.ledger
    def entries(view):
        lines = (view.settings.dir / "locksmith.txt").read_text().splitlines()
        return [Effect(*line.split()) for line in lines]

    return locksmith


app = [Rental, Tab, a_locksmith(checks_its_books=True)]
# Asked again after a crash, this one cuts a second key.
planted = [Spare, a_locksmith(checks_its_books=False)]

# This one fails however the run goes.
miscounting = [Rental, Tab, a_locksmith(checks_its_books=True)]
miscounting[2].invariant(lambda view: ["a blank is missing"])


class Unexplained(Rental):
    example = None


class Nulled(Message, type="nulled"):
    note: str | None = "something"


class WithNull(Saga, type="with-null"):
    example = Nulled(note=None)

    @on(Nulled, starts=True)
    def begun(self, event, ctx):
        ctx.end()


without_example = [Unexplained, app[2]]
with_null = [WithNull]
