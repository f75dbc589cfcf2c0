"""The shop's web application. It keeps no state: the workflows have all of it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from sagalab.coordinator import Client, Key, Receipt, SagaCancelled, SagaView
from sagalab.shared import Id, Message, SagalabError

from .contracts import ChangeAddress, Collected, Decision, Line, OrderPlaced, Placed, Quantity, Text
from .workflows import Checkout, Shipment

Item = Literal["book", "lamp", "piano", "vase"]
# The seller and the price in cents, which are not the customer's to choose.
CATALOGUE: dict[Item, tuple[str, int]] = {
    "book": ("north", 20_00),
    "lamp": ("south", 60_00),
    "piano": ("south", 4000_00),
    "vase": ("south", 30_00),
}


class Basket(BaseModel):
    items: dict[Item, Quantity] = Field(min_length=1)
    email: Text
    address: Text
    card: Text
    spare_card: Text | None = None

    def as_order(self) -> OrderPlaced:
        lines = []
        for item, quantity in sorted(self.items.items()):
            seller, price = CATALOGUE[item]
            lines.append(
                Line(id=item, seller=seller, item=item, quantity=quantity, price_cents=price)
            )
        return OrderPlaced(lines=lines, **self.model_dump(exclude={"items"}))


class Progress(BaseModel):
    status: Literal["open", "completed", "cancelled"]
    tracking: list[str] = []
    reason: str = ""
    waiting_for: list[str] = []


class Scan(BaseModel):
    tracking: Text
    depot: Text


@asynccontextmanager
async def connected(app: FastAPI) -> AsyncIterator[dict[str, Client]]:
    async with Client.connect() as client:
        yield {"client": client}


async def client_of(request: Request) -> Client:
    client: Client = request.state.client
    return client


Sagas = Annotated[Client, Depends(client_of)]
Seconds = Annotated[float, Query(ge=0, le=120)]

shop = FastAPI(title="Checkout", lifespan=connected)


@shop.exception_handler(SagalabError)
async def unavailable(request: Request, error: SagalabError) -> Response:
    """The request may or may not have taken effect, so the caller should repeat it."""
    return JSONResponse({"detail": str(error)}, 503)


@shop.put("/orders/{order_id}")
async def place_order(
    order_id: Id, basket: Basket, sagas: Sagas, response: Response, wait_s: Seconds = 5
) -> Progress:
    """The caller chooses the id, so that repeating the request places no second order."""
    check(await sagas.start(Checkout, basket.as_order(), id=order_id), if_rejected=422)
    return await read_order(order_id, sagas, response, wait_s)


@shop.get("/orders/{order_id}")
async def read_order(
    order_id: Id, sagas: Sagas, response: Response, wait_s: Seconds = 0
) -> Progress:
    await find(order_id, sagas)
    try:
        placed = await sagas.result(Checkout, order_id, timeout_s=wait_s)
    except SagaCancelled as cancelled:
        response.status_code = 409
        return Progress(status="cancelled", reason=cancelled.reason)
    except TimeoutError:
        response.status_code = 202
        return Progress(status="open", waiting_for=(await find(order_id, sagas)).waiting_for)
    return Progress(status="completed", tracking=placed.tracking)


@shop.post("/orders/{order_id}/approval", status_code=202)
async def decide(order_id: Id, approved: Annotated[bool, Body(embed=True)], sagas: Sagas) -> None:
    await tell_order(order_id, Decision(approved=approved), sagas)


@shop.post("/orders/{order_id}/address", status_code=202)
async def change_address(
    order_id: Id, address: Annotated[Text, Body(embed=True)], sagas: Sagas
) -> None:
    await tell_order(order_id, ChangeAddress(address=address), sagas)


@shop.post("/webhooks/carrier", status_code=202)
async def parcel_collected(scan: Scan, sagas: Sagas) -> None:
    """If no shipment has claimed the tracking number yet, the message waits for one."""
    key, collected = Key(tracking=scan.tracking), Collected(depot=scan.depot)
    # Carriers repeat their webhooks. With one id for each parcel, a repeat is a duplicate.
    check(await sagas.send(Shipment, key, collected, message_id="collected"))


async def find(order_id: str, sagas: Client) -> SagaView[Placed]:
    if (order := await sagas.get(Checkout, order_id)) is None:
        raise HTTPException(404, f"there is no order {order_id}")
    return order


async def tell_order(order_id: str, message: Message, sagas: Client) -> None:
    # A message would wait for its saga to start, and so could approve an order not yet placed.
    await find(order_id, sagas)
    check(await sagas.send(Checkout, order_id, message))


def check(receipt: Receipt, if_rejected: int = 409) -> None:
    if receipt.verdict == "rejected":
        raise HTTPException(if_rejected, receipt.note)
    if receipt.verdict == "queued":
        raise HTTPException(503, "the request is queued, and its outcome is not known yet")
