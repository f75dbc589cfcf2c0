"""The sellers' stock. It does its work in the transaction that records the outcome."""

from collections.abc import Iterator

from sagalab.services import Call, Effect, LedgerView, Participant, Refused
from sagalab.shared import Nothing

from .contracts import RESERVE, Line

# `moves` has no unique key: if an effect ever happened twice, the audit must be able to see it.
SCHEMA = """
    CREATE TABLE items (item TEXT PRIMARY KEY, made INTEGER NOT NULL, free INTEGER NOT NULL);
    INSERT INTO items VALUES
        ('book', 100000, 100000), ('lamp', 100000, 100000), ('piano', 1000, 1000), ('vase', 0, 0);
    CREATE TABLE moves (operation_id TEXT NOT NULL, kind TEXT NOT NULL, quantity INTEGER NOT NULL);
"""

stock = Participant("stock", sqlite=[SCHEMA], options=[])


def enter(kind: str, line: Line, call: Call) -> None:
    call.tx.execute("INSERT INTO moves VALUES (?, ?, ?)", (call.operation_id, kind, line.quantity))


@stock.action(RESERVE)
def reserve_line(line: Line, call: Call) -> Refused | None:
    take = "UPDATE items SET free = free - :quantity WHERE item = :item AND free >= :quantity"
    if not call.tx.execute(take, dict(line)).rowcount:
        return Refused(f"{line.item} is sold out")
    enter("reserve_line", line, call)
    return None


@stock.undo(RESERVE)
def release_line(line: Line, result: Nothing, call: Call) -> None:
    call.tx.execute("UPDATE items SET free = free + :quantity WHERE item = :item", dict(line))
    enter("release_line", line, call)


@stock.ledger
def moves(view: LedgerView) -> list[Effect]:
    rows = view.tx.execute("SELECT operation_id, kind, quantity FROM moves")
    return [Effect(operation, kind, quantity=quantity) for operation, kind, quantity in rows]


@stock.invariant
def items_add_up(view: LedgerView) -> Iterator[str]:
    (taken,) = view.tx.execute("SELECT sum(made - free) FROM items").fetchone()
    (reserved,) = view.tx.execute(
        "SELECT total(CASE kind WHEN 'reserve_line' THEN quantity ELSE -quantity END) FROM moves"
    ).fetchone()
    if taken != reserved:
        yield f"{taken} items are taken, and {reserved:.0f} are reserved"
