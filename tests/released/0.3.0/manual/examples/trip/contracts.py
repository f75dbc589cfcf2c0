"""What the trip saga and its participants say to each other."""

from pydantic import BaseModel, Field

from sagalab.shared import Message, Operation


class TripRequested(Message, type="trip.requested"):
    city: str = "Lisbon"
    nights: int = Field(default=3, ge=1, le=90)
    # One of the provider's test cards.
    card: str = "good"


class Flight(BaseModel):
    city: str


class Stay(BaseModel):
    city: str
    nights: int = Field(ge=1, le=90)


class Rental(BaseModel):
    # The car waits for this flight.
    flight: str
    days: int = Field(ge=1, le=90)


class Booking(BaseModel):
    reference: str
    price_cents: int


class Payment(BaseModel):
    card: str
    amount_cents: int = Field(gt=0, le=1_000_000_00)


class Receipt(BaseModel):
    charge_id: str


class Ticket(BaseModel):
    flight: str


HOLD_SEAT = Operation(
    "flights",
    "hold_seat",
    Flight,
    result=Booking,
    undo="release_seat",
    example=Flight(city="Lisbon"),
    example_result=Booking(reference="seat-1", price_cents=180_00),
)
BOOK_ROOM = Operation(
    "hotels",
    "book_room",
    Stay,
    result=Booking,
    undo="cancel_room",
    example=Stay(city="Lisbon", nights=3),
    example_result=Booking(reference="room-1", price_cents=270_00),
)
RENT_CAR = Operation(
    "cars",
    "rent_car",
    Rental,
    result=Booking,
    undo="cancel_car",
    example=Rental(flight="seat-1", days=3),
    example_result=Booking(reference="car-1", price_cents=120_00),
)
PAY = Operation(
    "payments",
    "pay",
    Payment,
    result=Receipt,
    undo="pay_back",
    example=Payment(card="good", amount_cents=570_00),
    example_result=Receipt(charge_id="ch_1"),
)
# An issued ticket cannot be taken back, so this has no undo.
ISSUE_TICKET = Operation(
    "flights", "issue_ticket", Ticket, outcomes="ticket", example=Ticket(flight="seat-1")
)
