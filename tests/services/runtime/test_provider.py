"""What a participant says about an effect at a provider when it cannot simply say "succeeded"."""

import shutil

import pytest
from harness import until

NOTHING = ("recall.confirmed", {"nothing_to_undo": True})


@pytest.fixture
async def depot(open_depot):
    depot = await open_depot()
    await depot.start()
    return depot


async def test_a_store_from_a_backup_looks_up_what_it_has_forgotten(depot, tmp_path):
    await depot.supervisor.stop(["depot"])
    shutil.copy(depot.dir / "depot.db", tmp_path / "backup")
    await depot.start()
    for saga in ("undone", "asked-for", "by-size", "by-command"):
        assert (await depot.ask("ship", saga))[0] == "shipping.succeeded"
    await depot.ask("store", "stored")
    await depot.drained()
    await depot.supervisor.stop(["depot"])
    shutil.copy(tmp_path / "backup", depot.dir / "depot.db")
    await depot.start()

    assert await depot.ask("unstore", "stored") == ("unstore.confirmed", NOTHING[1])
    assert await depot.ask("recall", "by-command") == NOTHING, "this lookup reads the command"

    (depot.dir / "by-key").touch()
    assert await depot.ask("recall", "undone") == ("recall.confirmed", {})
    assert depot.effects("undone") == ["recall", "ship"]

    shipped = ("shipping.succeeded", {"number": 7})
    assert await depot.ask("inquire", "asked-for", "ship") == shipped
    assert await depot.ask("ship", "asked-for") == shipped
    assert [what for what, _ in depot.calls("asked-for")] == ["ship", "lookup"]

    kind, data = await depot.ask("recall", "by-size")
    assert kind == "recall.failed" and "has lost its command" in data["reason"]
    assert depot.effects("by-size") == ["ship"]

    never_received = ("shipping.failed", {"reason": "never received"})
    assert await depot.ask("recall", "early") == NOTHING
    assert await depot.ask("inquire", "unsent", "ship") == never_received
    for saga in ("early", "unsent"):
        assert await depot.ask("ship", saga) == never_received
        assert (depot.effects(saga), depot.state(saga, "ship")[0]) == ([], "fenced")


async def test_pending_says_what_the_last_attempt_raised(depot):
    async def says(saga, data):
        async def matches():
            return await depot.ask("inquire", saga, "ship") == ("shipping.pending", data)

        await until(matches)

    (depot.dir / "by-key").touch()
    (depot.dir / "down").touch()
    await depot.send("ship", "s", how="webhook")
    await depot.send("inquire", "unsent", "ship")
    for saga in ("s", "unsent"):
        await until(lambda saga=saga: depot.calls(saga))
        await says(saga, {"error": "ConnectionError: 503 Service Unavailable"})
    (depot.dir / "by-key").unlink()
    (depot.dir / "down").unlink()
    await says("s", {})


async def test_a_success_that_is_being_undone_is_not_plain(depot):
    await depot.ask("ship", "undoing")
    (depot.dir / "hold-undoing").touch()
    await depot.send("recall", "undoing")
    await until(lambda: depot.state("undoing", "ship") == ("succeeded", "under way"))
    doubt = {"succeeded": True, "reason": "ship succeeded, but it is being undone"}
    assert await depot.ask("ship", "undoing") == ("shipping.pending", doubt)
    (depot.dir / "hold-undoing").unlink()


async def test_a_webhook_finds_a_step_whose_key_is_undo(depot):
    command = depot.caller.command(depot.operations["ship"], "s", {"how": "webhook"})
    command.operationid = "conform/s/undo"
    await depot.caller.send("depot", command)
    (_, key), *_ = await until(lambda: depot.calls("s"))
    assert await depot.webhook(key, 5) == "recorded"
    assert (await depot.reply_to(command)).data == {"number": 5}
