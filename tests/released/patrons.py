"""What the application in lending.py has gained with release 0.3.0, and leaves in its stores."""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel
from released import lending
from released.lending import STAMP, Book, Copy, Remark, Requested

from sagalab.coordinator import Client, Key, Outbox, Saga, Schedule, Workflow, on
from sagalab.services import Effect, Participant
from sagalab.shared import Operation, Question, SourcedEvent

# The supplier's own records, in the deployment's folder.
SUPPLIED = Path("supplied.txt")


class Term(BaseModel):
    round: int


class Renew(Question[Term], type="renew"):
    pass


class Catalogued(SourcedEvent, type="catalogued"):
    entry: str


CATALOGUE = Operation("office", "catalogue", Book, outcomes="catalogue")
ORDER = Operation("office", "order", Book, undo="send-back")

outbox = Outbox()
office = Participant("office", sqlite=[], events=[Catalogued], outbox=outbox)


@office.action(CATALOGUE)
def catalogue(command, call):
    call.emit(Catalogued(entry=f"entry-{call.saga_id}"))


def tell_supplier(kind, call):
    if "SUPPLIER_IS_UP" not in os.environ:
        raise ConnectionError("the supplier is down")
    with SUPPLIED.open("a") as file:
        print(call.operation_id, kind, file=file)


@office.external(ORDER)
async def order(command, call):
    tell_supplier("order", call)


@office.external_undo(ORDER)
async def send_back(command, result, call):
    tell_supplier("send-back", call)


@office.ledger
def supplied(view):
    lines = SUPPLIED.read_text().splitlines() if SUPPLIED.exists() else []
    return [Effect(*line.split()) for line in lines]


class Card(Workflow, type="card"):
    request: Requested
    operations = (STAMP,)
    receives = (Renew, Remark)

    async def run(self, flow) -> int:
        if flow.round == 1:
            await flow.correlate("patron", patron=flow.saga_id)
        await flow.step("stamp", STAMP, Book())
        await flow.commit("stamped")
        news = await flow.receive("news", (Renew, Remark))
        if isinstance(news, Renew):
            flow.reply(news, Term(round=flow.round + 1))
            await flow.continue_as_new(Requested())
        return flow.round


class Acquisition(Workflow, type="acquisition"):
    request: Requested
    operations = (CATALOGUE, ORDER)

    async def run(self, flow) -> None:
        await flow.step("catalogue", CATALOGUE, Book(amount_cents=0), harmless=True)
        await flow.step("order", ORDER, Book())


class Entry(Saga, type="entry"):
    @on(Catalogued, by="entry", starts=True)
    def catalogued(self, event, ctx):
        ctx.end("completed")


class Inventory(Workflow, type="inventory"):
    request: Requested

    async def run(self, flow) -> None:
        pass


yearly = Schedule("yearly", Inventory, cron="0 0 1 1 *", request=lambda due: Requested())
app = [*lending.app, Card, Acquisition, Entry, Inventory, yearly, office]


def write_to_outbox(write, *arguments, **keywords):
    with closing(sqlite3.connect("office/office.db")) as db, db:
        db.execute("BEGIN IMMEDIATE")
        write(db, *arguments, **keywords)


async def main():
    async with Client.connect() as client:

        async def waits(saga, saga_id, key):
            while key not in (await client.get(saga, saga_id)).waiting_for:
                await asyncio.sleep(0.05)

        async def renew(message_id):
            await client.ask(Card, Key(patron="card"), Renew(), message_id=message_id)
            await waits(Card, "card", "news")

        for saga_id in ("pruned", "card"):
            await client.start(Card, Requested(), id=saga_id, labels={"branch": saga_id})
        await client.send(Card, "pruned", Remark())
        await client.wait(Card, "pruned")
        await renew("first")
        # This takes a snapshot, so that all that follows is in the journal alone.
        await client.checkpoints(Card).prune(timedelta(0), reason="for the marks that it leaves")
        await renew("second")
        write_to_outbox(outbox.send, Card, "pruned", Remark())

        await client.start(Card, Requested(), id="terminated", labels={"branch": "closed"})
        await waits(Card, "terminated", "news")
        await client.terminate(Card, "terminated", "the branch has closed")
        await client.start(Copy, Requested(), id="terminating")
        await waits(Copy, "terminating", "mail")
        await client.terminate(Copy, "terminating", "the branch has closed")
        for saga_id in ("ordered", "unwanted"):
            await client.start(Acquisition, Requested(), id=saga_id)
    await lending.main()


if __name__ == "__main__":
    if sys.argv[1:] == ["while all is stopped"]:
        write_to_outbox(outbox.start, Inventory, Requested(), id="from-the-outbox")
    else:
        asyncio.run(main())
