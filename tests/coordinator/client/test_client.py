"""A client in a forked worker, amid others' receipts, and on a connection that is gone."""

import asyncio
import json
import pickle
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from harness import PATIENCE_S, until
from stores import write_store

from sagalab.coordinator import Client, Retry, Verdict
from sagalab.coordinator.processing.notifications import notifications_of
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.coordinator.storage import queries
from sagalab.lab.messages import starting_event
from sagalab.lab.scenarios.launch import environment_for
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.jetstream.rpc import answering
from sagalab.shared.wire.envelope import CLIENT

ORDER = PurchaseRequested()
PAYLOAD_MAX = 64 * 1024

PRELOADING_SERVER = """
import asyncio, ctypes, json, os, random
from sagalab.coordinator import Client
from sagalab.coordinator.sagas import Purchase
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.wire.envelope import new_message_id
from sagalab.shared.ids import random_hex

async def work(name):
    random.seed(1)
    async with Client.connect() as client:
        drawn = [new_message_id(), random_hex(32), random_hex(16), client.broker.client.new_inbox()]
        ids = [f"{name}-{n}" for n in range(20)]
        starts = (client.start(Purchase, PurchaseRequested(), id=i, timeout_s=None) for i in ids)
        receipts = [receipt.id for receipt in await asyncio.gather(*starts) if receipt.accepted]
    os.write(1, json.dumps({"drawn": drawn, "own": receipts == ids}).encode() + b"\\n")

new_message_id(), random_hex(16)
# A server that is written in C forks without running Python's fork hooks.
for name, fork in zip("abc", (os.fork, os.fork, ctypes.PyDLL(None).fork)):
    if not fork():
        asyncio.run(work(name))
        os._exit(0)
for _ in "abc":
    os.wait()
"""


async def test_workers_forked_after_import_share_no_id(lab):
    lab = await lab()
    ran = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-P", "-c", PRELOADING_SERVER],
        env=environment_for(lab.running.settings),
        capture_output=True,
        timeout=PATIENCE_S,
    )
    workers = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [worker["own"] for worker in workers] == [True] * 3, ran.stderr
    assert len({one for worker in workers for one in worker["drawn"]}) == 12
    assert (await lab.settle())["ledgers"]["charges"] == 60


@asynccontextmanager
async def client_without_coordinator(nats):
    async with Client.connect(await nats()) as client:
        await client.broker.ensure(client.broker.names.log("purchase"))
        yield client


async def logged(client, count):
    """The message id of each of the log's first records, by saga."""
    js, stream = client.broker.js, client.broker.names.log("purchase").stream

    async def has_all():
        return (await js.stream_info(stream)).state.messages >= count

    await until(has_all)
    messages = [json.loads((await js.get_msg(stream, n + 1)).data) for n in range(count)]
    return {message["subject"]: message["id"] for message in messages}


async def test_news_of_another_saga_is_not_taken_for_a_receipt(nats):
    async with client_without_coordinator(nats) as client:
        start = asyncio.create_task(client.start(Purchase, ORDER, id="mine", timeout_s=None))
        message_id = (await logged(client, 1))["mine"]
        news = [
            ["theirs", message_id, "applied", "pending", False, ""],
            ["mine", message_id, "rejected", "pending", False, "no"],
        ]
        subject = client.broker.names.news("purchase")
        await client.broker.client.publish(subject, json.dumps(news).encode())
        assert await start == ("mine", "rejected", "pending", "no")


