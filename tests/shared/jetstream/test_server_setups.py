"""Deployments on servers, accounts and streams that an administrator has set up differently."""

import asyncio
import json
import re
import sqlite3
import subprocess
from contextlib import asynccontextmanager

import pytest
from harness import PATIENCE_S, REPOSITORY, until
from nats.js import api

from sagalab.coordinator import Client, run_coordinator
from sagalab.coordinator.sagas import Purchase
from sagalab.lab.app import load_app
from sagalab.lab.processes.nats_binary import find_nats_server
from sagalab.services import run_participant
from sagalab.shared import SagalabError, Settings
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.jetstream.broker import connect


@asynccontextmanager
async def coordinating(settings):
    """A coordinator of purchases in this process, and a client, once the first is driving."""
    coordinator = asyncio.create_task(run_coordinator([Purchase], settings))
    try:
        async with Client.connect(settings) as client:

            async def is_driving():
                assert not coordinator.done(), coordinator.exception()
                return (await client.checkpoints(Purchase).show())["driving"]

            await until(is_driving)
            yield client
    finally:
        coordinator.cancel()
        await asyncio.wait([coordinator])


async def account(nats, **limits):
    shop = {"users": [{"user": "u", "password": "p"}], "jetstream": limits}
    settings = await nats(server={"accounts": {"shop": shop}}, poll_interval="100ms")
    return settings.model_copy(update={"nats_url": settings.nats_url.replace("//", "//u:p@")})


def with_partitions(settings, count):
    return settings.model_copy(update={"partitions": {"*": count}})


async def refusal(process):
    with pytest.raises(SagalabError) as refused:
        await asyncio.wait_for(process, PATIENCE_S)
    return str(refused.value)


@pytest.mark.broker
async def test_partitions_that_do_not_fit_are_refused_before_anything_is_made(nats):
    settings = await account(nats, max_streams=14)
    refused = await refusal(run_coordinator([Purchase], with_partitions(settings, 3)))
    assert "17 more streams are needed, and the account has 0 of its max_streams of 14" in refused
    async with connect(settings) as broker:
        assert (await broker.js.account_info()).streams == 0

    async with coordinating(with_partitions(settings, 2)) as client:
        with pytest.raises(SagalabError, match=r"4 more streams .* max_streams of 14"):
            await client.checkpoints(Purchase).repartition(3, reason="more")
        assert (await client.broker.js.account_info()).streams == 13
    async with coordinating(with_partitions(settings, 64)) as client:  # It is no new type now.
        assert (await client.checkpoints(Purchase).show())["counts"] == [2]


async def test_a_first_start_that_fails_on_a_later_partition_records_no_count(nats):
    settings = await nats()
    async with connect(settings) as broker:
        log = broker.names.log("purchase", 2)
        await broker.js.add_stream(name=log.stream, subjects=[log.subject], max_age=3600)
    assert log.stream in await refusal(run_coordinator([Purchase], with_partitions(settings, 3)))
    async with coordinating(with_partitions(settings, 2)) as client:
        assert (await client.checkpoints(Purchase).show())["counts"] == [2]


@pytest.mark.broker
async def test_trims_leave_no_consumers_and_no_tombstones(nats):
    async with coordinating(await nats()) as client:
        js, names = client.broker.js, client.broker.names
        snapshots = await js.object_store(names.snapshots("purchase"))
        await snapshots.put("1-old", b"as release 0.2.0 left it")
        await snapshots.delete("1-old")
        for _ in range(4):
            assert (await client.start(Purchase, PurchaseRequested())).verdict == "applied"
            await client.checkpoints(Purchase).trim(reason="test")
        log = await js.stream_info(names.log("purchase").stream)
        bucket = await js.stream_info(f"OBJ_{names.snapshots('purchase')}", "$O.*.M.>")
        assert (log.state.consumer_count <= 1, len(bucket.state.subjects)) == (True, 1)


@pytest.mark.broker
async def test_a_server_with_a_short_duplicate_window_works(nats):
    settings = await nats(server={"jetstream": {"limits": {"duplicate_window": "30s"}}})
    async with coordinating(settings) as client:
        assert (await client.start(Purchase, PurchaseRequested())).verdict == "applied"
        await client.checkpoints(Purchase).trim(reason="it takes a snapshot")


