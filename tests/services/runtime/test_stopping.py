"""A clean stop takes no new work, and lets calls finish within the grace."""

import asyncio
import signal

from harness import until

from sagalab.lab.processes import supervisor
from sagalab.lab.status.status import queue_depth


async def is_not_pulling(depot):
    queue = depot.broker.names.commands("depot")
    return not (await depot.broker.js.consumer_info(queue.stream, "workers")).num_waiting


async def test_a_call_under_way_finishes_and_is_not_made_again(open_depot, monkeypatch):
    monkeypatch.setattr(supervisor, "STOP_S_MAX", 0)  # Only the grace keeps it alive.
    depot = await open_depot(stop_grace="2m")
    await depot.start()
    asked = await depot.send("ship", "a", how="wait")
    # One that waits for a webhook must not hold up the stop.
    await depot.send("ship", "b", how="webhook")
    await until(lambda: depot.calls("a") and depot.calls("b"))

    stopping = asyncio.create_task(depot.supervisor.stop(["depot"]))
    await until(lambda: is_not_pulling(depot))
    late = await depot.send("store", "c")
    (depot.dir / "go-a").touch()
    await stopping
    assert depot.supervisor.children["depot"].process.returncode == 0
    assert depot.state("a", "ship") == ("succeeded", "none")
    assert (await depot.reply_to(asked)).type == "shipping.succeeded"
    assert depot.state("c", "store") == ()
    assert (await queue_depth(depot.broker, depot.broker.names.commands("depot")))[0] == 1

    await depot.start()
    assert (await depot.reply_to(late)).type == "depot.succeeded"
    assert [what for what, _ in depot.calls("a")] == ["ship"]


async def test_a_call_that_outlasts_the_grace_stays_unknown_and_is_tried_again(open_depot):
    depot = await open_depot(stop_grace="300ms")
    await depot.start()
    asked = await depot.send("ship", "a", how="wait")
    await until(lambda: depot.calls("a"))

    child = depot.supervisor.children["depot"]
    child.signal(signal.SIGTERM)
    await until(lambda: child.restarts)
    assert "stop_grace is over" in depot.log()
    (depot.dir / "go-a").touch()
    assert (await depot.reply_to(asked)).type == "shipping.succeeded"
    assert [what for what, _ in depot.calls("a")] == ["ship", "lookup", "ship"]
