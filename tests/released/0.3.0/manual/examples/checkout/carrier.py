"""The carrier. It stands for another company, so it keeps books of its own.

Its van reports each parcel by the tracking number alone. The option `van` says where to: the URL
of the shop's webhook, or "direct" for a scenario, which has no web application. Without the
option, no van comes.
"""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from http.client import HTTPException
from pathlib import Path

from card_provider.web import post

from sagalab.coordinator import Client, Key
from sagalab.services import Call, Effect, LedgerView, Participant, Service
from sagalab.shared import SagalabError

from .contracts import BUY_LABEL, Collected, Label, Parcel
from .workflows import Shipment

DEPOT = "Leeds"
ROUND_S = 0.5
PARCELS_PER_ROUND = 200
SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS labels (
        number INTEGER PRIMARY KEY,
        tracking TEXT GENERATED ALWAYS AS (printf('1Z%06d', number)),
        reference TEXT UNIQUE NOT NULL,
        address TEXT NOT NULL,
        is_cancelled INTEGER NOT NULL DEFAULT 0,
        is_reported INTEGER NOT NULL DEFAULT 0
    );
"""

# Takes a tracking number, and raises unless the shop has the report.
Report = Callable[[str], Awaitable[None]]

log = logging.getLogger(__name__)
carrier = Participant("carrier", options=["van"])


def open_books(directory: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(directory / "labels.db", isolation_level=None))


@carrier.resource
async def books(service: Service) -> AsyncIterator[sqlite3.Connection]:
    async with AsyncExitStack() as stack:
        db = stack.enter_context(open_books(service.settings.dir))
        db.executescript(SCHEMA)
        if van := service.settings.options.get("van"):
            report: Report = partial(call_webhook, van)
            if van == "direct":
                client = await stack.enter_async_context(Client.connect(service.settings))
                report = partial(tell_shipment, client)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            stack.callback(tasks.create_task(drive_van(db, report)).cancel)
        yield db


@carrier.external(BUY_LABEL)
async def buy_label(parcel: Parcel, call: Call) -> Label:
    insert = "INSERT OR IGNORE INTO labels (reference, address) VALUES (?, ?)"
    call.resource.execute(insert, (call.operation_id, parcel.to))
    query = "SELECT tracking FROM labels WHERE reference = ?"
    return Label(tracking=call.resource.execute(query, (call.operation_id,)).fetchone()[0])


@carrier.external_undo(BUY_LABEL)
async def cancel_label(parcel: Parcel, label: Label, call: Call) -> None:
    cancel = "UPDATE labels SET is_cancelled = 1 WHERE reference = ?"
    call.resource.execute(cancel, (call.operation_id,))


@carrier.ledger
def labels(view: LedgerView) -> list[Effect]:
    query = """
        SELECT reference, 'buy_label' FROM labels
        UNION ALL SELECT reference, 'cancel_label' FROM labels WHERE is_cancelled
    """
    with open_books(view.settings.dir) as db:
        return [Effect(*row) for row in db.execute(query)]


async def drive_van(db: sqlite3.Connection, report: Report) -> None:
    """Like any sender of webhooks, it repeats a report until the shop has acknowledged it."""

    async def collect(number: int, tracking: str) -> None:
        try:
            await report(tracking)
        except (OSError, HTTPException, ValueError, SagalabError) as error:
            log.warning("%s will be reported again: %r", tracking, error)
        else:
            db.execute("UPDATE labels SET is_reported = 1 WHERE number = ?", (number,))

    waiting = "SELECT number, tracking FROM labels WHERE NOT (is_reported OR is_cancelled) LIMIT ?"
    while True:
        await asyncio.sleep(ROUND_S)
        parcels = db.execute(waiting, (PARCELS_PER_ROUND,)).fetchall()
        await asyncio.gather(*(collect(*parcel) for parcel in parcels))


async def call_webhook(url: str, tracking: str) -> None:
    code, body = await post(url, {"tracking": tracking, "depot": DEPOT})
    if code != 202:
        raise ConnectionError(f"the shop answered {code}: {body}")


async def tell_shipment(client: Client, tracking: str) -> None:
    key, collected = Key(tracking=tracking), Collected(depot=DEPOT)
    receipt = await client.send(Shipment, key, collected, message_id="collected")
    if not receipt.accepted:
        raise ConnectionError(f"the report is {receipt.verdict}: {receipt.note}")
