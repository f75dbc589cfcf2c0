"""Flights, hotels and cars. Each does its work in the transaction that records the outcome."""

import sqlite3
import time
from collections.abc import Iterator
from typing import Any

from sagalab.services import Call, Effect, LedgerView, Participant, Refused

from .contracts import (
    BOOK_ROOM,
    HOLD_SEAT,
    ISSUE_TICKET,
    RENT_CAR,
    Booking,
    Flight,
    Rental,
    Stay,
    Ticket,
)

# No unique key: if an effect ever happened twice, the audit must be able to see it.
ENTRIES = "CREATE TABLE entries (operation_id TEXT NOT NULL, kind TEXT NOT NULL);"
TIMES = "ALTER TABLE entries ADD COLUMN time DOUBLE PRECISION;"
ROOMS = """
    CREATE TABLE rooms (city TEXT PRIMARY KEY, built INTEGER NOT NULL, free INTEGER NOT NULL);
    INSERT INTO rooms VALUES ('Lisbon', 100000, 100000), ('Reykjavik', 1, 1);
"""

flights = Participant("flights", sqlite=[ENTRIES, TIMES])
cars = Participant("cars", sqlite=[ENTRIES, TIMES])
hotels = Participant("hotels", sqlite=[ENTRIES, ROOMS, TIMES], postgres=[ENTRIES, ROOMS, TIMES])


def execute(tx: Any, sql: str, *values: object) -> Any:
    """Only a participant that runs on both databases needs this: their placeholders differ."""
    return tx.execute(sql if isinstance(tx, sqlite3.Connection) else sql.replace("?", "%s"), values)


def enter(kind: str, call: Call) -> None:
    execute(call.tx, "INSERT INTO entries VALUES (?, ?, ?)", call.operation_id, kind, time.time())


@flights.ledger
@hotels.ledger
@cars.ledger
def entries(view: LedgerView) -> list[Effect]:
    """Inspection does not migrate a store, so a row may lack its last column, the time."""
    rows = view.tx.execute("SELECT * FROM entries")
    return [Effect(operation_id, kind, None, None, *when) for operation_id, kind, *when in rows]


@flights.action(HOLD_SEAT)
def hold_seat(flight: Flight, call: Call) -> Booking:
    enter("hold_seat", call)
    return Booking(reference=f"seat-{call.saga_id}", price_cents=180_00)


@flights.undo(HOLD_SEAT)
def release_seat(flight: Flight, booking: Booking, call: Call) -> None:
    enter("release_seat", call)


@flights.action(ISSUE_TICKET)
def issue_ticket(ticket: Ticket, call: Call) -> None:
    enter("issue_ticket", call)


@hotels.action(BOOK_ROOM)
def book_room(stay: Stay, call: Call) -> Booking | Refused:
    take = "UPDATE rooms SET free = free - 1 WHERE city = ? AND free > 0"
    if not execute(call.tx, take, stay.city).rowcount:
        return Refused(f"no room is free in {stay.city}")
    enter("book_room", call)
    return Booking(reference=f"room-{call.saga_id}", price_cents=90_00 * stay.nights)


@hotels.undo(BOOK_ROOM)
def cancel_room(stay: Stay, booking: Booking, call: Call) -> None:
    execute(call.tx, "UPDATE rooms SET free = free + 1 WHERE city = ?", stay.city)
    enter("cancel_room", call)


@hotels.invariant
def rooms_add_up(view: LedgerView) -> Iterator[str]:
    (taken,) = view.tx.execute("SELECT sum(built - free) FROM rooms").fetchone()
    booked = sum(1 if entry.kind == "book_room" else -1 for entry in entries(view))
    if taken != booked:
        yield f"{taken} rooms are taken, and {booked} are booked"


@cars.action(RENT_CAR)
def rent_car(rental: Rental, call: Call) -> Booking:
    enter("rent_car", call)
    return Booking(reference=f"car-{call.saga_id}", price_cents=40_00 * rental.days)


@cars.undo(RENT_CAR)
def cancel_car(rental: Rental, booking: Booking, call: Call) -> None:
    enter("cancel_car", call)
