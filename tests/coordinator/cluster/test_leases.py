import asyncio
import signal
from contextlib import AsyncExitStack

import pytest
from harness import until, until_stream_listens

from sagalab.coordinator.cluster.lease import Lease
from sagalab.shared.jetstream.broker import connect, patiently


async def test_two_nodes_that_both_believe_they_hold_the_lease_commit_once(lab):
    """The first node's lease is long, so that only the journal can tell it that it is out."""
    lab = await lab({"lease": "1h"}, processes={"coordinators": 2})
    first = (await lab.status())["holder"]
    await lab.fault("hang", on="purchase.requested", times=1)
    placing = asyncio.create_task(lab.purchase())
    await until(lab.view.firings)
    # Frozen between transactions, with a decided batch about to be committed.
    lab.children[first].signal(signal.SIGSTOP)
    await lab.broker.js.purge_stream(f"KV_{lab.broker.names.lease('purchase')}")

    await placing
    await lab.saga("p-1", status="completed")
    await lab.heal()
    lab.children[first].signal(signal.SIGCONT)
    await until(lambda: "the journal is no longer as this node left it" in lab.log(first))

    assert (await lab.settle())["ledgers"]["charges"] == 1
    assert [row["verdict"] for row in (await lab.saga("p-1"))["history"]] == ["applied"] * 3
    assert (await lab.status())["holder"] != first


async def test_saga_types_spread_and_a_clean_stop_releases_the_lease(lab):
    both = {"purchases": {"count": 1}, "start": [{"type": "transfer"}]}
    lab = await lab({"lease": "1h"}, processes={"coordinators": 2}, **both)

    async def holders():
        return {(await lab.status(saga_type))["holder"] for saga_type in lab.view.saga_types}

    async def held_by(*nodes):
        return await holders() == set(nodes)

    # With a lease of an hour, only a release lets the other node take a saga type over.
    await until(lambda: held_by("coordinator-1", "coordinator-2"))
    await lab.stop("coordinator-2")
    await until(lambda: held_by("coordinator-1"))
    await lab.start("coordinator-2")
    await until(lambda: held_by("coordinator-1", "coordinator-2"))


@pytest.mark.broker
async def test_racing_challengers_never_both_win_with_three_replicas(nats):
    settings = await nats(3)
    async with AsyncExitStack() as stack:
        brokers = [
            await stack.enter_async_context(connect(settings.model_copy(update={"nats_url": url})))
            for url in settings.nats_url.split(",")
        ]
        leases = [
            Lease(broker, "purchase", f"node-{n}", "store") for n, broker in enumerate(brokers)
        ]
        await patiently("create the lease", leases[0].look)
        for broker in brokers:
            await until_stream_listens(broker, f"$KV.{broker.names.lease('purchase')}.value")
        for _ in range(100):
            for lease in leases:
                await patiently("look", lease.look)
            wins = await asyncio.gather(*(lease.take() for lease in leases))
            assert sum(wins) == 1
