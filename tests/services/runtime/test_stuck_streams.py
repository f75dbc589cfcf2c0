"""A stream that is missing or full holds up only its own messages."""

import pytest
from harness import until
from nats.js import api
from subscribers import numbers, subscribe

from sagalab.shared.wire.envelope import Envelope


async def test_a_reply_with_no_stream_is_set_aside_shown_and_delivered_later(depot):
    stray = depot.caller.command(depot.operations["store"], "a", {})
    stray.replyto = "sagalab.nowhere"
    await depot.caller.send("depot", stray)
    await until(lambda: depot.effects("a"))
    assert (await depot.ask("inquire", "a"))[0] == "depot.succeeded"

    (complaint,) = await until(lambda: depot.query("activity")["complaints"])
    assert complaint["saga"] == "a" and "sagalab.nowhere" in complaint["reason"]
    status = await depot.status()
    assert (status["set_aside"], status["unsent"], status["problem"]) == (1, 0, None)
    assert depot.log().count("sagalab.nowhere") == 1

    await depot.supervisor.stop(["depot"])
    await depot.start()
    js = depot.broker.js
    await js.add_stream(api.StreamConfig(name="late", subjects=["sagalab.nowhere"]))

    async def has_arrived():
        return (await js.stream_info("late")).state.messages

    await until(has_arrived)
    assert Envelope.model_validate_json((await js.get_msg("late", 1)).data).causationid == stray.id


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_full_log_holds_up_no_events_for_another(store, open_depot, request):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    depot = await open_depot(url)
    broker = depot.broker
    await subscribe(broker, "full", "roomy")
    config = (await broker.js.stream_info(broker.names.log("full").stream)).config
    await broker.js.update_stream(config.evolve(max_msgs=1))
    await depot.start()
    for number in range(3):
        await depot.ask("count", f"c-{number}")
    assert await numbers(broker, "roomy", 3) == [1, 2, 3]

    async def names_the_log():
        return "refuses sagalab.log.full.0" in ((await depot.status())["problem"] or "")

    await until(names_the_log)

    # The waiting rows go to another process: the next one, or one that shares the database.
    await depot.supervisor.stop(["depot"])
    await depot.start()
    await until(names_the_log)
    if url:
        await depot.start("other")
    for number in range(3, 20):
        await depot.ask("count", f"c-{number}")
    assert await numbers(broker, "roomy", 20) == list(range(1, 21))

    await broker.js.update_stream(config)
    assert await numbers(broker, "full", 20) == list(range(1, 21))
    await until(lambda: len(depot.query("published")["sent"]) == 40)


async def test_a_queue_that_delivers_nothing_is_the_participants_problem(open_depot):
    depot = await open_depot()
    await depot.start()
    await depot.supervisor.stop(["depot"])
    depot.settings.create_schema = False
    await depot.start()
    for queue in (depot.broker.names.commands("depot"), depot.broker.names.inquiries("depot")):
        await depot.broker.js.delete_consumer(queue.stream, "workers")

    async def names_both():
        problem = (await depot.status())["problem"] or ""
        return "sagalab_commands_depot" in problem and "sagalab_inquiries_depot" in problem

    await until(names_both)
