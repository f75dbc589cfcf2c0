"""A membership whose rounds are turned by messages, so that a test need not wait for a month."""

from pathlib import Path

from sagalab.coordinator import Flow, Workflow
from sagalab.shared import Message, Question

from .memberships import BILL, PRICES_CENTS, Bill, ChangePlan, Leave, Quote, billing


class Joined(Message):
    card: str
    plan: str = "small"


class Entry(Message):
    pass


class Renew(Message):
    pass


class Complain(Question[str]):
    """It is never answered."""


class Club(Workflow, type="club", version=1):
    request: Joined
    operations = (BILL,)
    receives = (ChangePlan, Renew, Complain, Leave)

    async def run(self, flow: Flow) -> str:
        joined = self.request
        await flow.correlate("card", card=joined.card)
        await flow.step("fee", BILL, Bill(amount_cents=PRICES_CENTS[joined.plan]))
        await flow.commit("paid")
        news = await flow.receive("news", (ChangePlan, Renew, Complain, Leave))
        if isinstance(news, Complain):
            news = await flow.receive("more", (Renew, Leave))
        if isinstance(news, Leave):
            return "left"
        if isinstance(news, ChangePlan):
            joined = joined.model_copy(update={"plan": news.plan})
            flow.reply(news, Quote(amount_cents=PRICES_CENTS[news.plan]))
        await flow.continue_as_new(joined)


class Visit(Workflow, type="visit", version=1):
    request: Entry
    operations = (BILL,)

    async def run(self, flow: Flow) -> None:
        await flow.step("entry", BILL, Bill())


class SeasonTicket(Workflow, type="season-ticket", version=1):
    """Each round has a child."""

    request: Joined
    children = (Visit,)
    receives = (Renew,)

    async def run(self, flow: Flow) -> None:
        await flow.child("visit", Visit, Entry())
        await flow.commit("visited")
        await flow.receive("news", Renew)
        await flow.continue_as_new(self.request)


app = [Club, SeasonTicket, billing]
# The arguments of the `lab` fixture. As part of its package, this module finds the one beside it.
CLUBS = {"settings": {"app_dir": Path(__file__).parents[1]}, "app": "apps.clubs:app"}
