"""The lab's processes, from outside: side by side, and none left behind."""

import asyncio
import json
import os
import signal
import stat
import subprocess

import psutil
import pytest
from harness import SAGALAB, until

from sagalab.coordinator import Client
from sagalab.lab.directory import LabDirectory
from sagalab.lab.processes.nats_binary import find_nats_server, version_of
from sagalab.lab.processes.supervisor import Child, supervising
from sagalab.shared import Settings
from sagalab.shared.errors import SagalabError
from sagalab.shared.jetstream.broker import connect


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
async def test_no_child_outlives_a_run(tmp_path, how):
    (tmp_path / "long.toml").write_text(
        '[[fault]]\ndo = "pause"\nprocess = "payment"\n[[fault]]\ndo = "drop"\non = "charge"\n'
    )
    command = [*SAGALAB, "run", "long.toml", "--dir", "lab"]
    run = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stderr=subprocess.PIPE)
    processes = tmp_path / "lab/processes.json"
    await until(lambda: processes.exists() and "paused" in processes.read_text())
    children = psutil.Process(run.pid).children(recursive=True)
    assert {p["pid"] for p in json.loads(processes.read_text()).values()} < {
        c.pid for c in children
    }

    run.send_signal(how)
    _, err = await run.communicate()
    await until(lambda: not any(map(is_alive, children)))
    assert b"Traceback" not in err


async def test_a_process_that_cannot_start_is_named_and_the_others_are_stopped(cli, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/payment.db").write_text("this is not a database, " * 100)
    error = (await cli("run", "late-payment", "--dir", "lab")).error
    assert error.startswith("payment did not start: cannot open")
    assert error.endswith("file is not a database")
    states = json.loads((tmp_path / "lab/processes.json").read_text())
    assert {process["state"] for process in states.values()} == {"down"}


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("ready\npanic: nil map\n\ngoroutine 4 [running]:\n\tserver.go:30", "panic: nil map"),
        ("fatal error: out of memory\n\n\tserver.go:30", "fatal error: out of memory"),
        ("starting\nerror: the port is taken", "the port is taken"),
        ("", "it said nothing"),
    ],
)
async def test_a_failed_start_is_explained_from_its_own_output(tmp_path, output, cause):
    directory = LabDirectory(tmp_path)
    async with supervising(directory) as supervisor:
        (directory.logs / "broker.log").write_text("panic: in an earlier run\n")
        await supervisor.start(Child("broker", ["printf", "%s", output], os.environ))
        with pytest.raises(SagalabError) as failure:
            await supervisor.failed
    assert str(failure.value) == f"broker did not start: {cause}"


async def test_a_signal_to_a_process_that_is_ending_does_not_lose_its_exit_code(tmp_path, caplog):
    codes = set()
    async with supervising(LabDirectory(tmp_path)) as supervisor:
        for _ in range(200):  # The signal races with asyncio's own wait for the process.
            child = Child("sleeper", ["sleep", "60"], os.environ)
            await supervisor.start(child)
            process = psutil.Process(child.pid)
            child.signal(signal.SIGKILL)
            while is_alive(process):
                child.signal(signal.SIGCONT)
            await supervisor.stop([child.name])
            codes.add(child.process.returncode)
    assert (codes, caplog.messages) == ({-signal.SIGKILL}, [])


async def test_a_standing_lab_keeps_its_sagas_and_runs_beside_another(cli, tmp_path):
    try:
        up, run = await asyncio.gather(cli("up", "--detach"), cli("run", "late-payment", "--json"))
        assert (up.code, run.json["unmet"]) == (0, []), up
        assert "already up" in (await cli("up")).error
        for secret in ("settings.json", "broker/nats.conf"):
            assert stat.S_IMODE((tmp_path / ".sagalab" / secret).stat().st_mode) == 0o600
        first = await cli("purchase", "--amount", "12.5", "--json")
        assert first.json["sagas"][0]["id"] == "p-1"
        assert (await cli("show", "p-1", "--json")).json["state"]["request"]["amount_cents"] == 1250
        async with Client.connect(Settings(dir=tmp_path / ".sagalab")) as client:
            assert (await client.retry("purchase", "p-1")).id == "p-1"
        assert "holds the lease" in (await cli("logs", "coordinator")).out

        assert (await cli("down", "--json")).json == {"stopped": True}
        assert "no lab is up" in (await cli("purchase")).error
        assert (await cli("up", "--detach")).code == 0
        assert (await cli("purchase", "--wait", "--json")).json["sagas"][0]["id"] == "p-2"
        assert (await cli("list", "--json")).json["total"] == 2
    finally:
        await cli("down")
    assert (await cli("down", "--json")).json == {"stopped": False}


@pytest.mark.broker
async def test_on_a_users_broker_a_run_touches_only_its_namespace(cli, nats):
    settings = await nats()
    flags = ("--nats-url", settings.nats_url, "--namespace", "team-a")
    assert "Authorization Violation" in (await cli("run", "late-payment", *flags)).error
    token = {"SAGALAB_NATS_TOKEN": settings.nats_token.get_secret_value()}
    assert (await cli("run", "late-payment", *flags, "--json", env=token)).json["unmet"] == []
    async with connect(settings) as broker:
        streams = [info.config.name for info in await broker.js.streams_info()]
    assert streams and all(
        name.removeprefix("KV_").removeprefix("OBJ_").startswith("team-a_") for name in streams
    )

    again = await cli("run", "late-payment", *flags, env=token)
    assert "namespace team-a holds another lab's records" in again.error


@pytest.mark.broker
async def test_syncing_each_write_is_refused_on_a_server_that_cannot(cli):
    ran = await cli("run", "late-payment", "--sync-each-write")
    if version_of(find_nats_server()) < (2, 10):
        assert "cannot sync each write" in ran.error
    else:
        assert ran.code == 0, ran
