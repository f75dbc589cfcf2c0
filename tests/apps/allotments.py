"""Garden plots that are let by the season: rounds, children, business keys and questions at once.

A tenant holds a plot's key through every round. Each season's child takes the key of the one shed,
and waits in rounds of its own for an inspection. The next release raises the rent.
"""

import itertools

from pydantic import BaseModel
from studios import a_participant

from sagalab.coordinator import Flow, StepRefused, Workflow
from sagalab.shared import Message, Nothing, Operation, Question


class Let(Message, type="let"):
    plot: str | None = None
    seasons: int = 3


class Dig(Message, type="dig"):
    shed: str


class Inspected(Message, type="inspected"):
    pass


class Season(Question[int], type="which-season"):
    pass


class Rent(BaseModel):
    amount_cents: int


RENT = Operation("office", "rent", Rent, undo="repay", outcomes="rent")
WATER = Operation("office", "water", Rent, undo="unwater", outcomes="water")
SOW = Operation("yard", "sow", Nothing, outcomes="sowing")
PLOUGH = Operation("yard", "plough", Nothing, undo="level", outcomes="ploughing")
GREET = Operation("yard", "greet", Nothing, outcomes="greeting")


class Digging(Workflow, type="digging", timeout="1m"):
    request: Dig
    operations = (PLOUGH,)
    receives = (Inspected,)
    example = Dig(shed="a")

    async def run(self, flow: Flow) -> int:
        await flow.correlate("shed", shed=self.request.shed)
        if flow.round < 3 and not await flow.receive("inspection", Inspected, timeout="300ms"):
            await flow.continue_as_new(self.request)
        await flow.step("plough", PLOUGH, Nothing())
        return flow.round


class Allotment(Workflow, type="allotment", timeout="1m"):
    request: Let
    operations = (RENT, WATER, SOW, GREET)
    receives = (Season,)
    children = (Digging,)
    example = (Let(), Let(seasons=1000), Let(plot="corner", seasons=2))

    def rent(self, flow: Flow) -> Rent:
        return Rent(amount_cents=40_00)

    async def run(self, flow: Flow) -> int:
        try:
            await flow.correlate("plot", plot=self.request.plot or flow.saga_id)
        except StepRefused:
            await flow.correlate("strip", strip=flow.saga_id)
        await flow.step("rent", RENT, self.rent(flow))
        await flow.child("digging", Digging, Dig(shed=flow.saga_id))
        await flow.commit("dug")
        cans = [flow.step(f"water-{n}", WATER, Rent(amount_cents=1_00)) for n in range(3)]
        await flow.all(cans, limit=2, return_exceptions=True)
        if flow.round % 2 == 0:
            await flow.step("sow", SOW, Nothing(), point_of_no_return=True)
            await flow.commit("sown")
        flow.notify("greeting", GREET, Nothing())
        for n in itertools.count():
            if question := await flow.receive(f"news-{n}", Season, timeout="90d"):
                flow.reply(question, flow.round)
            # A question ends an early round, so that those pass while the first faults last.
            if not question or flow.round < 3:
                break
        if flow.round < self.request.seasons:
            await flow.continue_as_new(self.request)
        return flow.round


class DearerAllotment(Allotment, version=2):
    def rent(self, flow: Flow) -> Rent:
        return Rent(amount_cents=45_00 if flow.version >= 2 else 40_00)


participants = [a_participant("office", RENT, WATER), a_participant("yard", SOW, PLOUGH, GREET)]
app = [Allotment, *participants]
dearer = [DearerAllotment, *participants]
