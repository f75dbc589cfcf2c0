"""Two processes of one participant on one PostgreSQL."""

import asyncio
import signal
import sys
from collections import Counter

import pytest
from harness import until
from pydantic import SecretStr

from sagalab.services import Participant
from sagalab.services.storage import open_store
from sagalab.shared import SagalabError, Settings
from sagalab.shared.jetstream.registry import Subscription, register
from sagalab.shared.wire.envelope import Envelope


@pytest.fixture
async def pair(open_depot, postgres):
    """Small batches, so that the two share even a short burst."""
    depot = await open_depot(postgres.new_database(), batch_size=4)
    await asyncio.gather(depot.start("one"), depot.start("two"))
    return depot


def maker(reply):
    """The depot starts each message id with the name of its process."""
    return reply.id.partition("-")[0]


async def test_of_a_command_and_its_inquiry_the_effect_or_the_fence_wins(pair):
    rounds, winners, contested = iter(range(1000)), {}, 0

    async def race():
        nonlocal contested
        for number in rounds:
            if number % 7 == 0:
                # Both queues deal their messages in turn. In step, one process would get each pair.
                await pair.reply_to(await pair.send("inquire", f"alone-{number}"))
            kinds = ["store", "inquire"][:: 1 if number % 2 else -1]
            asked = await asyncio.gather(*(pair.send(kind, f"r-{number}") for kind in kinds))
            first, second = [await pair.reply_to(message) for message in asked]
            assert (first.type, first.data) == (second.type, second.data)
            winners[f"conform/r-{number}/store"] = first.type
            contested += maker(first) != maker(second)

    await asyncio.gather(*(race() for _ in range(4)))

    effects = [effect.operation_id for effect in pair.query("books")["effects"]]
    assert sorted(effects) == sorted(id for id, kind in winners.items() if "succeeded" in kind)
    print(Counter(winners.values()), f"{contested} answered by different processes")
    assert set(winners.values()) == {"depot.succeeded", "depot.failed"} and contested


async def test_restarting_postgres_under_load_loses_nothing_and_keeps_events_in_order(
    pair, postgres
):
    broker, log = pair.broker, pair.broker.names.log("watcher")
    await broker.ensure(log)
    await register(broker, lambda r: r.sagas.update(watcher=Subscription(events=["Counted"])))
    kinds = ["store", "ship", "count"]
    sagas, replies = iter(range(900)), []

    async def load():
        for number in sagas:
            asked = await pair.send(kinds[number % 3], f"l-{number}")
            while (reply := await pair.reply_to(asked)).type.endswith("pending"):
                pass
            replies.append(reply)

    loading = asyncio.gather(*(load() for _ in range(24)))
    for mark in (200, 500):
        while len(replies) < mark and not loading.done():
            await asyncio.sleep(0.001)
        postgres.crash()
        await asyncio.to_thread(postgres.start)
    await loading

    assert all(reply.type.endswith("succeeded") for reply in replies)
    assert len({maker(reply) for reply in replies if reply.type == "counting.succeeded"}) == 2
    effects = pair.query("books")["effects"]
    assert Counter(effect.kind for effect in effects) == {"store": 300, "ship": 300}
    assert len({effect.operation_id for effect in effects}) == 600
    await until(lambda: "cannot write to PostgreSQL" in pair.log("one"))
    assert [child.restarts for child in pair.supervisor.children.values()] == [0, 0]

    async def all_published():
        return (await broker.js.stream_info(log.stream)).state.messages >= 300

    await until(all_published)
    stored = [await broker.js.get_msg(log.stream, place) for place in range(1, 301)]
    numbers = [Envelope.model_validate_json(event.data).data["number"] for event in stored]
    assert numbers == list(range(1, 301))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_only_a_lost_process_has_its_calls_and_messages_adopted(open_depot, postgres, fate):
    # Only the frozen one's session is meant to time out, however busy the machine is.
    lease = "3s" if fate == signal.SIGSTOP else "2m"
    depot = await open_depot(postgres.new_database(), lease=lease)
    await depot.start("one")
    await depot.fault(do="hold", on="depot.succeeded", times=1)
    calling, unsent = await depot.send("ship", "s", how="wait"), await depot.send("store", "s")
    await until(lambda: depot.calls("s") and depot.effects("s"))
    await depot.drained()

    depot.settings.lease = 120.0
    await depot.start("two")
    if fate == signal.SIGKILL:
        # Once the second has answered anything, it has looked for work to adopt.
        makers = set()
        while len(makers) < 2:
            makers.add(maker(await depot.reply_to(await depot.send("inquire", "other"))))
        assert [what for what, _ in depot.calls("s")] == ["ship"]

    depot.supervisor.children["one"].down_until = float("inf")
    depot.supervisor.children["one"].signal(fate)
    await until(lambda: len(depot.calls("s")) > 1)
    (depot.dir / "go-s").touch()
    assert (await depot.reply_to(calling)).type == "shipping.succeeded"
    assert (await depot.reply_to(unsent)).type == "depot.succeeded"
    assert depot.effects("s") == ["ship", "store"]
    assert len({key for _, key in depot.calls("s")}) == 1


