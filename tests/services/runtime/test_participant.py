"""One participant process, on SQLite and on PostgreSQL."""

import asyncio
from functools import partial

from harness import sagalab, until

from sagalab.lab.scenarios.launch import environment_for
from sagalab.shared.wire.envelope import MESSAGE_BYTES_MAX

NEVER_RECEIVED = ("depot.failed", {"reason": "never received"})


async def test_an_operation_has_one_outcome_however_it_is_asked_for(depot):
    first = await depot.ask("store", "s", how="well", size=1)
    assert first[0] == "depot.succeeded"
    assert await depot.ask("store", "s", size=1, how="well") == first
    assert await depot.ask("inquire", "s") == first
    assert (await depot.ask("store", "s", how="well", size=2))[0] == "operation.rejected"
    assert await depot.ask("inquire", "s") == first
    assert depot.effects("s") == ["store"]

    assert await depot.ask("inquire", "fenced") == NEVER_RECEIVED
    assert await depot.ask("store", "fenced") == NEVER_RECEIVED
    assert depot.effects("fenced") == []

    refusal = ("depot.failed", {"reason": "no room"})
    assert await depot.ask("store", "refused", how="refuse") == refusal
    assert await depot.ask("inquire", "refused") == refusal
    assert depot.effects("refused") == [], "what the handler wrote before it refused is taken back"

    kind, data = await depot.ask("store", "unfit", size="large")
    assert kind == "depot.failed" and "size" in data["reason"]

    spans = depot.query("spans", id="fenced")
    assert [span["attributes"]["saga.admission"] for span in spans] == ["fence", "repeat outcome"]
    assert depot.query("activity")["last_reply"]


async def test_a_compensation_before_during_and_after_its_action(depot):
    confirmed, nothing = ("unstore.confirmed", {}), ("unstore.confirmed", {"nothing_to_undo": True})
    assert await depot.ask("unstore", "before") == nothing
    assert await depot.ask("store", "before") == NEVER_RECEIVED
    assert depot.effects("before") == []

    await depot.ask("store", "failed", how="refuse")
    assert await depot.ask("unstore", "failed") == nothing
    assert depot.effects("failed") == []

    outcome = await depot.ask("store", "after")
    (depot.dir / "jammed").touch()
    assert await depot.ask("unstore", "after") == ("unstore.failed", {"reason": "jammed"})
    assert depot.effects("after") == ["store"]
    (depot.dir / "jammed").rename(depot.dir / "broken")
    assert await depot.ask("unstore", "after") == ("unstore.failed", {"reason": "OSError: broken"})
    assert depot.effects("after") == ["store"]
    assert await depot.ask("store", "after") == outcome
    (depot.dir / "broken").rename(depot.dir / "hides-async")
    assert "must be plain" in (await depot.ask("unstore", "after"))[1]["reason"]
    (depot.dir / "hides-async").unlink()
    assert [await depot.ask("unstore", "after") for _ in range(2)] == [confirmed, confirmed]
    undone = {"succeeded": True, "undone": True, "reason": "store succeeded, and has been undone"}
    assert await depot.ask("store", "after") == ("depot.pending", undone)
    assert await depot.ask("inquire", "after") == ("depot.pending", undone)
    assert depot.effects("after") == ["store", "unstore"]

    for saga, size, ending, effects in [
        ("during", 1, "shipping.succeeded", ["recall", "ship"]),
        ("during-failure", 0, "shipping.failed", []),
    ]:
        action = await depot.send("ship", saga, how="wait", size=size)
        assert await depot.ask("ship", saga, how="wait", size=size) == ("shipping.pending", {})
        assert await depot.ask("inquire", saga, "ship") == ("shipping.pending", {})
        undo = await depot.send("recall", saga)
        await until(lambda saga=saga: depot.state(saga, "ship") == ("under way", "waiting"))
        (depot.dir / f"go-{saga}").touch()
        assert (await depot.reply_to(action)).type == ending
        assert (await depot.reply_to(undo)).type == "recall.confirmed"
        assert depot.effects(saga) == effects


async def test_a_handler_that_raises_leaves_nothing_and_holds_up_no_other(depot):
    failing = {how: await depot.send("store", saga, how=how) for saga, how in FAILING.items()}
    assert (await depot.ask("store", "bystander"))[0] == "depot.succeeded"
    for saga in FAILING:
        errors = [span["attributes"].get("error.type") for span in depot.query("spans", id=saga)]
        assert errors and all(errors)
        assert (depot.effects(saga), depot.state(saga, "store")) == ([], ())

    assert set(FAILING) <= {noted["saga"] for noted in depot.query("activity")["complaints"]}

    (depot.dir / "mended").touch()
    assert (await depot.reply_to(failing["raise"])).type == "depot.succeeded"
    assert depot.effects("raises") == ["store"]
    assert await depot.ask("inquire", "commits") == NEVER_RECEIVED
    assert depot.effects("commits") == []
    assert depot.supervisor.children["depot"].restarts == 0


FAILING = {"raises": "raise", "commits": "commit", "breaks-a-key": "bad sql"}


