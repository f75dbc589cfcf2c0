"""Reservation: one item, with real stock. The option `stock` says how much was ever supplied."""

import sqlite3
from collections.abc import Iterator

from ...shared import Nothing, SagalabError, Settings
from ...shared.contracts.purchase import RESERVE, Reserve
from ...shared.database import select_by_ids
from ...shared.host import wall_time
from .. import Call, Effect, LedgerView, Participant, Refused

ENOUGH = 1_000_000_000_000

reservation = Participant(
    "reservation",
    options=["stock"],
    sqlite=[
        """
        CREATE TABLE stock (supplied INTEGER NOT NULL, available INTEGER NOT NULL);
        INSERT INTO stock VALUES (0, 0);
        -- No unique key: if an effect ever happened twice, the audit must be able to see it.
        CREATE TABLE movements (operation_id TEXT, kind TEXT, quantity INTEGER, time REAL);
        CREATE INDEX movements_by_operation ON movements (operation_id);
        """
    ],
)


@reservation.setup
def supply(tx: sqlite3.Connection, settings: Settings) -> None:
    supplied, available = tx.execute("SELECT supplied, available FROM stock").fetchone()
    wanted = str(settings.options.get("stock", supplied or ENOUGH))
    if not wanted.isdecimal() or int(wanted) < supplied - available:
        held = supplied - available
        raise SagalabError(f"stock must be a whole number from {held} (now held), not {wanted!r}")
    tx.execute(
        "UPDATE stock SET available = available + ?1 - supplied, supplied = ?1", (int(wanted),)
    )


@reservation.action(RESERVE)
def reserve(command: Reserve, call: Call) -> Refused | None:
    take = "UPDATE stock SET available = available - ?1 WHERE available >= ?1"
    if not call.tx.execute(take, (command.quantity,)).rowcount:
        # A retry cannot create stock, so answer now and let the saga compensate.
        return Refused("out of stock")
    _note("reserve", command, call)
    return None


@reservation.undo(RESERVE)
def release(command: Reserve, result: Nothing, call: Call) -> None:
    call.tx.execute("UPDATE stock SET available = available + ?", (command.quantity,))
    _note("release", command, call)


def _note(kind: str, command: Reserve, call: Call) -> None:
    movement = (call.operation_id, kind, command.quantity, wall_time())
    call.tx.execute("INSERT INTO movements VALUES (?, ?, ?, ?)", movement)


@reservation.ledger
def movements(view: LedgerView) -> Iterator[Effect]:
    query = "SELECT operation_id, kind, NULL, quantity, time FROM movements"
    rows = select_by_ids(view.tx, query, "operation_id", view.operation_ids)
    return (Effect(*row) for row in rows)


@reservation.invariant
def stock_adds_up(view: LedgerView) -> Iterator[str]:
    supplied, available = view.tx.execute("SELECT supplied, available FROM stock").fetchone()
    (held,) = view.tx.execute(
        "SELECT coalesce(sum(iif(kind = 'reserve', quantity, -quantity)), 0) FROM movements"
    ).fetchone()
    if available < 0:
        yield f"stock is oversold: {available} available"
    if available + held != supplied:
        yield f"stock does not add up: {available} available and {held} held, of {supplied}"
