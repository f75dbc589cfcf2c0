"""A workflow with no timeout, whose provider can be out of order, and whose function has a bug."""

from pydantic import BaseModel

from sagalab.coordinator import Flow, Workflow
from sagalab.services import Participant
from sagalab.shared import Message, Operation


class Booked(Message, type="booked"):
    card: str = "good"
    passengers: int = 1


class Fare(BaseModel):
    card: str = "good"


PAY = Operation("ferry", "pay", Fare)


class Crossing(Workflow, type="crossing"):
    request: Booked
    operations = (PAY,)

    async def run(self, flow: Flow) -> float:
        await flow.step("fare", PAY, Fare(card=self.request.card), point_of_no_return=True)
        return 100 / self.request.passengers


ferry = Participant("ferry")


@ferry.external(PAY)
async def pay(command, call):
    if command.card == "unlucky":
        raise ConnectionError("503 Service Unavailable")


app = [Crossing, ferry]
