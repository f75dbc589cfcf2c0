"""A depot whose carrier takes 20 requests a second, one at a time, and notes each in `calls`."""

import asyncio
import time

from depot import SHIP, Slip, directory

from sagalab.services import NotNow, Participant, Pending, Refused

depot = Participant("depot", postgres=[])
depot.resource(directory)
app = [depot]


async def abandon(order, call):
    return Refused("abandoned")


@depot.external(SHIP, abandon=abandon, rate="20/s", concurrency=1)
async def ship(order, call):
    began = time.time()
    await asyncio.sleep(order.size / 1000)
    with (call.resource / "calls").open("a") as calls:
        print(began, time.time(), call.idempotency_key, file=calls)
    return {"busy": NotNow("1h"), "undecided": Pending("1h")}.get(order.how, Slip(number=7))


@depot.external_undo(SHIP)
async def recall(order, slip, call):
    return NotNow("1h")
