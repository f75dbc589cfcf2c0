import asyncio

import pytest

from sagalab.shared.errors import OutcomeUnknown, SagalabError, Unavailable
from sagalab.shared.jetstream.broker import connect
from sagalab.shared.jetstream.rpc import (
    NoAnswer,
    PartitionOutOfReach,
    Repartitioning,
    answering,
    ask,
)
from sagalab.shared.questions import Question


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


async def test_an_error_keeps_its_kind_whatever_it_says(nats):
    kinds = SagalabError, OutcomeUnknown, Unavailable, NoAnswer, PartitionOutOfReach, Repartitioning

    async def answerer(question, arguments):
        raise kinds[arguments["number"]]("partition")

    async with connect(await nats()) as broker, answering(broker, "asked", answerer):
        for number, kind in enumerate(kinds):
            with pytest.raises(SagalabError, match=r"^partition$") as raised:
                await ask(broker, "asked", Question("fail", object, {"number": number}))
            assert raised.type is kind
