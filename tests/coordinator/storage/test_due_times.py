"""A deadline keeps its due time through takeovers, resets and jumps of a node's clock."""

import shutil
import time

import pytest
from harness import until

from sagalab.coordinator.processing.clock import BrokerClock

SEPARATE = {"coordinators": 2, "stores": "separate"}
SILENT = [{"do": "drop", "on": "payment.*"}]


async def timeout_of(lab, saga_id):
    """When the saga's timeout is due, and when its start was stored."""
    saga = await lab.saga(saga_id, waiting_for=["payment"])
    (deadline,) = (one for one in saga["deadlines"] if one["name"] == "timeout")
    return deadline["due"], saga["history"][0]["time"]


@pytest.mark.simulated
async def test_a_due_time_survives_an_empty_node_and_a_reset_and_allows_for_a_backlog(lab):
    lab = await lab(
        {"poll_interval": "100ms"}, processes=SEPARATE, timing={"timeout": "1h"}, fault=SILENT
    )
    await lab.stop("coordinator-2")
    shutil.rmtree(lab.dir / "coordinator-2")
    await lab.status(when=lambda status: status["holder"] == "coordinator-1")
    await lab.purchase()
    await lab.saga("p-1", waiting_for=["payment"])

    await lab.stop("coordinator-1")
    (receipt,) = await lab.purchase(timeout_s=2)
    assert receipt.verdict == "queued"
    await lab.start("coordinator-1")
    (prompt, _), (late, stored) = await timeout_of(lab, "p-1"), await timeout_of(lab, "p-2")
    assert late > stored + 3600 + 2, "the timeout counts from the sending"

    async def assert_unchanged():
        await lab.status(when=lambda s: s["driving"] and not (s["lag"] or s["replaying"]))
        now = [(await timeout_of(lab, saga_id))[0] for saga_id in ("p-1", "p-2")]
        assert now == pytest.approx([prompt, late], abs=0.11)

    await lab.stop("coordinator-1")
    shutil.rmtree(lab.dir / "coordinator-1")
    await lab.start("coordinator-2")
    await assert_unchanged()
    for position in ((await lab.status())["checkpoint"] - 1, 0):
        await lab.client.checkpoints("purchase").reset(position, reason="test")
        await assert_unchanged()


async def test_a_jump_of_the_coordinators_clock_moves_no_deadline(lab):
    timing = {"timeout": "10m", "inquire_after": "300ms"}
    lab = await lab(policy="jumping_clock:Purchase", timing=timing, fault=SILENT)

    def set_clock(seconds):
        (lab.dir / "next").symlink_to(str(seconds))
        (lab.dir / "next").replace(lab.dir / "clock")

    async def inquiries():
        history = (await lab.saga("p-2"))["history"]
        return sum(row["event"] == "inquire_after" for row in history)

    async def inquires_twice_more():
        before = await inquiries()

        async def done():
            return await inquiries() >= before + 2

        await until(done)

    await lab.purchase(2)
    await lab.client.cancel("purchase", "p-2")
    for seconds in (3600, -3600):
        set_clock(seconds)
        await inquires_twice_more()
        assert (await lab.saga("p-1"))["status"] == "pending"
    await lab.purchase()
    due, _ = await timeout_of(lab, "p-3")
    assert 300 < due - time.time() < 601


def test_a_slow_answer_does_not_spoil_the_clock_and_a_jump_of_the_brokers_is_followed():
    clock = BrokerClock()
    clock.observe(1000_000_000, sent_at=10.0, answered_at=10.0)
    clock.observe(1005_000_000, sent_at=15.0, answered_at=19.0)
    assert clock.time_us(20.0) == 1010_000_000
    clock.observe(2000_000_000, sent_at=30.0, answered_at=30.0)
    assert clock.time_us(31.0) == 2001_000_000
