"""A fault on a message that the broker then refuses for good."""

import pytest
from harness import until

from sagalab.shared.errors import StreamFull


@pytest.mark.simulated
async def test_a_refused_message_does_not_keep_the_lab_from_becoming_idle(lab):
    running = await lab(fault=[{"do": "duplicate", "on": "purchase.requested"}])
    await running.fault("fill", stream="purchase")
    await until(lambda: any(firing.do == "fill" for firing in running.view.firings()))
    with pytest.raises(StreamFull):
        await running.purchase()

    await until(lambda: not running.client.sending_status()["unsent"])
