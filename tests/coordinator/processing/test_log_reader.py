import asyncio
import math

import pytest

from sagalab.coordinator.core.records import Checkpoint
from sagalab.coordinator.processing.log_reader import LogReader


@pytest.mark.simulated
async def test_a_record_that_was_the_last_when_it_arrived_is_not_the_end_once_more_have(lab):
    """Otherwise the firings that wait behind it are taken to be lost, and are fired again."""
    broker, arrived = (await lab()).broker, asyncio.Event()
    await broker.ensure(log := broker.names.log("unserved"))
    reader = LogReader(broker, log, Checkpoint(), arrived.set, 10)
    await reader.peek(1)
    for body in (b"1", b"2"):
        arrived.clear()
        await broker.js.publish(log.subject, body)
        await arrived.wait()

    reader.advance(len(await reader.peek(1)))
    assert (reader.checkpoint.position, reader.caught_up_at) == (1, -math.inf)
    reader.advance(len(await reader.peek(1)))
    assert reader.caught_up_at > -math.inf
    await reader.close()
