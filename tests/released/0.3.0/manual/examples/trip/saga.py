"""The trip. Inquiries, compensations and escalation come with `StepSaga`."""

from sagalab.coordinator import StepSaga, step

from .contracts import (
    BOOK_ROOM,
    HOLD_SEAT,
    ISSUE_TICKET,
    PAY,
    RENT_CAR,
    Flight,
    Payment,
    Rental,
    Stay,
    Ticket,
    TripRequested,
)


class Trip(StepSaga, type="trip", version=1, timeout="2s"):
    request: TripRequested

    @step(HOLD_SEAT)
    def flight(self) -> Flight:
        return Flight(city=self.request.city)

    @step(BOOK_ROOM)
    def hotel(self) -> Stay:
        return Stay(city=self.request.city, nights=self.request.nights)

    @step(RENT_CAR, after="flight")
    def car(self) -> Rental:
        return Rental(flight=self.result(HOLD_SEAT).reference, days=self.request.nights)

    @step(PAY, after=["hotel", "car"])
    def payment(self) -> Payment:
        total = sum(self.result(booked).price_cents for booked in (HOLD_SEAT, BOOK_ROOM, RENT_CAR))
        return Payment(card=self.request.card, amount_cents=total)

    @step(ISSUE_TICKET, after="payment", point_of_no_return=True)
    def ticket(self) -> Ticket:
        return Ticket(flight=self.result(HOLD_SEAT).reference)
