"""A potters' kiln: the cheapest app with commits, rounds, keys, children, questions and a schedule.

Its first rounds pass while the first faults last, and it has ended within a few hours. The schedule
is due when its long timer runs out, which is where chaos puts its late faults.
"""

from pydantic import BaseModel
from studios import a_participant

from sagalab.coordinator import Flow, Key, Schedule, StepRefused, Workflow
from sagalab.shared import Message, Nothing, Operation, Question


class Fire(Message, type="fire"):
    loads: int = 3


class Glaze(Message, type="glaze"):
    pass


class Load(Question[int], type="which-load"):
    pass


class Fuel(BaseModel):
    amount_cents: int


FUEL = Operation("pottery", "fuel", Fuel, undo="unfuel", outcomes="fuel")
DIP = Operation("pottery", "dip", Nothing, undo="wipe", outcomes="dipping")


class Glazing(Workflow, type="glazing", timeout="1m"):
    request: Glaze
    operations = (DIP,)

    async def run(self, flow: Flow) -> None:
        await flow.step("dip", DIP, Nothing())


class Firing(Workflow, type="firing", timeout="1m"):
    request: Fire
    operations = (FUEL,)
    receives = (Load,)
    children = (Glazing,)

    def fuel(self, flow: Flow) -> Fuel:
        return Fuel(amount_cents=7_00)

    async def run(self, flow: Flow) -> int:
        try:
            await flow.correlate("kiln", kiln="big")
            release = [Key(kiln="big")]
        except StepRefused:
            release = []
            await flow.correlate("shelf", shelf=flow.saga_id)
        await flow.step("fuel", FUEL, self.fuel(flow))
        await flow.commit("lit")
        is_last = flow.round >= self.request.loads
        if flow.round > 1:
            wait = "1h" if is_last else "300ms"
            if question := await flow.receive("question", Load, timeout=wait):
                flow.reply(question, flow.round)
        # A commit lets the first child go, and the saga's end the second.
        if flow.round == 1 or is_last:
            await flow.child("glazing", Glazing, Glaze())
        if not is_last:
            await flow.continue_as_new(self.request, release=release)
        return flow.round


class DearerFiring(Firing, version=2):
    def fuel(self, flow: Flow) -> Fuel:
        return Fuel(amount_cents=9_00 if flow.version >= 2 else 7_00)


def _with_schedule(saga):
    test_firings = Schedule("tests", saga, cron="0 1,2 1 1 *", request=lambda due: Fire(loads=1))
    return [saga, test_firings, pottery]


pottery = a_participant("pottery", FUEL, DIP)
app, dearer = _with_schedule(Firing), _with_schedule(DearerFiring)
