"""A domain event that the broker acknowledges and then loses is sent again."""

import shutil

import pytest
from harness import until
from meter import TICK, Blinks, Opened, Ticks
from subscribers import numbers, subscribe

from sagalab.lab.conform.caller import calling
from sagalab.services.runtime import queries as participant_queries
from sagalab.services.storage import open_reader, open_store


@pytest.mark.broker
async def test_after_a_power_cut_each_saga_has_each_event_once_and_in_order(lab, tmp_path):
    lab = await lab(app="meter:app")
    streams, on_disk = lab.dir / "broker" / "jetstream", tmp_path / "on-disk"

    async def tick(*numbers):
        async with calling(lab.broker) as caller:
            for number in numbers:
                command = caller.command(TICK, f"t-{number}", {"number": number})
                await caller.send("meter", command)
        sent = 2 * numbers[-1]

        async def are_stored():
            copies = (await lab.view.ask_participant("meter", participant_queries.published()))[
                "sent"
            ]
            return len({copy[0] for copy in copies}) == sent

        await until(are_stored)

    async def listed(saga, last):
        async def has_the_last():
            found = (await lab.client.get(saga, "m")).state["numbers"]
            return found if last in found else None

        return await until(has_the_last)

    async def restart_broker(meanwhile):
        reconnects = lab.broker.reconnects
        await lab.stop("broker")
        meanwhile()
        await lab.start("broker")
        await until(lambda: lab.broker.reconnects > reconnects)

    def lose_what_came_since():
        shutil.rmtree(streams)
        on_disk.rename(streams)

    for saga in (Ticks, Blinks):
        await lab.client.start(saga, Opened(), id="m")
    await tick(1)
    await restart_broker(lambda: shutil.copytree(streams, on_disk))
    await tick(2)
    assert await listed(Ticks, 2) == await listed(Blinks, 2) == [1, 2]
    await lab.stop("coordinator-1")
    await tick(3, 4)
    await restart_broker(lose_what_came_since)
    await tick(5)

    await lab.start("coordinator-1")
    for name in ("ticks", "blinks"):  # The broker has lost decisions that each has made.
        await lab.status(name, when=lambda status: status["stall"])
        await lab.client.checkpoints(name).rebase(reason="")
    assert await listed(Ticks, 5) == [1, 2, 3, 4, 5]
    await listed(Blinks, 4)
    assert sorted(await listed(Blinks, 5)) == [1, 2, 3, 4, 5]


async def test_they_are_kept_through_a_restart_until_the_broker_must_have_synced(depot):
    broker, log = depot.broker, depot.broker.names.log("late")

    async def grow_old_and_restart(*, loses):
        await depot.supervisor.stop(["depot"])
        table = (
            "sagalab_depot.kept_events" if depot.settings.database_url else "sagalab_kept_events"
        )
        async with open_store(depot.participant, depot.settings) as store:
            await store.transaction(lambda t: t.tx.execute(f"UPDATE {table} SET time_us = 0"))
        if loses:
            await broker.js.delete_stream(log.stream)
            await broker.ensure(log)
        await depot.start()
        return table

    await subscribe(broker, "late")
    for number in range(3):
        await depot.ask("count", f"c-{number}")
    await until(lambda: len(depot.query("published")["sent"]) == 3)
    # The log is full, so a newer event is ready to leave at the moment of the restart.
    config = (await broker.js.stream_info(log.stream)).config
    await broker.js.update_stream(config.evolve(max_msgs=3))
    await depot.ask("count", "c-3")
    await grow_old_and_restart(loses=True)
    assert await numbers(broker, "late", 4) == [1, 2, 3, 4]

    await until(lambda: len(depot.query("published")["sent"]) == 7)
    table = await grow_old_and_restart(loses=False)

    def is_empty():
        with open_reader(depot.participant, depot.settings) as reader:
            return not reader.tx.execute(f"SELECT * FROM {table}").fetchall()

    await until(is_empty)
    assert (await broker.js.stream_info(log.stream)).state.last_seq == 4
