"""A large fan-out with a limit, and how many of its calls the participant has under way at once."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from pydantic import BaseModel

from ...coordinator import Flow, Workflow
from ...services import Call, Participant, Service
from ...shared import Message, Nothing, Operation
from ...shared.values import Json
from ..scenarios.launch import RunningLab

LIMIT = 20
# Long enough for every call that the coordinator lets go to overlap with the others.
_CALL_S = 0.2


class Paid(BaseModel):
    # As this call began, with itself.
    under_way: int


PAY_OUT = Operation("treasury", "pay-out", Nothing, result=Paid, undo="claw-back")
treasury = Participant("treasury")


@treasury.resource
async def calls_under_way(service: Service) -> AsyncIterator[set[str]]:
    yield set()


@treasury.external(PAY_OUT)
async def pay_out(command: Nothing, call: Call) -> Paid:
    call.resource.add(call.operation_id)
    paid = Paid(under_way=len(call.resource))
    await asyncio.sleep(_CALL_S)
    call.resource.remove(call.operation_id)
    return paid


@treasury.external_undo(PAY_OUT)
async def claw_back(command: Nothing, paid: Paid, call: Call) -> None:
    """A payout leaves nothing to undo but the record that the participant keeps of it."""


class Run(Message, type="payout.run"):
    payees: int
    limit: int | None


class Payout(Workflow, type="payout"):
    request: Run
    operations = (PAY_OUT,)

    async def run(self, flow: Flow) -> int:
        payees = range(self.request.payees)
        calls = (flow.step(f"payee-{n}", PAY_OUT, Nothing()) for n in payees)
        return max(paid.under_way for paid in await flow.all(calls, limit=self.request.limit))


app = [Payout, treasury]


async def payouts(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    """The run without a limit shows that nothing else holds the calls back."""
    figures: Json = {"payouts": sagas}
    for limit in (LIMIT, None):
        say(name := f"limit={limit}")
        began = time.perf_counter()
        await lab.client.start(Payout, Run(payees=sagas, limit=limit), id=f"limit-{limit}")
        most = await lab.client.result(Payout, f"limit-{limit}")
        figures[name] = {"most_under_way": most, "seconds": round(time.perf_counter() - began, 1)}
    return figures
