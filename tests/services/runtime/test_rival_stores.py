"""Two deployments in one namespace, each with a store of its own for the same participant."""

import asyncio
import json
import signal
import sqlite3
from contextlib import AsyncExitStack, closing, nullcontext, suppress

import pytest
from harness import PATIENCE_S, until

from sagalab.services import run_participant
from sagalab.shared import SagalabError
from sagalab.shared.jetstream.kv import KvValue

REFUSAL = r"depot is already served from another store in namespace sagalab, .*--namespace"


@pytest.fixture
async def rival(tmp_path, monkeypatch):
    """`rival(depot, "name")` serves the depot from a SQLite store in a directory of that name."""

    async def end(task):
        task.cancel()
        with suppress(asyncio.CancelledError, SagalabError):
            await task

    async with AsyncExitStack() as stack:

        def start(depot, name):
            (tmp_path / name).mkdir(exist_ok=True)
            monkeypatch.setattr(depot.participant, "open_resource", nullcontext)
            own = {"dir": tmp_path / name, "node": name, "database_url": None}
            settings = depot.settings.model_copy(update=own)
            task = asyncio.create_task(run_participant(depot.participant, settings))
            stack.push_async_callback(end, task)
            return task

        yield start


async def is_refused(task):
    with pytest.raises(SagalabError, match=REFUSAL):
        await asyncio.wait_for(task, PATIENCE_S)


async def rewrite_registry_as_0_1_0(broker):
    cell = KvValue(broker, broker.names.registry)
    revision, value = await cell.read()
    known = {key: json.loads(value)[key] for key in ("sagas", "participants")}
    assert await cell.swap(revision, json.dumps(known).encode())


async def test_a_second_store_is_refused_while_the_first_is_live(depot, rival):
    await until(depot.status)
    await is_refused(rival(depot, "second"))

    child = depot.supervisor.children["depot"]
    child.signal(signal.SIGSTOP)
    await is_refused(rival(depot, "second"))
    child.signal(signal.SIGKILL)
    await until(lambda: child.restarts)
    assert (await depot.ask("store", "a"))[0] == "depot.succeeded"
    assert depot.effects("a") == ["store"] and child.restarts == 1

    await rewrite_registry_as_0_1_0(depot.broker)
    await is_refused(rival(depot, "second"))

    await depot.supervisor.stop(["depot"])
    rival(depot, "second")
    assert (await depot.ask("store", "b"))[0] == "depot.succeeded"
    assert depot.effects("b") == []


async def test_a_copy_of_a_sqlite_store_is_another_store(open_depot, rival, tmp_path):
    depot = await open_depot()
    await depot.start()
    await until(depot.status)
    (tmp_path / "copy").mkdir()
    with closing(sqlite3.connect(depot.dir / "depot.db")) as db:
        db.execute("VACUUM INTO ?", (str(tmp_path / "copy" / "depot.db"),))
    await is_refused(rival(depot, "copy"))


@pytest.mark.broker
async def test_of_stores_that_start_at_the_same_moment_exactly_one_serves(open_depot, rival):
    depot = await open_depot()
    tasks = {name: rival(depot, name) for name in ("one", "two", "three")}
    await until(lambda: sum(task.done() for task in tasks.values()) >= 2)
    assert (await depot.ask("store", "a"))[0] == "depot.succeeded"
    ended = [task for task in tasks.values() if task.done()]
    assert len(ended) == 2
    for task in ended:
        await is_refused(task)
