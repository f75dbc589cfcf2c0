"""An inquiry about a compensation, on SQLite and on PostgreSQL."""

from harness import until


async def inquire(depot, undo, saga):
    message = depot.caller.undo_inquiry(depot.operations[undo], saga)
    await depot.caller.send("depot", message)
    return message


async def answer(depot, undo, saga):
    return (await depot.reply_to(await inquire(depot, undo, saga))).type


async def test_it_fences_a_compensation_that_has_not_run(depot):
    await depot.ask("store", "queued")
    assert await answer(depot, "unstore", "queued") == "unstore.fenced"
    assert await depot.ask("unstore", "queued") == ("unstore.fenced", {})
    kind, data = await depot.ask("inquire", "queued")
    assert (kind, data["succeeded"], "undone" in data) == ("depot.pending", True, False)
    assert depot.effects("queued") == ["store"]

    await depot.ask("store", "ran")
    await depot.ask("unstore", "ran")
    assert await answer(depot, "unstore", "ran") == "unstore.confirmed"

    assert await answer(depot, "unstore", "unseen") == "unstore.fenced"
    assert await depot.ask("store", "unseen") == ("depot.failed", {"reason": "never received"})

    action = await depot.send("ship", "waiting", how="wait")
    await depot.send("recall", "waiting")
    await until(lambda: depot.state("waiting", "ship") == ("under way", "waiting"))
    assert await answer(depot, "recall", "waiting") == "recall.fenced"
    (depot.dir / "go-waiting").touch()
    assert (await depot.reply_to(action)).type == "shipping.succeeded"
    assert await depot.ask("recall", "waiting") == ("recall.fenced", {})
    assert depot.effects("waiting") == ["ship"]


async def test_an_attempt_that_is_under_way_is_the_last(depot):
    for saga, ending in [("succeeds", "unstore.confirmed"), ("fails", "unstore.fenced")]:
        await depot.ask("store", saga)
        await depot.fault(do="slow", on="unstore", by="1h", saga=saga, times=1)
        undo = await depot.send("unstore", saga)
        await until(lambda saga=saga: depot.state(saga, "store")[1] == "under way")
        await inquire(depot, "unstore", saga)
        await depot.drained()
        if saga == "fails":
            (depot.dir / "jammed").touch()
        # The next process takes the attempt up at once, and must know of the inquiry.
        await depot.supervisor.stop(["depot"])
        await depot.start()
        assert (await depot.reply_to(undo)).type == ending

    (depot.dir / "jammed").unlink()
    assert await depot.ask("unstore", "fails") == ("unstore.fenced", {})
    assert (depot.effects("succeeds"), depot.effects("fails")) == (["store", "unstore"], ["store"])
