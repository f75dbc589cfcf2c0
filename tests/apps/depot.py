"""A participant that misbehaves on request. Files in its directory are its switches."""

import asyncio
import secrets
import sqlite3
import time
from unittest.mock import patch

from pydantic import BaseModel

from sagalab.services import Effect, Participant, Pending, Refused
from sagalab.shared import Operation, SourcedEvent


class Order(BaseModel):
    how: str = "well"
    size: int = 1


class Slip(BaseModel):
    number: int


class Counted(SourcedEvent):
    number: int


STORE = Operation("depot", "store", Order, result=Slip, undo="unstore", example=Order())
SHIP = Operation("depot", "ship", Order, result=Slip, undo="recall", outcomes="shipping")
COUNT = Operation("depot", "count", Order, outcomes="counting")

TABLES = """
    CREATE TABLE entries (operation_id TEXT, kind TEXT);
    CREATE TABLE counters (name TEXT PRIMARY KEY, number INTEGER);
    INSERT INTO counters VALUES ('a', 0), ('b', 0);
"""
SHELVES = """
    CREATE TABLE shelves (id INTEGER PRIMARY KEY);
    CREATE TABLE places (shelf INTEGER REFERENCES shelves DEFERRABLE INITIALLY DEFERRED);
"""
depot = Participant("depot", sqlite=[TABLES, SHELVES], postgres=[TABLES, SHELVES], events=[Counted])
app = [depot]


@depot.resource
async def directory(service):
    (service.settings.dir / "carrier").mkdir(exist_ok=True)
    hooks = asyncio.create_task(take_webhooks(service))
    (service.settings.dir / f"ready-{service.settings.node}").touch()

    def marked_id():
        """So that a test can tell which process has answered."""
        return f"{service.settings.node}-{secrets.token_hex(8)}"

    with patch("sagalab.services.protocol.replies.new_message_id", marked_id):
        yield service.settings.dir
    hooks.cancel()


async def take_webhooks(service):
    """A file `webhook-NODE` holds a key and a number, or "no". The answer replaces it."""
    path = service.settings.dir / f"webhook-{service.settings.node}"
    while True:
        await asyncio.sleep(0.05)
        if path.exists():
            key, number = path.read_text().split()
            path.unlink()
            try:
                await service.record(key, Refused("no") if number == "no" else Slip(number=number))
                answer = "recorded"
            except Exception as error:
                answer = str(error)
            path.with_suffix(".answer").write_text(answer)


def enter(kind, call):
    place = "?" if isinstance(call.tx, sqlite3.Connection) else "%s"
    call.tx.execute(f"INSERT INTO entries VALUES ({place}, {place})", (call.operation_id, kind))


def count_up(name, call):
    call.tx.execute(f"UPDATE counters SET number = number + 1 WHERE name = '{name}'")
    return call.tx.execute(f"SELECT number FROM counters WHERE name = '{name}'").fetchone()[0]


def shelve(call):
    """Until it is mended, this breaks a rule that fails the whole transaction."""
    is_mended = (call.resource / "mended").exists()
    if isinstance(call.tx, sqlite3.Connection):
        if not is_mended:
            call.tx.execute("INSERT OR ROLLBACK INTO counters VALUES ('a', 0)")
        return
    call.tx.execute("INSERT INTO places VALUES (1)")
    if is_mended:
        call.tx.execute("INSERT INTO shelves VALUES (1) ON CONFLICT DO NOTHING")


@depot.action(STORE)
def store(order, call):
    enter("store", call)
    if order.how == "refuse":
        return Refused("no room")
    if order.how == "raise" and not (call.resource / "mended").exists():
        raise RuntimeError("a bug")
    if order.how == "commit":
        call.tx.commit()
    if order.how == "bad sql":
        call.tx.execute("INSERT INTO counters VALUES ('a', 0)")
    if order.how == "shelve":
        shelve(call)
    if order.how == "a, then b":
        count_up("a", call)
        if not (call.resource / "has-a").exists():
            (call.resource / "has-a").touch()
            while not call.tx.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone():
                time.sleep(0.01)
        count_up("b", call)
    return Slip(number=time.time_ns())


@depot.undo(STORE)
def unstore(order, slip, call):
    enter("unstore", call)
    if (call.resource / "broken").exists():
        raise OSError("broken")
    if (call.resource / "hides-async").exists():
        return asyncio.sleep(0)
    return Refused("jammed") if (call.resource / "jammed").exists() else None


@depot.action(COUNT)
def count(order, call):
    call.emit(Counted(number=count_up("a", call)))


def carry(kind, call):
    """The carrier's books: one file for each idempotency key."""
    entry = call.resource / "carrier" / call.idempotency_key.replace("/", "+")
    entry.write_text(f"{call.operation_id} {kind}")


def note(what, call):
    with (call.resource / "calls").open("a") as calls:
        print(what, call.idempotency_key, file=calls)


async def look_up(order, call):
    note("lookup", call)
    if (call.resource / "down").exists():
        raise ConnectionError("503 Service Unavailable")
    if (call.resource / "by-key").exists():
        is_known = (call.resource / "carrier" / call.idempotency_key.replace("/", "+")).exists()
        return Slip(number=7) if is_known else None
    return Slip(number=8) if order.how == "lose the answer" else None


@depot.external(SHIP, lookup=look_up)
async def ship(order, call):
    note("ship", call)
    if (call.resource / "down").exists():
        raise ConnectionError("503 Service Unavailable")
    while order.how == "wait" and not (call.resource / f"go-{call.saga_id}").exists():
        await asyncio.sleep(0.02)
    if order.how == "refuse" or order.size == 0:
        return Refused("too small")
    carry("ship", call)
    if order.how == "lose the answer":
        raise ConnectionError("reset")
    return Pending() if order.how == "webhook" else Slip(number=7)


@depot.external_undo(SHIP)
async def recall(order, slip, call):
    while (call.resource / f"hold-{call.saga_id}").exists():
        await asyncio.sleep(0.02)
    if call.saga_id == "by-size":
        note(f"recall-{order.size}", call)
    carry("recall", call)


@depot.ledger
def effects(view):
    carried = [entry.read_text().split() for entry in view.settings.dir.glob("carrier/*")]
    return [Effect(*row) for row in (*view.tx.execute("SELECT * FROM entries"), *carried) if row]
