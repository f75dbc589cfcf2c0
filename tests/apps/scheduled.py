"""Sagas that schedules start: a workflow with a step, and a plain saga."""

from datetime import datetime

from sagalab.coordinator import Flow, Saga, Schedule, Workflow, on
from sagalab.services.reservation import reservation
from sagalab.shared import Message
from sagalab.shared.contracts.purchase import RESERVE, Reserve


class Run(Message, type="payout.run"):
    due: datetime
    takes: str = "0s"


class Payout(Workflow, type="payout", version=1):
    request: Run
    operations = (RESERVE,)

    async def run(self, flow: Flow) -> None:
        await flow.step("pay", RESERVE, Reserve(quantity=1))
        if self.request.takes != "0s":
            await flow.sleep("work", self.request.takes)


class Tick(Message, type="tick"):
    is_welcome: bool = True


class Counter(Saga, type="counter", version=1):
    """Its start repeats, so only the schedule keeps a second copy from counting."""

    ticks: int = 0

    @on(Tick, starts=True, repeats=True, after_end=True)
    def tick(self, event, ctx):
        ctx.end()
        if not event.is_welcome:
            return ctx.reject("not today")
        self.ticks += 1


def payouts(name="payouts", cron="30 2 * * *", takes="0s", **options):
    options.setdefault("request", lambda due: Run(due=due, takes=takes))
    return Schedule(name, Payout, cron=cron, **options)


def _tick(due):
    if due.year < 2000:
        raise LookupError("<b>no rates</b>")
    return Tick()


app = [
    reservation,
    payouts(cron="0 0 29 2 *", zone="Europe/Berlin"),
    Schedule("ticks", Counter, cron="0 0 29 2 *", request=_tick),
]
every_minute = [reservation, payouts(cron="* * * * *")]
