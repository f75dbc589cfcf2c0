"""kill -9 amid load: the lab resumes unaided, and no accepted purchase is lost."""

import asyncio

import pytest
from harness import until

LOAD = 1000


async def amid_load(lab):
    """Start the load, and return it once it is well under way."""
    load = asyncio.create_task(lab.purchase(LOAD, rate=400))

    async def under_way():
        return (await lab.counts())["started"] >= LOAD // 5

    await until(under_way)
    return load


@pytest.mark.parametrize("victim", ["coordinator-1", "reservation", "payment", "broker"])
async def test_every_accepted_purchase_settles_after_kill_9(lab, victim):
    lab = await lab(timing={"timeout": "2s"})
    load = await amid_load(lab)
    lab.kill(victim)

    assert all(receipt.accepted for receipt in await load)
    findings, counts = await lab.settle(), await lab.counts()
    assert findings["verdict"] == "pass", findings
    assert counts["completed"] + counts["cancelled"] == LOAD
    assert findings["ledgers"]["charges"] - findings["ledgers"]["refunds"] == counts["completed"]
    assert lab.children[victim].restarts == 1


async def test_one_of_two_coordinators_drives_and_the_other_takes_over(lab):
    lab = await lab(processes={"coordinators": 2}, timing={"lease": "2s"})
    load = await amid_load(lab)
    status = await lab.status(when=lambda s: len(s["nodes"]) == 2)
    assert sorted(node["role"] for node in status["nodes"]) == ["holder", "standby"]

    await lab.fault("crash", process=status["holder"], lasts="10m")
    await lab.status(when=lambda s: s["holder"] != status["holder"])

    await load
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == LOAD
