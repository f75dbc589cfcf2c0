"""What each server answers when a message meets one of a stream's limits."""

import pytest

from sagalab.shared.jetstream.broker import connect
from sagalab.shared.outbox import acks


@pytest.mark.broker
async def test_a_refusal_tells_which_limit_was_met(nats):
    limits = {
        "max_msg_size": acks.Limit.MESSAGE_SIZE,
        "max_msgs": acks.Limit.STREAM,
        "max_bytes": acks.Limit.STREAM,
    }
    async with connect(await nats()) as broker:
        for setting, limit in limits.items():
            await broker.js.add_stream(name=setting, discard="new", **{setting: 1})
            for _ in range(2):
                answer = await broker.client.request(setting, b"x" * 100, timeout=60)
            assert acks.read(setting, answer.data).limit is limit