async def test_malformed_messages_run_nothing_and_are_reported(depot):
    def store(**changes):
        return depot.caller.command(depot.operations["store"], "m", {}).model_copy(update=changes)

    unreadable = [
        b"\xff\x00",
        b"[]",
        b'{"type": "store"}',
        store(replyto="elsewhere.inbox").encode(),
        store(data={"how": "x" * MESSAGE_BYTES_MAX}).model_dump_json().encode(),
    ]
    for body in unreadable:
        await depot.broker.js.publish(depot.broker.names.commands("depot").subject, body)
    await depot.ask("ship", "taken")
    senseless = [
        store(type="steal"),
        store(operationid=None),
        store(type="unstore"),
        store(undoes="conform/m/store"),
        store(type="inquire", data={}),
        store(type="inquire", data={"command": "\0"}),
        store(type="inquire", data={"command": "unstore"}, undoes="conform/m/store"),
        store(operationid="conform/taken/ship"),
    ]
    for message in senseless:
        await depot.caller.send("depot", message)
        assert (await depot.reply_to(message)).type == "operation.rejected", message

    await depot.drained()
    assert len(depot.query("activity")["complaints"]) == len(unreadable) + len(senseless)
    assert (depot.effects("m"), depot.state("m", "store")) == ([], ())
    assert (await depot.ask("store", "m"))[0] == "depot.succeeded"


async def test_an_unknown_call_is_looked_up_or_told_by_webhook(depot):
    assert await depot.ask("ship", "lost", how="lose the answer") == (
        "shipping.succeeded",
        {"number": 8},
    )
    (first, key), second = depot.calls("lost")
    assert (first, second) == ("ship", ("lookup", key))

    asked = await depot.send("ship", "hooked", how="webhook")
    await until(lambda: len(depot.calls("hooked")) >= 3)
    assert [what for what, _ in depot.calls("hooked")[:3]] == ["ship", "lookup", "ship"]
    (key,) = {key for _, key in depot.calls("hooked")}
    assert await depot.ask("inquire", "hooked", "ship") == ("shipping.pending", {})

    assert [await depot.webhook(key, 5), await depot.webhook(key, 6)] == ["recorded", "recorded"]
    assert (await depot.reply_to(asked)).data == {"number": 5}
    assert "already recorded as succeeded" in await depot.webhook(key, "no")
    for unknown in (f"{key}x", f"x{key}", f"{key}\0"):
        assert "no call was made" in await depot.webhook(unknown, 5)
    assert await depot.ask("inquire", "hooked", "ship") == ("shipping.succeeded", {"number": 5})
    assert depot.effects("hooked") == ["ship"]
    assert "webhook ship" in [span["name"] for span in depot.query("spans", id="hooked")]

    async def is_idle():
        return not (await depot.status())["under_way"]

    await until(is_idle)


async def test_each_crash_point_ends_in_one_effect(depot):
    process = depot.supervisor.children["depot"]
    crashes = [
        ("store", "before-commit", "store"),
        ("store", "after-commit", "store"),
        ("store", "after-publish", "depot.succeeded"),
        ("unstore", "before-commit", "unstore"),
        ("unstore", "after-commit", "unstore"),
        ("ship", "after-commit", "ship"),
        ("ship", "after-gateway", "ship"),
        ("ship", "before-commit", "shipping.succeeded"),
        ("recall", "after-gateway", "recall"),
    ]
    for number, (command, point, on) in enumerate(crashes, 1):
        saga, operation = f"c-{number}", depot.operations[command]
        if command == operation.undo:
            await depot.ask(operation.name, saga)
        await depot.fault(do="crash", process="depot", point=point, on=on, saga=saga)
        asked = await depot.send(command, saga)
        await until(lambda number=number: process.restarts == number)

        while (reply := await depot.reply_to(asked)).type == operation.pending.message_type:
            pass  # The broker has delivered the command again.
        wanted = operation.undone if command == operation.undo else operation.succeeded
        assert reply.type == wanted.message_type, (command, point)

    await depot.drained()
    for number, (command, point, _) in enumerate(crashes, 1):
        effects = sorted({command, depot.operations[command].name})
        assert depot.effects(f"c-{number}") == effects, (command, point)


async def test_after_an_outage_the_stale_commands_are_fenced_not_run(depot):
    await depot.supervisor.stop(["depot"])
    sagas = [f"stale-{number}" for number in range(1200)]
    commands = await asyncio.gather(*(depot.send("store", saga) for saga in sagas[:600]))
    commands += await asyncio.gather(*(depot.send("store", saga) for saga in sagas[600:]))
    for saga in sagas:
        await depot.send("inquire", saga)
    unasked = await depot.send("store", "unasked")
    await depot.start()

    assert {(await depot.reply_to(command)).type for command in commands} == {"depot.failed"}
    assert (await depot.reply_to(unasked)).type == "depot.succeeded"
    assert [effect.operation_id for effect in depot.query("books")["effects"]] == [
        "conform/unasked/store"
    ]


async def test_it_conforms_on_a_broker_that_has_no_coordinator(depot):
    environment = environment_for(depot.settings)
    conform = partial(sagalab, "conform", "depot", "--json", cwd=depot.dir, env=environment)

    assert (await conform()).error == "ship has no `example`: give it one, or give --data"
    checked = await conform("--operation", "ship", "--data", "{}")
    assert (checked.code, checked.json["left"], checked.json["effects_counted"]) == (0, [], True)


async def test_conform_sends_a_command_once_although_its_acknowledgement_is_lost(
    depot, monkeypatch
):
    publish, acks = depot.broker.js.publish, []

    async def lose_the_first(*arguments, **options):
        acks.append(await publish(*arguments, **options))
        if len(acks) == 1:
            raise TimeoutError

    monkeypatch.setattr(depot.broker.js, "publish", lose_the_first)
    assert (await depot.ask("store", "unacknowledged"))[0] == "depot.succeeded"
    assert {ack.seq for ack in acks} == {1}
