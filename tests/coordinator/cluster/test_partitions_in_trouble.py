"""Partitions, with lost leases, logs and stores, and with live events."""

import asyncio

import httpx
import pytest
from harness import PATIENCE_S, until
from parcels import Delivery, ParcelOrdered
from prometheus_client.parser import text_string_to_metric_families

from sagalab.coordinator.storage import queries
from sagalab.shared import SagalabError
from sagalab.shared.jetstream.rpc import NoAnswer
from sagalab.shared.partitions import partition_of


def stalled_on(words):
    return lambda status: status["stall"] and words in status["stall"]["error"]


async def lose_lease_amid_a_trim(lab):
    """The snapshot's upload goes unanswered, so the command is sure to be under way."""
    js, names = lab.broker.js, lab.broker.names
    snapshots = await js.stream_info(f"OBJ_{names.snapshots('purchase')}")
    await js.update_stream(snapshots.config, no_ack=True)
    trim = asyncio.create_task(lab.client.checkpoints("purchase", 0).trim(reason=""))

    async def has_begun():
        return (await js.stream_info(snapshots.config.name)).state != snapshots.state

    await until(has_begun)
    await js.delete_key_value(names.lease("purchase"))
    with pytest.raises(NoAnswer):
        await asyncio.wait_for(trim, PATIENCE_S)
    await js.update_stream(snapshots.config, no_ack=False)


async def test_partition_0_loses_its_lease_and_then_everything_and_another_its_log(lab, free_port):
    lab = await lab({"poll_interval": "100ms"}, timing={"lease": "1500ms"})
    js, names, checkpoints = lab.broker.js, lab.broker.names, lab.client.checkpoints
    await checkpoints("purchase").repartition(2, reason="")
    await lab.purchase(4)
    await lab.settle()
    await lose_lease_amid_a_trim(lab)
    await lab.purchase(4)
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.status())["counts"] == [1, 2]

    await lab.stop("coordinator-1")
    for file in lab.dir.glob("purchase.saga.db*"):
        file.unlink()
    await js.delete_key_value(names.lease("purchase"))
    await js.delete_object_store(names.snapshots("purchase"))
    await js.delete_stream(names.journal("purchase").stream)
    for number in (0, 1):
        await js.delete_stream(names.log("purchase", number).stream)
    await lab.start("coordinator-1", monitor_port=(port := free_port()))
    await lab.status(when=lambda status: status["driving"] and stalled_on("are empty")(status))
    await checkpoints("purchase", 0).rebase(reason="no backup")
    await lab.status(when=stalled_on("the log ends at 0"))
    with pytest.raises(SagalabError, match=r"partition 1 .*the log ends at 0"):
        await checkpoints("purchase").repartition(3, reason="it would freeze partition 0 for good")

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S) as http:

        async def problems_are(*beginnings):
            problems = (await http.get("/readyz")).json()["problems"]
            return [problem.partition(":")[0] for problem in problems] == [*beginnings]

        async def metric(name):
            families = text_string_to_metric_families((await http.get("/metrics")).text)
            samples = (one for family in families for one in family.samples if one.name == name)
            return {one.labels.get("saga_partition"): bool(one.value) for one in samples}

        async def has_metrics():
            return await metric("sagalab_stall_seconds") == {"0": False, "1": True}

        await until(lambda: problems_are("purchase, partition 1 is stalled"))
        await until(has_metrics)
        await checkpoints("purchase", 1).rebase(reason="recreated")
        await until(problems_are)
    kept = {f"p-{n}" for n in range(1, 9) if partition_of(f"p-{n}", 2) == 1}
    assert {saga["id"] for saga in (await lab.view.sagas(queries.sagas()))["sagas"]} == kept


@pytest.mark.simulated
async def test_live_events_reach_sagas_in_partitions_that_another_directory_holds(lab):
    lab = await lab(
        app="parcels:deliveries",
        start=[{"type": "delivery", "count": 0}],
        processes={"coordinators": 2, "stores": "separate"},
    )

    async def deliver(numbers):
        runs = (lab.client.run(Delivery, ParcelOrdered(), id=f"d-{n}") for n in numbers)
        assert set(await asyncio.gather(*runs)) == {"delivered"}

    await deliver(range(4))
    change = lab.client.checkpoints(Delivery).repartition(2, reason="")
    await asyncio.gather(change, deliver(range(4, 8)))
    await lab.status("delivery", lambda status: ", " in status["holder"] and status["driving"])
    await deliver(range(8, 12))
    events = (await lab.settle())["domain_events"]
    assert (events["arrived"], events["lost"]) == (12, 0)
    for n in range(12):
        saga = await lab.saga(f"d-{n}", partition=partition_of(f"d-{n}", 2))
        assert [row["event"] for row in saga["history"]].count("ParcelScanned") == 1
