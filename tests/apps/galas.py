"""A saga that books a gala, as first deployed and after careless and careful changes."""

from pydantic import BaseModel

from sagalab.coordinator import StepSaga, step, upgrade
from sagalab.shared import Message, Operation


class Address(BaseModel):
    city: str = "Head office"


class Booked(Message, type="gala.booked"):
    headcount: int = 1
    address: Address = Address()


class Seats(BaseModel):
    count: int = 1


class Hall(BaseModel):
    room: str


class Bill(BaseModel):
    amount_cents: int = 9000


def rent(result):
    return Operation("halls", "rent", Seats, result=result, undo="vacate")


RENT = rent(Hall)
AUTHORISE = Operation("cards", "authorise", Bill, undo="void")
INSURE = Operation("insurer", "insure", Bill, undo="uninsure")
CAPTURE = Operation("cards", "capture", Bill, outcomes="capture")


def gala(version=1, request=Booked, base=StepSaga, **changes):
    """The class as it would be after an edit: each change is a new member, or None to drop one."""
    members = {
        "hall": (step(RENT), lambda self: Seats(count=self.request.headcount)),
        "payment": (step(AUTHORISE, after="hall"), bill()),
        "capture": (step(CAPTURE, after="payment", point_of_no_return=True), bill()),
    }
    namespace = {"__module__": __name__, "__annotations__": {"request": request}}
    for name, member in (members | changes).items():
        if member:
            decorate, function = member
            function.__name__ = name
            namespace[name] = decorate(function)
    return type(StepSaga)("Gala", (base,), namespace, type="gala", version=version)


def bill():
    return lambda self: Bill()


def upgrading(function, **keys):
    return lambda method: staticmethod(upgrade(**keys)(method)), function


def renamed_step(version, **keys):
    name = keys.get("name", "charge_card")
    return gala(
        version,
        payment=None,
        charge_card=(step(AUTHORISE, after="hall", **keys), bill()),
        capture=(step(CAPTURE, after=name, point_of_no_return=True), bill()),
    )


def insured(version, **keys):
    return gala(
        version,
        insurance=(step(INSURE, after="payment", **keys), bill()),
        capture=(step(CAPTURE, after="insurance", point_of_no_return=True), bill()),
    )


class BookedForGuests(Message, type="gala.booked"):
    guests: int = 1
    address: Address = Address()


def for_guests(version, **changes):
    hall = step(RENT), lambda self: Seats(count=self.request.guests)
    return gala(version, BookedForGuests, hall=hall, **changes)


def to_guests():
    def rename(data):
        return {"guests": data["headcount"], "address": data["address"]}

    return upgrading(rename, from_version=1, message=BookedForGuests, was=Booked)


class HallWithDoor(Hall):
    door: str


RENT_WITH_DOOR = rent(HallWithDoor)


def with_door(version, **changes):
    """The payment's amount shows which door the result had."""
    return gala(
        version,
        hall=(step(RENT_WITH_DOOR), lambda self: Seats()),
        payment=(
            step(AUTHORISE, after="hall"),
            lambda self: Bill(amount_cents=len(self.result(RENT_WITH_DOOR).door)),
        ),
        **changes,
    )


def to_door():
    keys = {"from_version": 1, "message": RENT_WITH_DOOR.succeeded, "was": Hall}
    return upgrading(lambda data: data | {"door": "main"}, **keys)


Gala = gala()
