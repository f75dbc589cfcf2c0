import asyncio
import json
import os
import secrets
import socket
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path

import harness
import pytest
from postgres import postgres  # noqa: F401 (a fixture)
from pydantic import SecretStr
from servers import nats_version, newest_server, pytest_generate_tests  # noqa: F401 (for pytest)
from simulated import pytest_collection_modifyitems  # noqa: F401 (for pytest)

from sagalab.coordinator.cluster.holder import Holder
from sagalab.coordinator.cluster.lease import Lease
from sagalab.coordinator.processing.pipeline import Pipeline
from sagalab.lab.directory import LabDirectory
from sagalab.lab.processes.brokers import Brokers, url_of
from sagalab.lab.processes.cluster import wait_for_cluster
from sagalab.lab.processes.ports import reserved_port
from sagalab.lab.processes.supervisor import Child, supervising
from sagalab.lab.scenarios.launch import READY_S_MAX
from sagalab.shared import Settings


@pytest.fixture
def cli(tmp_path):
    """`await cli("run", "late-payment")` runs the command in an empty directory."""
    return partial(harness.sagalab, cwd=tmp_path)


@pytest.fixture
async def lab(tmp_path):
    """`await lab(timing={...}, fault=[...])` starts real processes from a scenario's tables.

    It starts no saga. Only purchase and its participants run, unless `start` or `app` (a module
    in tests/apps) brings others. A purchase waits a minute for its outcomes unless told otherwise,
    so that a busy machine times nothing out. In a test that is marked `simulated`, the one lab that
    it may start is simulated.
    """
    async with AsyncExitStack() as stack:
        yield harness.LabStarter(tmp_path, stack)


@pytest.fixture
def unpatched_afterwards(monkeypatch):
    """For an app that patches the engine as it is imported, since a lab imports it here too."""
    for owner, name in (
        (Holder, "commit"),
        (Lease, "tenure"),
        (Lease, "renew"),
        (Pipeline, "decide"),
    ):
        monkeypatch.setattr(owner, name, getattr(owner, name))


@pytest.fixture
def stack():
    """What is entered here lasts until the test has ended."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def free_port(stack):
    return lambda: stack.enter_context(reserved_port())


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def has_own_users(server):
    return bool(server and server.keys() & {"accounts", "authorization"})


def configure(file, server):
    config = json.loads(file.read_text())
    if has_own_users(server):
        del config["authorization"]
    jetstream = config["jetstream"] | server.get("jetstream", {})
    file.write_text(json.dumps(config | server | {"jetstream": jetstream}, indent=2))


@pytest.fixture
async def nats(tmp_path):
    """`await nats()` starts a bare broker, or a cluster of 3, and returns the settings for it.

    `server` adds to the server's configuration, as in `server={"max_payload": 65536}`.
    """
    async with AsyncExitStack() as stack:

        async def start(count=1, *, server=None, **settings):
            directory = LabDirectory(tmp_path / f"nats-{secrets.token_hex(2)}")
            directory.path.mkdir()
            supervisor = await stack.enter_async_context(supervising(directory))
            brokers = Brokers(count, stack, sync_each_write=False)
            for name in brokers.names:
                command = brokers.command(name, directory.path)
                if server:
                    configure(Path(command[-1]), server)
                await supervisor.start(Child(name, command, os.environ))
            if server and server.get("tls", {}).get("handshake_first"):  # It sends no greeting.
                await harness.until(lambda: all(map(is_listening, brokers.ports)))
            else:
                await brokers.wait_listening()
            made = Settings(
                nats_url=url_of(brokers.ports),
                nats_token=None if has_own_users(server) else SecretStr(brokers.token),
                replicas=count,
                **{"dir": directory.path, **settings},
            )
            if count > 1:
                async with asyncio.timeout(READY_S_MAX):
                    await wait_for_cluster(brokers, supervisor, made)
            return made

        yield start
