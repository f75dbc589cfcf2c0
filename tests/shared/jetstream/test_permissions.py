"""Users with the manual's permissions and no more, and users who lack one of them."""

import asyncio
import json
import re

import httpx
import pytest
from harness import PATIENCE_S, REPOSITORY, until

from sagalab.coordinator import Client, run_coordinator
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.lab.app import load_app
from sagalab.services import run_participant
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.contracts.transfer import TransferRequested

MANUAL = (REPOSITORY / "docs" / "deployment.md").read_text()
ROLES = {
    role.lower(): {"publish": json.loads(publish), "subscribe": json.loads(subscribe)}
    for role, publish, subscribe in re.findall(
        r"^(\w+) = {\s+publish: (\[.*?\])\s+subscribe: (\[.*?\])", MANUAL, re.M | re.S
    )
}


def lacking(role, verb, subject):
    assert subject in ROLES[role][verb]
    return ROLES[role] | {verb: [one for one in ROLES[role][verb] if one != subject]}


@pytest.fixture
async def deployment(nats):
    """Starts a broker with the manual's users and some more. Returns each user's settings."""

    async def start(**more):
        roles = ROLES | more
        users = [{"user": u, "password": "p", "permissions": its} for u, its in roles.items()]
        settings = await nats(server={"authorization": {"users": users}}, poll_interval="100ms")

        def of(user, **changes):
            url = settings.nats_url.replace("//", f"//{user}:p@")
            return settings.model_copy(update={"nats_url": url, **changes})

        return of

    return start


@pytest.fixture
async def serve(cli, deployment):
    """Runs `sagalab serve` until the test ends, and returns the task that waits for it."""
    tasks = []

    def start(name, settings, *flags):
        where = ("--nats-url", settings.nats_url, "--dir", settings.dir)
        tasks.append(asyncio.create_task(cli("serve", name, *where, *flags)))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def readiness(port):
    async with httpx.AsyncClient(timeout=PATIENCE_S) as http:
        try:
            return (await http.get(f"http://127.0.0.1:{port}/readyz")).json()
        except httpx.TransportError:
            return {"ready": False, "problems": []}


async def until_ready(port):
    async def is_ready():
        return (await readiness(port))["ready"]

    await until(is_ready)


@pytest.mark.broker
async def test_the_manuals_permissions_are_enough(
    deployment, serve, cli, free_port, tmp_path, caplog
):
    of = await deployment()
    flags = ("--saga", "transfer", "--partitions", "transfer=2", "--unordered", "transfer")
    ports = [free_port() for _ in range(3)]
    serve("coordinator", of("coordinator"), *flags, "--monitor-port", ports[0])
    serve("bank", of("participant"), "--monitor-port", ports[1])
    for port in ports[:2]:
        await until_ready(port)
    async with Client.connect(of("client")) as client:
        assert await client.run(Transfer, TransferRequested(transfer_id="t-1")) == "completed"
        assert (await client.get(Transfer, "t-1")).status == "completed"
        assert await client.get(Transfer, "t-2") is None
    assert "may not" not in caplog.text
    url = ("--nats-url", of("commands").nats_url)
    for command in (
        *(["status", "--check"], ["list"], ["show", "t-1"], ["trace", "t-1"], ["audit"]),
        ["checkpoint", "trim", "transfer", "--yes"],
        ["checkpoint", "repartition", "transfer", "--count", 3, "--yes"],
    ):
        ran = await cli(*command, *url)
        assert ran.code == 0 and "may not" not in ran.out + ran.err, ran

    # A new node downloads the snapshots.
    other = of("coordinator", dir=tmp_path / "other")
    serve("coordinator", other, *flags, "--monitor-port", ports[2])

    async with Client.connect(of("client")) as client:

        async def has_handed_over():
            nodes = (await client.checkpoints(Transfer).show())["nodes"]
            return any(node["dir"] == str(other.dir) and node["partitions"] for node in nodes)

        await until(has_handed_over)
    for port in ports:
        assert "may not" not in str(await readiness(port))


@pytest.mark.broker
async def test_a_permission_that_the_start_needs_ends_it_with_its_name(deployment):
    cases = [
        ("coordinator", "publish", "$JS.API.STREAM.CREATE.>"),
        ("coordinator", "publish", "$KV.>"),
        ("coordinator", "publish", "$JS.API.STREAM.NAMES"),
        ("coordinator", "subscribe", "_INBOX.>"),
        ("participant", "publish", "$JS.ACK.>"),
        ("participant", "publish", "$JS.API.STREAM.MSG.GET.>"),
    ]
    of = await deployment(**{f"u{n}": lacking(*case) for n, case in enumerate(cases)})
    for number, (role, verb, subject) in enumerate(cases):
        settings = of(f"u{number}")
        if role == "coordinator":
            process = run_coordinator([Purchase], settings)
        else:
            process = run_participant(load_app(settings).participants["bank"], settings)
        with pytest.raises(SagalabError, match=f"may not {verb} to {re.escape(subject)};"):
            await asyncio.wait_for(process, PATIENCE_S)


@pytest.mark.broker("newest")
@pytest.mark.parametrize(
    ("verb", "subject"),
    [
        ("publish", "$JS.API.STREAM.MSG.DELETE.>"),
        ("publish", "$JS.API.CONSUMER.MSG.NEXT.>"),
        ("publish", "_INBOX.>"),
        ("subscribe", "sagalab.presence"),
    ],
)
async def test_readiness_names_a_missing_permission(deployment, serve, free_port, verb, subject):
    of, port = await deployment(u=lacking("coordinator", verb, subject)), free_port()
    serve("coordinator", of("u"), "--saga", "purchase", "--partitions", 2, "--monitor-port", port)

    async def is_named():
        found = await readiness(port)
        return not found["ready"] and f"may not {verb} to {subject};" in str(found["problems"])

    await until(is_named)


async def test_a_clients_call_fails_with_the_missing_permission(deployment):
    of = await deployment(u={"publish": ["$JS.API.>"], "subscribe": [">"]})
    async with Client.connect(of("u")) as client, asyncio.timeout(PATIENCE_S):
        with pytest.raises(SagalabError, match=r"may not publish to sagalab\.log\.purchase\.0"):
            await client.start(Purchase, PurchaseRequested(), timeout_s=None)
        for call in (client.wait, client.get, client.result):
            with pytest.raises(SagalabError, match=r"may not publish to sagalab\.ask\.saga"):
                await call(Purchase, "p-1", timeout_s=None)
