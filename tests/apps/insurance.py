"""Claims whose business keys come from their requests, and a schedule's saga with no example."""

from datetime import datetime
from typing import Literal

from studios import a_participant

from sagalab.coordinator import Flow, Schedule, Workflow
from sagalab.shared import Message, Nothing, Operation


class Filed(Message, type="claim.filed"):
    reference: str = "R1"
    policy: str = "P1"
    office: Literal["north"] = "north"
    visit: int = 700


class Visit(Message, type="visit"):
    number: int


class Due(Message, type="statement.due"):
    due: datetime


COVER = Operation("policies", "cover", Nothing, undo="uncover")


class Survey(Workflow, type="survey"):
    request: Visit

    async def run(self, flow: Flow) -> None:
        await flow.correlate("visit", visit=self.request.number)


class Claim(Workflow, type="claim"):
    request: Filed
    operations = (COVER,)
    children = (Survey,)

    async def run(self, flow: Flow) -> None:
        filed = self.request
        await flow.correlate("file", office=filed.office, file=f"claims/{filed.reference}")
        await flow.step("cover", COVER, Nothing())
        await flow.child("survey", Survey, Visit(number=filed.visit))
        await flow.sleep("objections", "30d")


class Statement(Workflow, type="statement"):
    request: Due

    async def run(self, flow: Flow) -> None:
        await flow.sleep("work", "1m")


yearly = Schedule(
    "statements", Statement, cron="0 2 1 1 *", zone="Europe/Berlin", request=lambda d: Due(due=d)
)
app = [Claim, Statement, yearly, a_participant("policies", COVER)]
