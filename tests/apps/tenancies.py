"""Rent that is collected every thirty days, for simulated stories."""

import sqlite3
from contextlib import closing

from pydantic import BaseModel

from sagalab.coordinator import Flow, Workflow
from sagalab.services import Call, Effect, Participant
from sagalab.shared import Message, Operation, wall_time


class Signed(Message, type="tenancy.signed"):
    months: int = 12


class Rent(BaseModel):
    cents: int = 900


COLLECT = Operation("bank", "collect", Rent)


class Tenancy(Workflow, type="tenancy", timeout="30s"):
    request: Signed
    operations = (COLLECT,)

    async def run(self, flow: Flow) -> None:
        for month in range(self.request.months):
            await flow.sleep(f"month-{month}", "30d")
            await flow.step(f"rent-{month}", COLLECT, Rent(), harmless=True)


def bank_of(fee=0):
    bank = Participant("bank", sqlite=["CREATE TABLE rents (operation TEXT, cents INT, time);"])

    @bank.resource
    async def surcharge(service):
        yield service.settings.options.get("surcharge", 0)

    @bank.action(COLLECT)
    def collect(rent: Rent, call: Call) -> None:
        row = (call.operation_id, rent.cents + fee + call.resource, wall_time())
        call.tx.execute("INSERT INTO rents VALUES (?, ?, ?)", row)

    @bank.ledger
    def rents(view):
        return [Effect(*row) for row in view.tx.execute("SELECT operation, 'collect' FROM rents")]

    return bank


def collected(directory):
    with closing(sqlite3.connect(directory / "bank.db")) as db:
        return [time for (time,) in db.execute("SELECT time FROM rents")]
