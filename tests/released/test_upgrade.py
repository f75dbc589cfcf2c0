"""The steps in docs/deployment.md, from the real code of release 0.1.0."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from harness import REPOSITORY, SAGALAB, TESTS, sagalab, until

from sagalab.coordinator import Client
from sagalab.lab.scenarios.launch import environment_for
from sagalab.lab.status.status import holder_status
from sagalab.shared.jetstream.rpc import ask

FIRST_RELEASE = "8bc4754"
NODES = {"a": "coordinator", "b": "coordinator", "reservation": "reservation", "payment": "payment"}


@pytest.fixture
def first_release(tmp_path):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone does not have the commit {FIRST_RELEASE}")
    (tmp_path / "old").mkdir()
    subprocess.run(["tar", "-x", "-C", tmp_path / "old"], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(tmp_path / "old" / ".links")}


async def test_a_deployment_is_upgraded_node_by_node_under_load(nats, tmp_path, first_release):
    deadlines = {"timeout": "1h", "inquire_after": "300ms", "escalate_after": "300ms"}
    settings = await nats(lease="3s", deadlines=deadlines, faults=tmp_path / "faults")
    new = environment_for(settings)
    old, running = new | first_release, {}
    purchases = tmp_path / "purchases"

    def start(name, command, environment):
        log = stack.enter_context((tmp_path / name).open("a"))
        running[name] = process = subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=log
        )
        stack.callback(process.wait)
        stack.callback(process.kill)

    def serve(node, environment):
        flags = ["--dir", f"dir-{node}", "--node", node]
        only = ["--saga", "purchase"] if NODES[node] == "coordinator" else []
        start(node, [*SAGALAB, "serve", NODES[node], *flags, *only], environment)

    async def cli(*arguments):
        where = ("--nats-url", settings.nats_url, "--nats-token", new["SAGALAB_NATS_TOKEN"])
        return await sagalab(*arguments, *where, "--json", cwd=tmp_path)

    async def load_goes_on():
        before = purchases.read_text().count("\n")
        await until(lambda: purchases.read_text().count("\n") >= before + 6)

    async def both_are_ready():
        status = await holder_status(client.broker, "purchase")
        live = {running[node].pid for node in "ab"}
        is_ready = {node["pid"] for node in status["nodes"] if not node["obstacle"]} == live
        return is_ready and status["driving"] and status

    async def is_escalated():
        subject = client.broker.names.ask_saga("purchase")
        return (await ask(client.broker, subject, "summary", timeout_s=1))["escalated"] == 1

    async def audit_passes():
        return (await cli("audit")).json["verdict"] == "pass"

    async with Client.connect(settings) as client:
        with ExitStack() as stack:
            for node in NODES:
                serve(node, old)
            first = (await until(both_are_ready))["holder"]
            hold = ["fault", "add", "hold", "--on", "payment.*", "--saga", "held-*"]
            subprocess.run([*SAGALAB, *hold], cwd=tmp_path, env=old, check=True)
            start("purchases", [sys.executable, "-P", TESTS / "released" / "old_client.py"], old)
            await load_goes_on()
            await until(is_escalated)
            assert "counts" not in await until(both_are_ready), "it must be the old code that runs"

            follower = "b" if first == "a" else "a"
            for node in (follower, first, "reservation", "payment"):
                running[node].terminate()
                assert await until(lambda node=node: running[node].poll() is not None)
                serve(node, new)
                await until(both_are_ready)
                await load_goes_on()
            await client.checkpoints("purchase").repartition(3, reason="after the upgrade")
            await load_goes_on()
            assert await until(is_escalated)

            (tmp_path / "stop").touch()
            await until(lambda: running["purchases"].poll() is not None)
            assert running["purchases"].returncode == 0
            subprocess.run([*SAGALAB, "fault", "clear"], cwd=tmp_path, env=new, check=True)
            await until(audit_passes)
            told = dict(line.split() for line in purchases.read_text().splitlines())
            stored = {
                saga["id"]: saga["status"]
                for saga in (await cli("list", "--limit", 10**6)).json["sagas"]
            }
    assert set(told.values()) == {"completed"}
    earlier = {"trimmed": "completed", "held-open": "completed", "held-escalated": "cancelled"}
    assert stored == told | earlier
