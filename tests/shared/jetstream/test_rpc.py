import asyncio

import pytest

from sagalab.shared.jetstream.broker import connect
from sagalab.shared.jetstream.rpc import answering


@pytest.mark.broker
@pytest.mark.parametrize("has_arrived", [False, True], ids=["in-transit", "not-begun"])
async def test_a_question_is_turned_away_when_its_answerer_stops(nats, has_arrived):
    """Without an answer, the caller of an operator's command would wait for ten minutes."""
    carried_out = []

    async def answerer(question, arguments):
        carried_out.append(question)

    async with connect(await nats()) as broker:
        answers = await broker.client.subscribe("answers")
        async with answering(broker, "asked", answerer):
            question = b'{"question": "trim", "arguments": {}}'
            await broker.client.publish("asked", question, reply="answers")
            while has_arrived and not broker.client.stats["in_msgs"]:
                await asyncio.sleep(0)
        assert b"stopped before it" in (await answers.next_msg(20)).data
    assert not carried_out
