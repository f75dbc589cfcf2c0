import asyncio

import pytest

from sagalab.shared.broker import connect


async def test_a_cancellation_that_comes_together_with_the_answer_is_not_lost(nats):
    async with connect(await nats()) as broker:

        async def answer_and_cancel(question):
            (answered,) = broker.client._resp_map.values()
            answered.set_result(question)
            asking.cancel()

        await broker.client.subscribe("question", cb=answer_and_cancel)
        asking = asyncio.create_task(broker.client.request("question", timeout=60))
        with pytest.raises(asyncio.CancelledError):
            await asking
