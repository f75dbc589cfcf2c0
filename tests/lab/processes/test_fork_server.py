"""A forked process must be as much its own as one that was started from nothing."""

import json
import os
import signal

import psutil
import pytest
from harness import until

from sagalab.lab.directory import LabDirectory
from sagalab.lab.processes import CHILD, SAGALAB
from sagalab.lab.processes.supervisor import Child, supervising

# An app that reports on its process while it is imported, and goes no further.
APP = """
import atexit, json, os, random, sys, time

atexit.register(print, "ran atexit")
seen = {"hash": hash("saga"), "random": random.random(), "cwd": os.getcwd(), "edition": EDITION}
seen |= {"who": os.environ["WHO"], "digits": sys.get_int_max_str_digits()}
print(json.dumps(seen), flush=True)
if code := os.environ.get("EXIT"):
    sys.exit(int(code))
time.sleep(600)
"""


@pytest.fixture
async def supervisor(tmp_path):
    (tmp_path / "reporter.py").write_text(APP.replace("EDITION", "1"))
    async with supervising(LabDirectory(tmp_path)) as supervisor:
        supervisor.is_ready = True
        yield supervisor
        for child in supervisor.children.values():
            child.signal(signal.SIGKILL)


async def start(supervisor, directory, name, **variables):
    environment = os.environ | {"SAGALAB_APP": "reporter:app", "WHO": name, **variables}
    await supervisor.start(child := Child(name, [*SAGALAB, CHILD, name], environment, directory))
    return child


async def report(directory, name, number=0):
    log = directory / "logs" / f"{name}.log"
    await until(lambda: log.read_text().count("}\n") > number)
    return json.loads([line for line in log.read_text().splitlines() if "{" in line][number])


async def test_each_start_has_its_own_environment_app_and_random_state(supervisor, tmp_path):
    one, two = await start(supervisor, tmp_path, "one"), await start(supervisor, tmp_path, "two")
    first, other = await report(tmp_path, "one"), await report(tmp_path, "two")
    assert psutil.Process(one.pid).ppid() == psutil.Process(two.pid).ppid() != os.getpid()
    assert (first["who"], other["who"], first["cwd"]) == ("one", "two", str(tmp_path))
    assert first["random"] != other["random"]

    (tmp_path / "reporter.py").write_text(APP.replace("EDITION", "'second'"))
    killed = one.process
    one.signal(signal.SIGKILL)
    assert await killed.wait() == -signal.SIGKILL
    again = await report(tmp_path, "one", 1)
    assert (first["edition"], again["edition"]) == (1, "second")
    assert again["hash"] != first["hash"] or "PYTHONHASHSEED" in os.environ

    leaving = await start(supervisor, tmp_path, "leaving", EXIT="7")
    assert await leaving.process.wait() == 7
    assert "ran atexit" in (tmp_path / "logs/leaving.log").read_text()


async def test_pythons_own_variables_count_and_a_killed_server_is_replaced(supervisor, tmp_path):
    child = await start(supervisor, tmp_path, "one", PYTHONINTMAXSTRDIGITS="5000")
    assert (await report(tmp_path, "one"))["digits"] == 5000
    orphan = psutil.Process(child.pid)
    orphan.parent().kill()
    await report(tmp_path, "one", 1)
    await until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)
    child.signal(signal.SIGKILL)  # Now it is the turn of the server that was killed.
    assert (await report(tmp_path, "one", 2))["digits"] == 5000
