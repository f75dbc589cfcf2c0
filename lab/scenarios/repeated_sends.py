"""A scenario's [[send]] with `every`: a message that is sent to each open saga, again and again.

It reaches sagas whose ids cannot be known before the run, such as a child's second attempt.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...coordinator import Key, Receipt, Saga
from ...coordinator.storage import queries
from ...shared import SagalabError
from ...shared.host import wait
from ...shared.jetstream.broker import OUTAGE
from ...shared.process import together
from ...shared.values import Json
from ..app import message_for
from ..operating.actions import IN_FLIGHT
from ..reading.view import LabView

# A saga whose receipt is slow to come must not keep the others from their next message.
RECEIPT_S_MAX = 2.0

# Gets the saga type too.
OnReceipt = Callable[[str, Receipt], object]


class Repeat(NamedTuple):
    saga: type[Saga]
    pattern: str
    message: str
    data: Json
    at: float
    every: float


@asynccontextmanager
async def repeating(
    view: LabView,
    repeats: Sequence[Repeat],
    on_receipt: OnReceipt = lambda saga_type, receipt: None,
) -> AsyncIterator[None]:
    """Send the messages for as long as the block lasts."""
    tasks = [asyncio.create_task(_repeat(view, repeat, on_receipt)) for repeat in repeats]
    try:
        yield
    finally:
        for task in tasks:
            if not task.cancel():
                task.result()  # It can only have ended with an error.


async def _repeat(view: LabView, repeat: Repeat, on_receipt: OnReceipt) -> None:
    saga, in_flight = repeat.saga, asyncio.Semaphore(IN_FLIGHT)

    async def send(saga_id: str) -> None:
        async with in_flight:
            # Whatever a fault keeps from arriving is made up for in the next round.
            with suppress(SagalabError, *OUTAGE):
                to = await _business_key(view, repeat, saga_id) or saga_id
                message = message_for(saga, to, repeat.message, repeat.data)
                receipt = await view.client.send(saga, to, message, timeout_s=RECEIPT_S_MAX)
                on_receipt(saga.definition.type, receipt)

    await wait(repeat.at)
    while True:
        with suppress(SagalabError, *OUTAGE):
            found = await view.ask_saga(saga.definition.type, queries.sagas(status="open"))
            ids = [one["id"] for one in found["sagas"] if fnmatchcase(one["id"], repeat.pattern)]
            await together(*map(send, ids))
        await wait(repeat.every)


async def _business_key(view: LabView, repeat: Repeat, saga_id: str) -> Key | None:
    """A key that the workflow holds, since that is how its messages would find it."""
    definition = repeat.saga.definition
    if repeat.message not in definition.receives:
        return None
    found = await view.ask_saga(definition.type, queries.saga(id=saga_id))
    calls = found["workflow"]["calls"] if found and found["workflow"] else []
    held = [call["business_key"]["fields"] for call in calls if call["state"] == "claimed"]
    return Key(**held[-1]) if held else None