async def test_a_verdict_counts_only_for_its_own_saga_and_questions_stay_small(nats, tmp_path):
    status = queries.run(write_store(tmp_path, Purchase, []), queries.progress())
    status |= {"last": 10**6, "lag": 10**6, "driving": True, "nodes": []}
    handled, sizes = {}, []

    async def coordinator(question, arguments):
        sizes.append(len(json.dumps(arguments, separators=(",", ":"))))
        if question == "status":
            return status
        verdicts = {saga_id: handled.get(saga_id, {}) for saga_id in arguments["sagas"]}
        return {"checkpoint": 0, "verdicts": verdicts, "sagas": {}, "parked": {}, "stalled": {}}

    async with client_without_coordinator(nats) as client:
        a, b = (
            asyncio.create_task(client.start(Purchase, ORDER, id=one, timeout_s=None))
            for one in "ab"
        )
        ids = await logged(client, 2)
        handled["b"] = {ids["a"]: ["applied", ""], ids["b"]: ["applied", ""]}
        async with answering(client.broker, client.broker.names.ask_saga("purchase"), coordinator):
            assert (await b).accepted
            handled["a"] = {ids["a"]: ["rejected", "its own"]}
            assert (await a).note == "its own"

            waits = [asyncio.create_task(client.wait(Purchase, f"{n:0128}")) for n in range(900)]
            await until(lambda: sum(sizes) > 900 * 128)
            for wait in waits:
                wait.cancel()
    assert max(sizes) < PAYLOAD_MAX - 1000


def test_news_fits_a_small_server_and_keeps_six_fields():
    def entry(number):
        message = SimpleNamespace(id=f"m-{number}", source=CLIENT, operationid=None)
        decision = SimpleNamespace(instance=None, verdict=Verdict.REJECTED, note="\x01" * 600)
        item = SimpleNamespace(message=message, saga=f"{number:0128}")
        return SimpleNamespace(item=item, decision=decision, before=None)

    bodies = notifications_of([entry(number) for number in range(512)])
    assert max(map(len, bodies)) < PAYLOAD_MAX
    items = [item for body in bodies for item in json.loads(body)]
    assert [(len(item), item[1]) for item in items] == [(6, f"m-{n}") for n in range(512)]
    assert notifications_of([]) == []


async def test_a_message_too_large_for_the_stream_is_refused_for_that_reason(nats):
    async with client_without_coordinator(nats) as client:
        js, log = client.broker.js, client.broker.names.log("purchase")
        await js.update_stream((await js.stream_info(log.stream)).config.evolve(max_msg_size=1000))
        with pytest.raises(SagalabError, match="p-1 is refused: message size exceeds"):
            await client.cancel(Purchase, "p-1", reason="x" * 2000)


async def show_checkpoints(client):
    return await client.checkpoints(Purchase).show()


def calls_of(client):
    transfer, _ = starting_event(Transfer, {}, "t-1")
    return [
        lambda: client.wait(Purchase, "p-1"),
        lambda: client.run(Purchase, ORDER),
        lambda: client.start(Purchase, ORDER, timeout_s=None),
        lambda: client.start(Transfer, transfer, timeout_s=None),
        lambda: client.send(Purchase, "p-1", Retry(), timeout_s=None),
        lambda: client.preview(Purchase, [("p-1", Retry())]),
        lambda: show_checkpoints(client),
    ]


@pytest.mark.parametrize("ending", ["the connection closes", "the block is left"])
async def test_no_call_hangs_once_the_connection_is_closed(nats, ending):
    async with client_without_coordinator(nats) as client:
        # Someone listens and never answers, so that a question waits too.
        await client.broker.client.subscribe(client.broker.names.ask_saga("purchase"))
        calls = calls_of(client)
        waiting = [asyncio.create_task(call()) for call in calls[:3] + calls[4:]]
        await logged(client, 3)
        if ending == "the connection closes":
            await client.broker.client.close()
            await asyncio.wait(waiting, timeout=PATIENCE_S)
    for call in (*waiting, *(call() for call in calls)):
        with pytest.raises(SagalabError, match=r"closed|no process answers"):
            await asyncio.wait_for(call, PATIENCE_S)
    for call in waiting[1:3]:
        assert f"id={call.exception().id!r}" in str(call.exception())


async def test_an_unknown_start_carries_the_id_that_makes_it_safe_to_repeat(lab):
    lab = await lab()
    await lab.fault("pause", process="broker")
    await until(lambda: lab.children["broker"].paused)
    with pytest.raises(SagalabError, match="outcome is unknown") as raised:
        await lab.client.start(Purchase, ORDER, timeout_s=0.1)
    saga_id = pickle.loads(pickle.dumps(raised.value)).id
    await lab.heal()
    assert await lab.client.run(Purchase, ORDER, id=saga_id) == "completed"
    assert (await lab.settle())["ledgers"]["charges"] == 1
