"""An alarm must end no wait early and leave none without an end."""

import asyncio
import time

from harness import PATIENCE_S

from sagalab.shared.alarm import Alarm


async def waited_s(alarm, limit_s, *, rung=False):
    if rung:
        asyncio.get_running_loop().call_soon(alarm.ring)
    began = time.monotonic()
    await asyncio.wait_for(alarm.wait(limit_s), PATIENCE_S)
    return time.monotonic() - began


async def test_each_wait_has_its_own_limit():
    alarm = Alarm()
    await waited_s(alarm, 3600, rung=True)
    assert await waited_s(alarm, 0.01) >= 0.01

    await waited_s(alarm, 0.01, rung=True)
    assert await waited_s(alarm, 0.1) >= 0.1

    await waited_s(alarm, 0.01, rung=True)
    await asyncio.sleep(0.02)  # The last wait's limit passes while nobody waits.
    assert await waited_s(alarm, 0.05) >= 0.05
