"""A monthly box that goes on until its member leaves: one round for each month."""

import itertools
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from pydantic import AwareDatetime, BaseModel

from sagalab.coordinator import Flow, StepRefused, Workflow
from sagalab.services import Effect, Participant, Refused
from sagalab.shared import Message, Operation, Question, wall_time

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


def price_cents(plan, version):
    return PRICES_CENTS[plan] + 100 * (version - 1)


def released_as(version):
    """Each release raises the prices. From the second on, a declined card gets another try."""

    class Later(Workflow, type="monthly-box", version=version):
        request: Terms
        operations = Membership.operations
        receives = (ChangePlan, Leave)

        async def run(self, flow: Flow) -> str:
            terms = self.request
            bill = Bill(amount_cents=price_cents(terms.plan, flow.version))
            try:
                await flow.step("bill", BILL, bill)
            except StepRefused:
                if flow.version == 1:
                    raise
                await flow.sleep("grace", "3d")
                await flow.step("bill-again", BILL, bill)
            await flow.step("box", SEND_BOX, Box(plan=terms.plan))
            await flow.commit("month")
            for n in itertools.count():
                news = await flow.receive(f"news-{n}", (ChangePlan, Leave), until=terms.next_due)
                if news is None:
                    await flow.continue_as_new(terms.for_next_month())
                if isinstance(news, Leave):
                    return "left"
                terms = terms.model_copy(update={"plan": news.plan})
                flow.reply(news, Quote(amount_cents=price_cents(news.plan, flow.version)))

    return Later


def bookkeeper(name, operation, refusal):
    """It refuses the operation ids that match a glob in the option `refused`."""
    table = "CREATE TABLE entries (operation_id TEXT, kind TEXT, amount_cents INT, time REAL);"
    participant = Participant(name, sqlite=[table])

    def enter(kind, command, call):
        row = (call.operation_id, kind, getattr(command, "amount_cents", None), wall_time())
        call.tx.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", row)

    @participant.resource
    async def refused(service):
        yield service.settings.options.get("refused", ())

    @participant.action(operation)
    def act(command, call):
        if any(fnmatchcase(call.operation_id, pattern) for pattern in call.resource):
            return Refused(refusal)
        return enter(operation.name, command, call)

    @participant.undo(operation)
    def undo(command, result, call):
        enter(operation.undo, command, call)

    @participant.ledger
    def entries(view):
        rows = view.tx.execute("SELECT * FROM entries")
        return [Effect(*entry, time=time) for *entry, time in rows]

    return participant


billing = bookkeeper("billing", BILL, "the card is declined")
boxes = bookkeeper("boxes", SEND_BOX, "the box is sold out")
app = [Membership, billing, boxes]
