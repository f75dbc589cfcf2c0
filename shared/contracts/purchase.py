"""What the purchase saga, reservation and payment say to each other."""

from typing import Annotated

from pydantic import BaseModel, Field

from ..values import AMOUNT_CENTS_MAX
from ..wire.messages import Message, Operation

Cents = Annotated[int, Field(gt=0, le=AMOUNT_CENTS_MAX)]
Quantity = Annotated[int, Field(gt=0, le=1_000_000)]


class PurchaseRequested(Message, type="purchase.requested"):
    amount_cents: Cents = 2500
    quantity: Quantity = 1


class Reserve(BaseModel):
    quantity: Quantity


class Charge(BaseModel):
    amount_cents: Cents


class Receipt(BaseModel):
    charge_id: str | None = None


RESERVE = Operation("reservation", "reserve", Reserve, undo="release", example=Reserve(quantity=1))
CHARGE = Operation(
    "payment", "charge", Charge, result=Receipt, undo="refund", example=Charge(amount_cents=2500)
)
