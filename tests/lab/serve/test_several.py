"""One `serve` for a whole app, and a web application under gunicorn beside it."""

import asyncio
import os
import random
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import psutil
import psycopg
import pytest
from gym import Membership, SignedUp
from harness import SAGALAB, TESTS, until

from sagalab.coordinator.storage import queries
from sagalab.lab.scenarios.launch import environment_for


@contextmanager
def running(command, lab, log):
    environment = environment_for(lab.running.settings)
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=environment, cwd=TESTS / "apps", stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def pids(log, name):
    return [int(pid) for pid in re.findall(rf"{name} has pid (\d+)", log.read_text())]


async def broker_only(lab, **settings):
    lab = await lab(settings, app="gym:memberships")
    await lab.stop("coordinator-1")
    await lab.stop("members")
    return lab


async def test_it_runs_the_whole_app_and_restarts_a_process_that_dies(lab, tmp_path):
    lab, log = await broker_only(lab), tmp_path / "serve.log"
    with running([*SAGALAB, "serve", "--monitor-port=0"], lab, log) as serve:
        assert await lab.client.run(Membership, SignedUp()) == "completed"
        os.kill(pids(log, "members")[0], signal.SIGKILL)
        assert await lab.client.run(Membership, SignedUp()) == "completed"
        address = re.findall(r"members \|.* health at (\S+)", log.read_text())[-1]
        async with httpx.AsyncClient(trust_env=False) as http:
            metrics = (await http.get(f"{address}/metrics")).text
        assert re.search(r"^sagalab_application_rejected\{.*\} 0", metrics, re.MULTILINE)
        coordinators, members = pids(log, "coordinator"), pids(log, "members")
    assert (serve.returncode, len(coordinators), len(members)) == (0, 1, 2)
    assert not any(map(psutil.pid_exists, coordinators + members))
    assert "\ncoordinator | " in log.read_text()


async def test_a_mistake_at_the_start_ends_it(cli):
    assert "did you mean 'payment'" in (await cli("serve", "coordinator", "paymnt")).error
    assert "is for the coordinator" in (await cli("serve", "payment", "--processes", 2)).error
    ran = await cli("serve", "payment", "bank")
    assert ran.code == 2
    assert "no broker: give --nats-url" in ran.err
    assert "could not start" in ran.err


async def test_a_directory_that_cannot_be_made_is_named_in_one_line(lab, cli, tmp_path):
    settings = (await broker_only(lab)).running.settings
    (tmp_path / "file").touch()
    ran = await cli("serve", "--dir", "file/stores", env=environment_for(settings))
    assert ran.code == 2
    assert "error: file/stores: Not a directory" in ran.err
    assert "Traceback" not in ran.err


async def test_a_broker_on_which_nothing_has_run_is_not_taken_for_a_missing_lab(lab, cli):
    settings = (await lab()).running.settings
    token = {"SAGALAB_NATS_TOKEN": settings.nats_token.get_secret_value()}
    ran = await cli("status", "--nats-url", settings.nats_url, "--namespace", "other", env=token)
    assert ran.error.startswith("no coordinator has run in namespace other of this broker")


def test_the_log_has_no_chatter_of_libraries_which_may_hold_a_providers_secret():
    program = """
import httpx, logging
from sagalab.lab.serve.logs import set_up_logging

logging.getLogger("mine").setLevel("INFO")
set_up_logging("till", "text")
provider = httpx.MockTransport(lambda request: httpx.Response(200))
httpx.Client(transport=provider).get("http://shop:hunter2@127.0.0.1/charges?api_key=hunter2")
logging.getLogger("sagalab.runtime").info("ours")
logging.getLogger("mine").info("asked for")
logging.getLogger("httpx").warning("a warning")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    said = [line.split(" ", 2)[2] for line in ran.stderr.splitlines()]
    assert said == ["INFO ours", "INFO asked for", "WARNING a warning"]


SIGN_UPS, SEED = 1600, 28


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_rows_and_sagas_match_though_workers_relay_and_broker_are_killed(
    lab, postgres, tmp_path, free_port
):
    url, port, dice = postgres.new_database(), free_port(), random.Random(SEED)
    lab, log = await broker_only(lab, database_url=url), tmp_path / "serve.log"
    gunicorn = [sys.executable, "-m", "gunicorn", "gym_web:web", "--preload", "--workers=3"]
    gunicorn += ["--threads=2", f"--bind=127.0.0.1:{port}", "--no-control-socket"]
    answers, kills, numbers = {}, Counter(), iter(range(SIGN_UPS))

    def kill_one(master):
        victim = ("worker", "relay", "worker", "broker", "worker")[kills.total() % 5]
        kills[victim] += 1
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if victim == "broker":
                lab.kill("broker")
            elif victim == "relay":
                os.kill(pids(log, "members")[-1], signal.SIGKILL)
            else:
                dice.choice(psutil.Process(master.pid).children()).kill()

    async def sign_up(http, master):
        for number in numbers:
            if number % 50 == 49:
                kill_one(master)
            query = "?declined" if dice.random() < 0.2 else ""
            try:
                answers[f"m-{number}"] = (await http.post(f"/m-{number}{query}")).status_code
            except httpx.TransportError:
                answers[f"m-{number}"] = "unknown"
            await asyncio.sleep(0.2)  # It spreads the kills, so that each finds a live process.

    def table(name):
        with psycopg.connect(url) as db:
            return [row[0] for row in db.execute(f"SELECT * FROM {name}")]

    with running([*SAGALAB, "serve"], lab, log):
        await lab.status("membership")
        with running(gunicorn, lab, tmp_path / "gunicorn.log") as master:
            await until(lambda: len(psutil.Process(master.pid).children()) == 3)
            address = f"http://127.0.0.1:{port}/members"
            async with httpx.AsyncClient(base_url=address, timeout=60, trust_env=False) as http:
                await asyncio.gather(*(sign_up(http, master) for _ in range(6)))
                await until(lambda: not table("sagalab_members.sagalab_outbox"))
                audit, rows = await lab.settle(), table("members")
                assert [(await http.get(f"/{id}")).text for id in rows[:20]] == rows[:20]
        sagas = (await lab.view.sagas(queries.sagas(limit=SIGN_UPS)))["sagas"]

    print(f"{len(rows)} rows; answers: {Counter(answers.values())}; kills: {kills}")
    assert len(rows) > 1000
    assert sorted((saga["id"], saga["status"]) for saga in sagas) == [
        (id, "completed") for id in sorted(rows)
    ]
    assert {id for id, answer in answers.items() if answer == 201} <= set(rows)
    assert {answers[id] for id in rows} <= {201, "unknown"}
    assert {402, "unknown"} <= set(answers.values())
    assert len(table("admissions")) == len(rows)
    assert audit["verdict"] == "pass"
