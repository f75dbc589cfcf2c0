import asyncio
from contextlib import AsyncExitStack, suppress

import pytest
from nats.js.errors import APIError, NotFoundError

from sagalab.shared.jetstream.broker import connect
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
