import asyncio
from contextlib import AsyncExitStack, suppress
from unittest.mock import AsyncMock

import pytest
from harness import until
from nats.js.errors import APIError, NotFoundError

from sagalab.lab.processes.brokers import broker_names
from sagalab.shared.jetstream.broker import OUTAGE, connect
from sagalab.shared.jetstream.erasing import erase_before
from sagalab.shared.jetstream.kv import KvValue

NOT_DELETED = 10057


async def read_value(broker, bucket):
    assert await KvValue(broker, bucket).read() == (0, None)


async def list_subjects(broker, bucket):
    assert not (await broker.js.stream_info(f"KV_{bucket}", ">")).state.subjects


async def delete_message(broker, bucket):
    with pytest.raises(APIError) as refusal:
        await broker.js.delete_msg(f"KV_{bucket}", 1)
    if refusal.value.err_code != NOT_DELETED:
        raise refusal.value


@pytest.mark.broker
@pytest.mark.parametrize("use", [read_value, list_subjects, delete_message])
async def test_the_broker_survives_the_use_of_a_stream_that_another_process_is_creating(nats, use):
    settings = await nats()

    async def use_once_it_exists(broker, bucket):
        while True:
            with suppress(NotFoundError):
                return await use(broker, bucket)

    async with AsyncExitStack() as stack:
        creator, *users = [await stack.enter_async_context(connect(settings)) for _ in range(5)]
        for bucket in map(str, range(100)):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(creator.js.add_stream(name=f"KV_{bucket}"))
                for user in users:
                    tasks.create_task(use_once_it_exists(user, bucket))
        assert (await creator.js.account_info()).streams == 100


@pytest.mark.broker("2.9")
async def test_a_cluster_that_is_killed_after_a_trim_has_all_that_the_trim_kept(lab):
    lab = await lab(processes={"brokers": 3})
    js, names = lab.broker.js, lab.broker.names
    streams = [names.log("purchase").stream, names.journal("purchase").stream]
    streams.append(f"OBJ_{names.snapshots('purchase')}")
    for _ in range(2):  # The second snapshot replaces the first.
        await lab.purchase(2)
        await lab.settle()
        await lab.client.checkpoints("purchase").trim(reason="test")
    await lab.stop("coordinator-1")
    for _ in range(2):  # A server replays only what it knows the cluster to have committed.
        await js.publish(names.log("purchase").subject, b"later")

    async def extents():
        states = [(await js.stream_info(stream)).state for stream in streams]
        return [(state.first_seq, state.messages) for state in states]

    before = await extents()
    assert all(first > 1 and messages for first, messages in before)
    for name in broker_names(3):
        lab.kill(name)

    async def once_recovered():
        with suppress(*OUTAGE):
            infos = [await js.stream_info(stream) for stream in streams]
            return all(info.cluster.leader for info in infos) and await extents()

    await until(lambda: all(lab.children[name].restarts for name in broker_names(3)))
    assert await until(once_recovered) == before


@pytest.mark.broker
async def test_an_erasure_that_was_cut_short_can_be_repeated(nats):
    async with connect(await nats()) as broker:
        await broker.js.add_stream(name="S")
        for _ in range(5):
            await broker.js.publish("S", b"text")
        for _ in range(2):
            await broker.js.discard_msg("S", 3, erase=True)
        await erase_before(broker, "S", 5, AsyncMock())
        state = (await broker.js.stream_info("S")).state
        assert (state.first_seq, state.messages) == (5, 1)