@pytest.mark.broker
async def test_a_stream_that_would_forget_messages_is_refused(nats):
    settings = await nats()
    log = "sagalab_log_purchase", "sagalab.log.purchase.0"
    queue = "sagalab_commands_bank", "sagalab.commands.bank"
    lease = "KV_sagalab_lease_purchase", "$KV.sagalab_lease_purchase.>"
    snapshots = "OBJ_sagalab_snapshots_purchase", "$O.sagalab_snapshots_purchase.>"
    cases = [
        (log, {"max_age": 3600}, "max_age"),
        (log, {"storage": api.StorageType.MEMORY}, "memory storage"),
        (log, {"retention": api.RetentionPolicy.INTEREST}, "interest retention"),
        (log, {"max_msgs": 1000}, "discard policy"),
        (log, {"max_msgs_per_subject": 1000}, "max_msgs_per_subject"),
        (queue, {"max_age": 3600}, "max_age"),
        (lease, {"storage": api.StorageType.MEMORY}, "memory storage"),
        (snapshots, {"max_age": 3600}, "max_age"),
    ]
    async with connect(settings) as broker:
        # After an account's last stream is deleted, nats-server 2.15 removes the account's folder
        # in the background, which can make the next stream's creation fail.
        await broker.js.add_stream(name="bystander")
        for (name, subject), config, cause in cases:
            if name in [info.config.name for info in await broker.js.streams_info()]:
                await broker.js.delete_stream(name)
            await broker.js.add_stream(name=name, subjects=[subject], **config)
            if name == queue[0]:
                await broker.js.add_consumer(name, durable_name="workers")
                process = run_participant(load_app(settings).participants["bank"], settings)
            else:
                process = run_coordinator([Purchase], settings)
            assert re.match(f"stream {name} .*{cause}", await refusal(process))
            await broker.js.delete_stream(name)


@pytest.fixture
def server(tmp_path):
    """Starts a server from the text of its configuration, and returns its process."""
    started = []

    def start(config):
        file = tmp_path / f"{len(started)}.conf"
        file.write_text(config if isinstance(config, str) else json.dumps(config, indent=2))
        command = [find_nats_server(), "-c", file]
        started.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


async def reachable(port, tmp_path, login=""):
    settings = Settings(nats_url=f"nats://{login}127.0.0.1:{port}", dir=tmp_path)

    async def connects():
        async with connect(settings):
            return True

    await until(connects)
    return settings


@pytest.mark.broker
async def test_max_payload_follows_a_reconnect(server, free_port, tmp_path):
    port = free_port()

    def with_limits(**limits):
        shop = {"users": [{"user": "u", "password": "p"}], "limits": limits}
        return server({"listen": f"127.0.0.1:{port}", "accounts": {"shop": shop}})

    running = with_limits(max_payload=65536)
    async with connect(await reachable(port, tmp_path, "u:p@")) as broker:
        assert broker.client.max_payload == 65536
        for limits, expected in (({}, 1024 * 1024), ({"max_payload": 70000}, 70000)):
            running.kill()
            running.wait()
            running = with_limits(**limits)
            await until(lambda expected=expected: broker.client.max_payload == expected)


@pytest.mark.broker("newest")
async def test_the_manuals_broker_syncs_and_serves_through_a_leaf_node(server, free_port, tmp_path):
    manual = (REPOSITORY / "docs" / "deployment.md").read_text()
    running = (REPOSITORY / "docs" / "running.md").read_text()
    config, permissions = re.findall(r"```conf\n(.*?)```", running + manual, re.S)
    assert "sync_interval: always" in config
    hub, link, leaf = (free_port() for _ in range(3))
    domain = 'default_js_domain: {"$G": ""}\n'
    assert domain.strip().replace("$G", "ACCOUNT") in manual
    server(config.replace("4222", str(hub)) + domain + f'leafnodes {{listen: "127.0.0.1:{link}"}}')
    await reachable(hub, tmp_path)
    remotes = f'leafnodes {{remotes: [{{url: "nats://127.0.0.1:{link}"}}]}}'
    server(f'listen: "127.0.0.1:{leaf}"\n{domain}{remotes}')
    async with coordinating(await reachable(leaf, tmp_path)) as client:
        assert (await client.start(Purchase, PurchaseRequested())).verdict == "applied"

    roles = re.findall(r"^(\w+) = ", permissions, re.M)
    users = ", ".join(f"{{user: {role}, password: p, permissions: ${role}}}" for role in roles)
    port = free_port()
    server(f'listen: "127.0.0.1:{port}"\n{permissions}authorization {{users: [{users}]}}\n')
    await reachable(port, tmp_path, "CLIENT:p@")


async def test_an_old_sqlite_is_refused_at_start(nats, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 37, 2))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.37.2")
    settings = await nats()
    bank = load_app(settings).participants["bank"]
    assert "SQLite 3.37.2, and sagalab needs 3.38" in await refusal(run_participant(bank, settings))
    assert "needs 3.38" in await refusal(run_coordinator([Purchase], settings))
