"""A foundation's grants: an approver decides, and each instalment is paid by a child."""

from enum import StrEnum

from pydantic import BaseModel, Field
from workflows import HIRE, PAY, PRINT, TELL, Fee, Thing, hall

from sagalab.coordinator import Abort, Flow, Saga, Workflow, on
from sagalab.shared import Message


class Discipline(StrEnum):
    MUSIC = "music"
    DANCE = "dance"


class Cost(BaseModel):
    purpose: str
    cents: int


class Application(Message, type="grant.applied_for_by_an_applicant_with_a_long_name"):
    applicant: str
    discipline: Discipline
    costs: list[Cost] = Field(min_length=1)
    # The form has a field of this name too.
    count: int = 1
    is_urgent: bool = False
    postcode: str | None = None


class Verdict(Message, type="verdict"):
    granted: bool


class Iban(Message, type="iban"):
    number: str


class Due(Message, type="instalment.due"):
    cents: int


class Signed(Message, type="signed"):
    pass


class Instalment(Workflow, type="instalment"):
    request: Due
    operations = (PAY,)
    receives = (Signed,)

    async def run(self, flow: Flow) -> None:
        await flow.step("payout", PAY, Fee(amount_cents=self.request.cents))
        await flow.receive("signature", Signed)


class Grant(Workflow, type="grant", timeout="10m"):
    request: Application
    operations = (HIRE, PRINT, TELL)
    receives = (Verdict, Iban)
    children = (Instalment,)

    example = Application(
        applicant="Ada", discipline=Discipline.DANCE, costs=[Cost(purpose="shoes", cents=9000)]
    )

    def share(self) -> int:
        return self.request.costs[0].cents // self.request.count

    async def run(self, flow: Flow) -> None:
        await flow.step("studio", HIRE, Thing(name="studio"))
        cents = type(self).share(self)
        await flow.latest("account", Iban)
        await flow.step("rehearsal-room-on-the-second-floor", HIRE, Thing(name="room"))
        if not (await flow.receive("approval", Verdict)).granted:
            raise Abort("not granted")
        await flow.step("letter", PRINT, Thing(name="letter"), point_of_no_return=True)
        flow.notify("press", TELL, Thing(name="press"))
        await flow.child("first", Instalment, Due(cents=cents))


class MendedGrant(Grant, type="grant"):
    def share(self) -> int:
        return self.request.costs[0].cents // max(1, self.request.count)


class Pledge(Saga, type="pledge"):
    """It has no handler for a cancel, and takes a signature only once."""

    @on(Due, starts=True)
    def on_due(self, event, ctx):
        pass

    @on(Signed)
    def on_signed(self, event, ctx):
        ctx.end("honoured")


# What a scenario needs to run these types.
NO_STARTS = [
    {"type": "grant", "count": 0, "data": Grant.example.model_dump(mode="json")},
    {"type": "pledge", "count": 0, "data": {"cents": 1}},
]
app = [Grant, Pledge, hall]
mended = [MendedGrant, Pledge, hall]
