"""Coordinators with separate directories, as on separate machines."""

import asyncio
import shutil
from datetime import timedelta

import pytest
from harness import PATIENCE_S, sagalab, until
from tables import states

from sagalab.lab.status.status import saga_status

SEPARATE = {"coordinators": 2, "stores": "separate"}
QUICK = {"poll_interval": "100ms"}


async def assert_stores_agree(lab):
    """Once the follower is at the holder's position."""

    async def level():
        status = await lab.status()
        reached = {(node["checkpoint"], node["obstacle"]) for node in status["nodes"]}
        stores = lab.running.directory.stores("purchase")
        caught_up = len(status["nodes"]) == 2 and reached == {(status["last"], None)}
        return caught_up and len({str(states(store)) for store in stores}) == 1 and stores

    first, second = await until(level)
    assert states(first)[0] and states(first) == states(second)


@pytest.mark.simulated
async def test_a_followers_states_equal_the_holders_after_skip_reset_rebase_and_trim(lab):
    late = {"do": "hold", "on": "payment.succeeded", "until": "timeout", "probability": 0.3}
    lab = await lab(
        QUICK, processes=SEPARATE, timing={"timeout": "1s", "lease": "5s"}, fault=[late]
    )
    checkpoints = lab.client.checkpoints("purchase")
    await lab.purchase(30)
    await lab.settle()
    await assert_stores_agree(lab)

    await lab.fault("raise", on="reservation.succeeded", saga="p-31")
    await lab.purchase()
    stall = (await lab.status(when=lambda status: status["stall"]))["stall"]
    await checkpoints.skip(stall["position"], reason="test")
    await lab.heal()
    await lab.settle()
    await assert_stores_agree(lab)

    await checkpoints.reset(40, reason="test")
    await lab.settle()
    await assert_stores_agree(lab)

    await lab.broker.js.delete_stream(lab.broker.names.log("purchase").stream)
    await lab.status(when=lambda status: status["stall"])
    await checkpoints.rebase(reason="test")
    await lab.purchase(5)
    await lab.settle()
    await assert_stores_agree(lab)

    holder = (await lab.status())["holder"]
    (follower,) = {"coordinator-1", "coordinator-2"} - {holder}
    await lab.stop(follower)
    shutil.rmtree(lab.dir / follower)
    assert (await checkpoints.trim(reason="test"))["removed"] >= 14
    await checkpoints.prune(timedelta(0), reason="test")
    await lab.purchase(5)
    await lab.start(follower)
    assert (await lab.settle())["verdict"] == "pass"
    await assert_stores_agree(lab)


@pytest.mark.broker
async def test_a_cluster_survives_its_leader_and_then_the_holder_and_its_disk(lab, tmp_path):
    lab = await lab(processes={**SEPARATE, "brokers": 3}, timing={"timeout": "3s"})
    stream = await lab.broker.js.stream_info(lab.broker.names.log("purchase").stream)
    assert stream.config.num_replicas == 3
    stop = asyncio.Event()

    async def load():
        placed = 0
        while not stop.is_set():
            placed += len(await lab.purchase(50, rate=100))
        return placed

    async def goes_on():
        before = (await lab.counts())["completed"]
        await lab.status(when=lambda s: s["summary"]["statuses"].get("completed", 0) > before + 50)

    loading = asyncio.create_task(load())
    await goes_on()
    await lab.fault("crash", process=stream.cluster.leader, lasts="1h")
    await until(lambda: not lab.children[stream.cluster.leader].pid)
    await goes_on()

    holder = (await lab.status())["holder"]
    await lab.fault("crash", process=holder, lasts="1h")
    await until(lambda: not lab.children[holder].pid)
    await lab.stop(holder)
    shutil.rmtree(lab.dir / holder)
    await lab.status(when=lambda status: status["holder"] != holder)
    await goes_on()
    await lab.start(holder)
    stop.set()
    placed = await loading

    findings = await lab.settle()
    assert findings["verdict"] == "pass", findings
    assert (await lab.counts())["started"] == placed
    await assert_stores_agree(lab)

    # From a machine that has only the broker's address.
    (elsewhere := tmp_path / "elsewhere").mkdir()
    settings = lab.running.settings
    env = {"SAGALAB_NATS_TOKEN": settings.nats_token.get_secret_value()}

    async def remote(*arguments):
        flags = ("--json", "--nats-url", settings.nats_url)
        return (await sagalab(*arguments, *flags, cwd=elsewhere, env=env)).json

    status = (await remote("status"))["sagas"]["purchase"]
    assert status["summary"] == (await saga_status(lab.view, "purchase"))["summary"]
    assert (await remote("list"))["total"] == placed
    assert (await remote("show", "p-1"))["history"][0]["event"] == "purchase.requested"
    assert (await remote("audit"))["verdict"] == "pass"
    assert (await remote("retry", "--escalated"))["sagas"] == []
    await lab.stop("payment")
    assert (await remote("trace", "p-1"))["lacking"] == ["payment"]
    assert (await remote("audit"))["verdict"] == "not audited"
    assert list(elsewhere.iterdir()) == []


@pytest.mark.simulated
async def test_newer_code_follows_and_takes_over_and_older_code_then_only_follows(lab):
    lab = await lab(QUICK, processes=SEPARATE)
    old = (await lab.status())["holder"]
    (new,) = {"coordinator-1", "coordinator-2"} - {old}
    await lab.stop(new)
    await lab.purchase(3)
    await lab.settle()
    await lab.start(new, policy="variants_of_purchase:Upgraded")
    await lab.status(when=lambda s: [n["obstacle"] for n in s["nodes"]] == [None, None])

    await lab.stop(old)
    await lab.status(when=lambda status: (status["holder"], status["version"]) == (new, 2))
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    assert [(await lab.saga(f"p-{n}"))["version"] for n in (1, 2, 3, 4)] == [1, 1, 1, 2]

    await lab.start(old)
    await lab.status(when=lambda s: any("version 2" in (n["obstacle"] or "") for n in s["nodes"]))


async def test_when_the_broker_loses_its_disk_the_store_that_has_everything_drives_on(lab):
    lab = await lab({**QUICK, "lease": "1h"}, processes=SEPARATE)
    holder = (await lab.status())["holder"]
    (follower,) = {"coordinator-1", "coordinator-2"} - {holder}
    await lab.purchase()
    await lab.settle()
    await assert_stores_agree(lab)
    await lab.stop(follower)
    await lab.purchase(2)
    await lab.settle()
    await lab.stop(holder)
    await lab.stop("broker")
    shutil.rmtree(lab.dir / "broker/jetstream")
    await lab.start("broker")

    await lab.start(follower)
    announcements = await lab.broker.client.subscribe(lab.broker.names.presence)
    while b"does not go on" not in (await announcements.next_msg(PATIENCE_S)).data:
        pass  # Until it has looked at the empty lease.
    await lab.start(holder)
    status = await lab.status(when=lambda status: status["driving"] and status["stall"])
    assert (status["holder"], status["summary"]["started"]) == (holder, 3)
    await lab.client.checkpoints("purchase").rebase(reason="lost disk")
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 4
