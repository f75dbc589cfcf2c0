"""Business keys through outages, resets and cancels, where a key and its saga run apart."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from apps.claims import Bill, Billed, Claim, Expenses, Ruling
from harness import until

from sagalab.coordinator import Key
from sagalab.coordinator.storage import queries

ACME = Key(account="acme")


async def claims_lab(lab, **settings):
    start = [{"type": "bill", "count": 0}, {"type": "expenses", "count": 0}]
    return await lab(settings, app="claims:app", start=start, timing={"timeout": "1h"})


async def test_a_message_by_key_that_came_before_a_timer_wins_also_across_partitions(lab):
    lab = await claims_lab(lab, partitions={"bill": 4})
    ids = [f"b-{number}" for number in range(8)]
    for one in ids:
        await lab.client.start(Bill, Billed(account=one), id=one)
        await lab.saga(one, waiting_for=["ruling"])
    await lab.stop("coordinator-1")
    sends = [lab.client.send(Bill, Key(account=one), Ruling(), timeout_s=2) for one in ids[1:]]
    assert {receipt.verdict for receipt in await asyncio.gather(*sends)} == {"queued"}
    for store in lab.dir.glob("bill*.saga.db"):  # The outage lasts past the end of each wait.
        with closing(sqlite3.connect(store)) as db, db:
            db.execute("UPDATE deadlines SET due_us = 1 WHERE name = 'timer.ruling'")

    await lab.start("coordinator-1")
    ends = [await lab.client.wait(Bill, one) for one in ids]
    assert ends == ["cancelled", *["completed"] * 7]
    assert (await lab.settle())["verdict"] == "pass"


@pytest.mark.simulated
async def test_each_message_reaches_its_own_branch_or_the_next_owner_or_is_shown_as_unread(lab):
    lab = await claims_lab(lab)
    client = lab.client
    await client.start(Expenses, Claim(), id="e")
    await lab.saga("e", waiting_for=["ruling-a", "ruling-b"])
    assert (await client.send(Expenses, Key(invoice="b"), Ruling(approved=True))).read
    assert (await client.send(Expenses, Key(invoice="a"), Ruling(approved=False))).read
    await client.wait(Expenses, "e")
    assert "pay-a" not in (steps := (await client.get(Expenses, "e")).steps) and "pay-b" in steps

    def send(message_id):
        return client.send(Bill, ACME, Ruling(remark=message_id), message_id=message_id)

    await lab.stop("treasury")
    await client.start(Bill, Billed(advance="undo"), id="jan")
    await lab.saga("jan", waiting_for=["undo"])
    for verdict in ("applied", "duplicate"):
        early = await send("early")
        assert (early.verdict, early.accepted, early.read) == (verdict, True, False)
    too_large = await client.send(Bill, ACME, Ruling(remark="x" * 261_000))
    assert too_large.verdict == "rejected" and "the limit for a key" in too_large.note
    await client.cancel(Bill, "jan")
    for _ in range(2):
        assert (await send("late"))[1:] == ("rejected", "cancelling", "the saga is cancelling")

    await client.resolve(Bill, "jan", "undo", "failed", evidence="not in the treasury's books")
    await lab.saga("jan", status="cancelled")
    for flag in ("--unread", "--inquiring"):
        listed = (await lab.cli("list", flag, "--json")).json["sagas"]
        assert [one["id"] for one in listed] == ["jan"]
    assert "Never read: ruling" in (await lab.cli("show", "jan")).out
    inquiries = lab.broker.names.inquiries("treasury").stream
    await until(lambda: lab.broker.js.find_msg(inquiries, seq=1))  # It overtakes the command.
    await lab.start("treasury")
    await lab.settle()
    assert (await lab.cli("list", "--inquiring", "--json")).json["total"] == 0

    assert [(await send("late")).verdict for _ in range(2)] == ["waiting"] * 2
    assert (await send("early")).id == "jan"
    await client.start(Bill, Billed(advance="undo"), id="feb")
    assert await client.result(Bill, "feb") == "late"
    assert (await send("late"))[:2] == ("feb", "duplicate")
    assert (await lab.settle())["verdict"] == "pass"


async def test_claims_that_a_reset_sends_again_change_nothing(lab):
    lab = await claims_lab(lab)

    async def reset():
        await lab.client.checkpoints("bill").reset(0, reason="to send every claim again")
        await lab.status("bill", when=lambda status: not (status["replaying"] or status["lag"]))

    for number in range(120):
        assert await lab.client.run(Bill, Billed(patience=None), id=f"b-{number}") == "completed"
    await lab.settle()
    assert (await lab.client.send(Bill, ACME, Ruling(remark="kept"))).verdict == "waiting"
    await reset()
    await lab.settle()
    await lab.client.start(Bill, Billed(patience="0s"), id="next")
    assert await lab.client.result(Bill, "next") == "kept"

    await lab.client.start(Bill, Billed(), id="holder")
    await lab.saga("holder", waiting_for=["ruling"])
    await reset()
    await lab.client.send(Bill, ACME, Ruling())
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.view.sagas(queries.sagas(escalated=True)))["total"] == 0