async def test_a_webhook_at_one_process_ends_the_call_of_another(open_depot, postgres):
    depot = await open_depot(postgres.new_database())
    await depot.start("one")
    asked = await depot.send("ship", "s", how="webhook")
    (_, key), *_ = await until(lambda: depot.calls("s"))
    await depot.start("two")

    assert await depot.webhook(key, 5, "two") == "recorded"
    assert (await depot.reply_to(asked)).data == {"number": 5}
    await depot.supervisor.stop(["two"])

    async def is_idle():
        return not (await depot.status())["under_way"]

    await until(is_idle)


async def test_a_handler_that_deadlocks_gets_through_later(open_depot, postgres):
    import psycopg

    url = postgres.new_database()
    depot = await open_depot(url)
    await depot.start()
    async with await psycopg.AsyncConnection.connect(url) as rival:
        await rival.execute("SET deadlock_timeout = '10min'")  # So the handler is the victim.
        await rival.execute("UPDATE counters SET number = 1 WHERE name = 'b'")
        asked = await depot.send("store", "s", how="a, then b")
        await until(lambda: (depot.dir / "has-a").exists())
        await rival.execute("UPDATE counters SET number = 1 WHERE name = 'a'")

    assert (await depot.reply_to(asked)).type == "depot.succeeded"
    assert depot.effects("s") == ["store"]
    assert "handlers deadlocked" in depot.log()


async def refusal(participant, url, **settings):
    settings = Settings(database_url=url and SecretStr(url), **settings)
    with pytest.raises(SagalabError) as refused:
        async with open_store(participant, settings):
            pass
    assert "\n" not in str(refused.value)
    return str(refused.value)


async def test_what_is_wrong_with_the_database_is_said_in_one_line(postgres, monkeypatch):
    def shop(*migrations):
        return Participant("shop", postgres=migrations)

    url, table = postgres.new_database(), "CREATE TABLE goods (name text)"
    assert "set database_url" in await refusal(shop(table), None)
    assert "hunter2" not in await refusal(shop(), "user:hunter2 at home")
    assert "does not exist" in await refusal(shop(), postgres.url("missing"))
    assert "create_schema is off" in await refusal(shop(), url, create_schema=False)
    assert "syntax error" in await refusal(shop(table, "CREATE TABEL x"), url)
    assert "shorten" in await refusal(Participant("s" * 40, postgres=[]), url, namespace="n" * 40)

    async with open_store(shop(table), Settings(database_url=SecretStr(url))):
        pass
    assert "upgrade it" in await refusal(shop(), url)

    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "its `postgres` extra" in await refusal(shop(table), url)
