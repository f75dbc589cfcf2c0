"""Reminders between processes, and what `show` tells of a saga that waits."""

import pytest
from apps.ferries import Booked, Crossing
from harness import until


@pytest.mark.simulated
async def test_a_lost_reply_is_recovered_and_a_failing_provider_is_named(lab):
    lab = await lab(
        app="ferries:app",
        start=[{"type": "crossing", "count": 0}],
        timing={"timeout": "1h", "remind_after": "200ms", "escalate_after": "200ms"},
        fault=[{"do": "drop", "on": "ferry.succeeded", "saga": "lost", "times": 1}],
    )
    await lab.client.start(Crossing, Booked(), id="lost")
    await lab.client.start(Crossing, Booked(card="unlucky"), id="failing")
    await lab.client.start(Crossing, Booked(passengers=0), id="buggy")
    history = (await lab.saga("lost", status="completed", escalated=False))["history"]
    assert {command["type"] for row in history for command in row["sent"]} == {"pay"}
    assert "remind_after" in [row["event"] for row in history]

    async def names_the_error():
        shown = " ".join((await lab.cli("show", "failing")).out.split())
        return "whose participant reports:" in shown and "503 Service Unavailable" in shown

    await lab.saga("failing", status="pending", escalated=True)
    await until(names_the_error)

    await lab.saga("buggy", waiting_for=["function"])
    shown = (await lab.cli("show", "buggy")).out
    assert "restart with the function fixed" in shown and "sagalab cancel" not in shown
