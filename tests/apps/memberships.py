"""A monthly box that goes on until its member leaves: one round for each month."""

import itertools
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, BaseModel

from sagalab.coordinator import Flow, Workflow
from sagalab.shared import Message, Operation, Question

PRICES_CENTS = {"small": 1500, "large": 4000}


class Bill(BaseModel):
    amount_cents: int = 1500


class Box(BaseModel):
    plan: str = "small"


class Quote(BaseModel):
    amount_cents: int


class Terms(Message):
    plan: str = "small"
    next_due: AwareDatetime = datetime(2030, 1, 31, tzinfo=UTC)

    def for_next_month(self):
        return self.model_copy(update={"next_due": self.next_due + timedelta(days=30)})


class ChangePlan(Question[Quote], type="change-plan"):
    plan: str = "large"


class Leave(Message):
    pass


BILL = Operation("billing", "bill", Bill, undo="credit")
SEND_BOX = Operation("boxes", "send-box", Box, undo="recall-box", outcomes="box")


class Membership(Workflow, type="monthly-box", version=1):
    request: Terms
    operations = (BILL, SEND_BOX)
    receives = (ChangePlan, Leave)

    async def run(self, flow: Flow) -> str:
        terms = self.request
        await flow.step("bill", BILL, Bill(amount_cents=PRICES_CENTS[terms.plan]))
        await flow.step("box", SEND_BOX, Box(plan=terms.plan))
        await flow.commit("month")
        for n in itertools.count():
            news = await flow.receive(f"news-{n}", (ChangePlan, Leave), until=terms.next_due)
            if news is None:
                await flow.continue_as_new(terms.for_next_month())
            if isinstance(news, Leave):
                return "left"
            terms = terms.model_copy(update={"plan": news.plan})
            flow.reply(news, Quote(amount_cents=PRICES_CENTS[news.plan]))
