"""However a store comes back, and whatever code runs by then, what was decided stays decided."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import until
from parcels import Delivery, ParcelOrdered
from tables import rows
from tolls import Order, Ordered, Packed

from sagalab.coordinator.cluster import outbox
from sagalab.coordinator.storage import queries
from sagalab.lab.audit.followers import differences

pytestmark = pytest.mark.simulated

FIRST, SECOND = "coordinator-1", "coordinator-2"


async def on_one_node(lab, app="tolls:app", saga_type="order"):
    lab = await lab(
        {"poll_interval": "100ms"},
        app=app,
        start=[{"type": saga_type, "count": 0}],
        timing={"resume_after": "1h"} if saga_type == "order" else {},
        processes={"coordinators": 2, "stores": "separate"},
    )
    await lab.stop(SECOND)
    shutil.rmtree(lab.dir / SECOND)
    await driven_by(lab, FIRST, saga_type)
    return lab


async def driven_by(lab, node, saga_type="order"):
    status = await lab.status(saga_type, lambda s: s["holder"] == node and s["driving"])
    assert status["stall"] is None


async def is_followed(lab, saga_type="order"):
    await lab.status(saga_type, lambda s: [n["obstacle"] for n in s["nodes"]] == [None, None])


async def come_back(lab, how, backup, app, saga_type="order"):
    """The store is made again, by a node that runs `app`."""
    if how == "empty follower":
        await lab.start(SECOND, app=app)
        await is_followed(lab, saga_type)
        await lab.stop(FIRST)
        return await driven_by(lab, SECOND, saga_type)
    await lab.stop(FIRST)
    for file in (lab.dir / FIRST).glob(f"{saga_type}.saga.db*"):
        file.unlink()
    if how == "backup":
        shutil.copy(backup, lab.dir / FIRST / f"{saga_type}.saga.db")
    await lab.start(FIRST, app=app)
    await driven_by(lab, FIRST, saga_type)


def back_up(lab, saga_type="order"):
    with closing(sqlite3.connect(lab.dir / FIRST / f"{saga_type}.saga.db")) as db:
        db.execute("VACUUM INTO ?", (str(backup := lab.dir / "backup"),))
    return backup


async def complete(lab, order):
    await lab.client.start(Order, Ordered(), id=order)
    await lab.client.send(Order, order, Packed())
    assert await lab.client.wait(Order, order) == "completed"


async def everything(lab):
    await lab.settle()
    sagas = (await lab.view.sagas(queries.sagas()))["sagas"]
    entries = rows(lab.dir / "desk.db", "SELECT * FROM entries")
    return {saga["id"]: (saga["status"], saga["duplicate"]) for saga in sagas}, entries


WAYS = pytest.mark.parametrize("how", ["backup", "lost file", "empty follower"])


@WAYS
async def test_settled_orders_are_not_charged_a_step_that_was_added_later(lab, how):
    lab = await on_one_node(lab)
    backup = back_up(lab)
    for number in range(3):
        await complete(lab, f"o-{number}")
    await lab.stop(FIRST)
    await lab.start(FIRST, app="tolls:with_toll")
    await complete(lab, "new")
    before = await everything(lab)
    assert [entry[0] for entry in before[1] if entry[2] == 5_00] == ["order/new/toll"]

    await come_back(lab, how, backup, "tolls:with_toll")
    assert await everything(lab) == before


@WAYS
async def test_a_refunded_order_stays_refunded_under_a_longer_timeout(lab, how):
    lab = await on_one_node(lab)
    backup = back_up(lab)
    assert await lab.client.run(Order, Ordered(), id="late") == "cancelled"
    assert not (await lab.client.send(Order, "late", Packed())).accepted
    before = await everything(lab)

    await come_back(lab, how, backup, "tolls:more_patient")
    assert await everything(lab) == before


@WAYS
async def test_a_handler_that_is_not_pure_has_decided_once(lab, how):
    lab = await on_one_node(lab, "raffles:app", "raffle")
    backup = back_up(lab, "raffle")
    await lab.cli("start", "raffle", "--id", "r", "--wait")
    winner = (await lab.saga("r"))["status"]
    await come_back(lab, how, backup, "raffles:app", "raffle")
    assert (await lab.saga("r"))["status"] == winner


@WAYS
async def test_live_events_outlast_the_store_that_took_them(lab, how):
    lab = await on_one_node(lab, "parcels:deliveries", "delivery")
    backup = back_up(lab, "delivery")
    assert await lab.client.run(Delivery, ParcelOrdered(), id="d-1") == "delivered"
    await come_back(lab, how, backup, "parcels:deliveries", "delivery")
    assert (await lab.saga("d-1"))["status"] == "delivered"
    assert await lab.client.run(Delivery, ParcelOrdered(), id="d-2") == "delivered"


@pytest.mark.parametrize("count", [3, pytest.param(1100, marks=pytest.mark.slow)])
async def test_parked_workflows_all_go_on_when_the_follower_gets_the_fix_first(lab, count):
    lab = await on_one_node(lab)
    await lab.start(SECOND)
    orders = [f"o-{number}" for number in range(count)]
    await asyncio.gather(*(lab.client.start(Order, Ordered(is_broken=True), id=o) for o in orders))
    await asyncio.gather(*(lab.client.send(Order, order, Packed()) for order in orders))
    await lab.stop(SECOND)
    await lab.start(SECOND, app="tolls:mended")
    await is_followed(lab)
    await lab.stop(FIRST)
    await lab.start(FIRST, app="tolls:mended")

    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.status("order"))["summary"]["statuses"] == {"completed": count}
    assert [*differences(lab.running.directory)] == []


async def test_a_reset_runs_each_saga_under_the_version_that_it_started_with(lab):
    lab = await on_one_node(lab)
    await lab.client.start(Order, Ordered(), id="old")
    await lab.stop(FIRST)
    await lab.start(FIRST, app="tolls:dearer")
    await driven_by(lab, FIRST)
    await lab.client.start(Order, Ordered(), id="new")
    checkpoints = lab.client.checkpoints(Order)
    await checkpoints.reset(0, reason="test")
    for order in ("old", "new"):
        await lab.client.send(Order, order, Packed())
    assert [await lab.client.result(Order, order) for order in ("old", "new")] == [1, 2]

    await lab.settle()
    preview = await checkpoints.preview_reset(0)
    assert (preview["safe"], preview["newly_sent"]) == (True, [])


async def test_a_restored_coordinator_sends_nothing_again_not_even_an_undo_made_by_hand(lab):
    lab = await on_one_node(lab)
    backup = back_up(lab)
    await lab.client.start(Order, Ordered(), id="o")
    await lab.saga("o", waiting_for=["packed"])
    await lab.fault("drop", on=(undo := Order.operations[0].undo))
    await lab.client.cancel(Order, "o")
    by_hand = ("--step", undo, "--outcome", "confirmed", "--evidence", "paid back in cash")
    assert (await lab.cli("resolve", "o", *by_hand)).code == 0
    await lab.heal()
    before = await everything(lab)

    await come_back(lab, "backup", backup, "tolls:app")
    assert await everything(lab) == before
    assert undo not in [entry[1] for entry in before[1]]


async def test_the_journal_is_trimmed_behind_a_snapshot_with_no_operator(lab, monkeypatch):
    monkeypatch.setattr("sagalab.coordinator.journal.compaction._BYTES_MIN", 1000)
    monkeypatch.setattr("sagalab.coordinator.journal.compaction._SHARE_OF_SNAPSHOT", 0)
    lab = await on_one_node(lab)
    await complete(lab, "o-1")

    async def is_trimmed():
        journal = await lab.broker.js.stream_info(lab.broker.names.journal("order").stream)
        return journal.state.first_seq > 3

    await until(is_trimmed)
    await complete(lab, "o-2")
    before = await everything(lab)
    await come_back(lab, "lost file", None, "tolls:app")
    assert await everything(lab) == before


async def test_a_node_that_is_restored_from_the_holders_backup_follows(lab):
    lab = await on_one_node(lab)
    (lab.dir / SECOND).mkdir(mode=0o700)
    shutil.copy(back_up(lab), lab.dir / SECOND / "order.saga.db")
    await lab.start(SECOND, node=FIRST)  # On separate machines, each has this name by default.
    await complete(lab, "o-1")
    await asyncio.sleep(30)

    stores = [lab.dir / node / "order.saga.db" for node in (FIRST, SECOND)]
    assert [rows(store, "SELECT id FROM archive") for store in stores] == [[("o-1",)]] * 2
    assert "no longer as this node left it" not in lab.log(FIRST) + lab.log(SECOND)


async def test_a_node_that_sees_the_holders_directory_in_another_place_stands_by(lab):
    """So does a second container with the same volume, which has a host name of its own."""
    lab = await on_one_node(lab)
    await lab.status("order", lambda status: len(status["nodes"]) == 1)
    (lab.dir / SECOND).symlink_to(lab.dir / FIRST)
    await lab.start(SECOND)
    status = await lab.status("order", lambda status: len(status["nodes"]) == 2)
    assert len({node["store"] for node in status["nodes"]}) == 1


async def test_a_holder_that_cannot_read_its_outbox_at_first_drives_once_it_can(lab, monkeypatch):
    errors, load_unsent = [sqlite3.OperationalError("disk I/O error")], outbox.load_unsent

    def failing_once(db):
        if errors:
            raise errors.pop()
        return load_unsent(db)

    lab = await on_one_node(lab)
    await lab.stop(FIRST)
    monkeypatch.setattr(outbox, "load_unsent", failing_once)
    await lab.start(FIRST)
    await asyncio.wait_for(complete(lab, "o-1"), 10)
