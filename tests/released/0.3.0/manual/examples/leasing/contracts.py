"""What the workflows, the participants and the pages say to each other."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from sagalab.shared import Message, Nothing, Operation, Question

Plan = Literal["bicycle", "scooter", "car"]

RENT_CENTS: dict[Plan, int] = {"bicycle": 30_00, "scooter": 90_00, "car": 400_00}
DEPOSIT_CENTS = 500_00


class Terms(Message, type="lease.signed"):
    plan: Plan = "bicycle"
    deposit_card: str = "webhook"
    rent_card: str = "good"
    months: int = 12
    month: timedelta = timedelta(days=30)


class Rental(Message, type="rental"):
    lease: str
    terms: Terms
    began: AwareDatetime


class Quote(BaseModel):
    rent_cents: int
    from_month: int


class ChangePlan(Question[Quote | None], type="change-plan"):
    """The answer is None in the last month, since no rent is left to pay."""

    plan: Plan = "car"


class Leave(Message, type="leave"):
    pass


class Charge(BaseModel):
    card: str
    amount_cents: int


class Charged(BaseModel):
    id: str


class Deposit(BaseModel):
    charge_id: str
    amount_cents: int


class Booking(BaseModel):
    lease: str
    text: str
    cents: int


class NewPlan(BaseModel):
    lease: str
    plan: Plan


class Ending(BaseModel):
    reason: str


# The examples are for `sagalab explore` and the fixture.
RENTAL = Rental(lease="lease-1", terms=Terms(months=2), began=datetime(2030, 1, 1, tzinfo=UTC))

CHARGE = Operation(
    "billing",
    "charge",
    Charge,
    result=Charged,
    undo="refund",
    example_result=Charged(id="charge_1"),
)
RETURN_DEPOSIT = Operation("billing", "return_deposit", Deposit, outcomes="return")
OPEN = Operation("leases", "open", Nothing, undo="cancel")
BOOK = Operation("leases", "book", Booking, undo="unbook")
SET_PLAN = Operation("leases", "set_plan", NewPlan)
END = Operation("leases", "end", Ending)
