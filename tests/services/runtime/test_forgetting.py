"""What a participant drops, and what it still knows, after `sagalab.forget`."""

from harness import until

from sagalab.services.storage import open_reader
from sagalab.shared.ids import random_hex


async def forget(depot, *actions):
    await depot.caller.send("depot", depot.caller.forget("retention", actions))
    await depot.drained()


async def send_as(depot, saga, label, **data):
    message = depot.caller.command(depot.operations["store"], saga, data)
    message.operationid = f"conform/{saga}/{label}"
    await depot.caller.send("depot", message)
    return message


async def test_it_drops_the_spans_of_those_actions_and_of_no_other(depot):
    for label in ("store", "store@r2", "store@r20", "store-more"):
        await depot.reply_to(await send_as(depot, "s", label))
    await depot.ask("unstore", "s")
    failing = await send_as(depot, "s", "store@r3", how="raise")
    await until(lambda: any("error.type" in s["attributes"] for s in depot.query("spans", id="s")))
    (depot.dir / "mended").touch()
    await depot.reply_to(failing)

    await forget(depot, "conform/s/store", "conform/s/store@r2", "conform/s/store@r3")
    left = {span["attributes"]["saga.step"] for span in depot.query("spans", id="s")}
    assert left == {"store@r20", "store-more"}


async def test_no_late_message_runs_an_effect_again_or_denies_one(depot):
    for saga in ("stands", "undone"):
        await depot.ask("store", saga)
    await depot.ask("unstore", "undone")
    await depot.ask("inquire", "fenced")
    await forget(depot, *(f"conform/{saga}/store" for saga in ("stands", "undone", "fenced")))

    for kind in ("store", "inquire"):
        answers = [await depot.ask(kind, saga) for saga in ("stands", "undone", "fenced")]
        assert [(kind, data.get("succeeded"), data.get("undone")) for kind, data in answers] == [
            ("depot.pending", True, None),
            ("depot.pending", True, True),
            ("depot.failed", None, None),
        ]
    assert (await depot.ask("unstore", "stands"))[0] == "unstore.failed"
    assert await depot.ask("unstore", "undone") == ("unstore.confirmed", {})
    effects = [depot.effects(saga) for saga in ("stands", "undone", "fenced")]
    assert effects == [["store"], ["store", "unstore"], []]


async def test_a_call_that_is_under_way_keeps_its_data_until_it_ends(depot):
    action = await depot.send("ship", "s", how="wait")
    await until(lambda: depot.state("s", "ship"))
    await forget(depot, "conform/s/ship")
    (depot.dir / "go-s").touch()
    assert (await depot.reply_to(action)).type == "shipping.succeeded"
    assert (await depot.ask("inquire", "s", "ship"))[1]["succeeded"] is True


async def test_an_action_that_comes_after_it_is_forgotten_runs_once_and_leaves_no_data(depot):
    await forget(depot, "conform/s/store", "conform/s/ship", f"conform/s/{random_hex(9000)}")
    assert depot.query("books")["operations"] == {}
    assert (await depot.ask("store", "s"))[0] == "depot.succeeded"
    assert (await depot.ask("ship", "s"))[0] == "shipping.succeeded"

    with open_reader(depot.participant, depot.settings) as reader:
        kept = [(one.name, one.command, one.outcome) for one in reader.operations("conform/s/")]
    assert sorted(kept) == [("ship", None, None), ("store", None, None)]
    assert depot.query("spans", id="s") == []
    assert (await depot.ask("store", "s"))[1]["succeeded"] is True
    assert depot.effects("s").count("store") == 1
