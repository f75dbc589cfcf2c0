import asyncio
import shutil
from collections import Counter

import pytest
from harness import until


@pytest.mark.slow
async def test_a_cluster_loses_a_broker_and_a_node_and_grows_under_load(lab):
    processes = {"brokers": 3, "coordinators": 4, "stores": "separate", "partitions": 8}
    lab = await lab(processes=processes, timing={"timeout": "10s", "lease": "6s"})
    await lab.stop("coordinator-4")
    shutil.rmtree(lab.dir / "coordinator-4")
    placed, is_done = [], False

    async def load():
        while not is_done:
            placed.extend(await lab.purchase(40, rate=40))

    async def goes_on_with(shares):
        def is_spread(status):
            held = Counter(part["holder"] for part in status["partitions"])
            return status["driving"] and sorted(held.values()) == shares

        await lab.status(when=is_spread)
        before = len(placed)
        await until(lambda: len(placed) >= before + 80)

    loading = asyncio.create_task(load())
    await goes_on_with([2, 3, 3])
    await lab.fault("crash", process="broker", lasts="8s")
    await until(lambda: any(firing.ended for firing in lab.view.firings()))
    await goes_on_with([2, 3, 3])
    await lab.fault("wipe", process="coordinator-2", lasts="1h")
    await goes_on_with([4, 4])
    await lab.start("coordinator-4")
    await goes_on_with([2, 3, 3])
    await lab.client.checkpoints("purchase").repartition(12, reason="growth")
    await goes_on_with([4, 4, 4])
    is_done = True
    await loading

    findings, counts = await lab.settle(), await lab.counts()
    print(counts, findings)
    assert findings["verdict"] == "pass"
    assert counts["completed"] + counts["cancelled"] == len(placed)
