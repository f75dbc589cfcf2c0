"""What the checkout, its shipments and their participants say to each other."""

from typing import Annotated

from pydantic import BaseModel, Field, field_validator

from sagalab.shared import Message, Operation

# These names become parts of keys, so a bad one is refused before the workflow starts.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,40}$")]
Text = Annotated[str, Field(min_length=1, max_length=200)]
Quantity = Annotated[int, Field(ge=1, le=100)]

LINES_MAX = 200


class Line(BaseModel):
    id: Name
    seller: Name
    item: Name
    quantity: Quantity = 1
    price_cents: int = Field(gt=0, le=10_000_00)


class Payment(BaseModel):
    card: str
    amount_cents: int = Field(gt=0)


class OrderPlaced(Message, type="order.placed"):
    lines: list[Line] = Field(min_length=1, max_length=LINES_MAX)
    email: Text
    address: Text
    # Each is one of the provider's test cards.
    card: Text
    spare_card: Text | None = None

    @field_validator("lines")
    @classmethod
    def ids_differ(cls, lines: list[Line]) -> list[Line]:
        if len({line.id for line in lines}) < len(lines):
            raise ValueError("each line needs an id of its own")
        return lines

    @property
    def total_cents(self) -> int:
        return sum(line.quantity * line.price_cents for line in self.lines)

    @property
    def sellers(self) -> list[str]:
        return sorted({line.seller for line in self.lines})

    def paid_with(self, card: str) -> Payment:
        return Payment(card=card, amount_cents=self.total_cents)


class Decision(Message, type="decision"):
    approved: bool


class ChangeAddress(Message, type="address.changed"):
    address: Text


class Placed(BaseModel):
    tracking: list[str]


class Authorisation(BaseModel):
    id: str


class Mail(BaseModel):
    to: str


class Parcel(Message, type="parcel"):
    seller: Name
    to: Text


class Label(BaseModel):
    tracking: str


class Collected(Message, type="parcel.collected"):
    depot: Text


class Shipped(BaseModel):
    tracking: str
    depot: str


# The examples are for `sagalab explore`, `sagalab conform` and the fixture.
BOOK = Line(id="1", seller="north", item="book", price_cents=20_00)
LAMP = Line(id="2", seller="south", item="lamp", price_cents=60_00)
PIANO = Line(id="2", seller="south", item="piano", price_cents=4000_00)
SMALL_ORDER = OrderPlaced(
    lines=[BOOK, LAMP],
    email="buyer@example.com",
    address="1 High Street",
    card="good",
    spare_card="good",
)
LARGE_ORDER = SMALL_ORDER.model_copy(update={"lines": [BOOK, PIANO]})
PARCEL = Parcel(seller="north", to="1 High Street")

RESERVE = Operation("stock", "reserve_line", Line, undo="release_line", example=BOOK)
AUTHORISE = Operation(
    "cards",
    "authorise",
    Payment,
    result=Authorisation,
    undo="void",
    outcomes="authorisation",
    example=Payment(card="good", amount_cents=80_00),
    example_result=Authorisation(id="authorise_1"),
)
# Captured money is not taken back, so this has no undo.
CAPTURE = Operation(
    "cards", "capture", Authorisation, outcomes="capture", example=Authorisation(id="authorise_1")
)
MAIL = Operation("mailer", "mail", Mail, example=Mail(to="buyer@example.com"))
BUY_LABEL = Operation(
    "carrier",
    "buy_label",
    Parcel,
    result=Label,
    undo="cancel_label",
    example=PARCEL,
    example_result=Label(tracking="1Z000001"),
)
