"""Processes of the depot on a bare broker, with the test in the coordinator's place."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack

import pytest
from harness import PATIENCE_S, TESTS, until
from pydantic import SecretStr

from sagalab.lab.app import load_app
from sagalab.lab.conform.caller import action_id, calling
from sagalab.lab.directory import LabDirectory
from sagalab.lab.processes.supervisor import Child, supervising
from sagalab.lab.scenarios.launch import environment_for
from sagalab.lab.status.status import process_status, queue_depth
from sagalab.services.runtime import queries
from sagalab.shared.faults.injector import REFRESH_S
from sagalab.shared.faults.rules import Armed, Rule
from sagalab.shared.jetstream.broker import connect


class Depot:
    """Operations are named by their command, and each saga id has one of each."""

    def __init__(self, settings, supervisor, caller):
        self.settings = settings
        self.dir = settings.dir
        self.supervisor = supervisor
        self.caller = caller
        self.broker = caller.broker
        self.participant = load_app(settings).participants["depot"]
        self.operations = self.participant.operations

    async def start(self, node="depot"):
        ready = self.dir / f"ready-{node}"
        ready.unlink(missing_ok=True)
        environment = environment_for(self.settings.model_copy(update={"node": node}))
        command = [sys.executable, "-P", "-m", "sagalab.lab", "--child", "depot"]
        await self.supervisor.start(Child(node, command, environment))
        await until(lambda: ready.exists())

    async def send(self, kind, saga, about="store", **data):
        """`kind` is a command, a compensation, or "inquire"."""
        if kind == "inquire":
            message = self.caller.inquiry(self.operations[about], saga)
        elif kind == self.operations[kind].undo:
            message = self.caller.undo(self.operations[kind], saga)
        else:
            message = self.caller.command(self.operations[kind], saga, data)
        await self.caller.send("depot", message)
        return message

    async def reply_to(self, message):
        return await asyncio.wait_for(self.caller.reply_to(message), PATIENCE_S)

    async def ask(self, kind, saga, about="store", **data):
        reply = await self.reply_to(await self.send(kind, saga, about, **data))
        return reply.type, reply.data

    def query(self, name, **arguments):
        return queries.run(
            self.participant, self.settings, queries.QUERIES.question(name, arguments)
        )

    def effects(self, saga):
        return sorted(e.kind for e in self.query("books", prefix=f"conform/{saga}/")["effects"])

    def state(self, saga, command):
        """The recorded state of the action and of its compensation."""
        operation = action_id(self.operations[command], saga)
        return self.query("books", prefix=operation)["operations"].get(operation, ())[1:3]

    def calls(self, saga):
        """What the carrier was asked about a saga, and with which key."""
        lines = (self.dir / "calls").read_text() if (self.dir / "calls").exists() else ""
        return [tuple(line.split()) for line in lines.splitlines() if f"/{saga}/" in line]

    async def webhook(self, key, number, node="depot"):
        path = self.dir / f"webhook-{node}"
        answer = path.with_suffix(".answer")
        answer.unlink(missing_ok=True)
        path.with_suffix(".draft").write_text(f"{key} {number}")
        path.with_suffix(".draft").rename(path)
        return await until(lambda: answer.exists() and answer.read_text())

    async def fault(self, **rule):
        with LabDirectory(self.dir).board().editing() as plan:
            plan.numbers_used += 1
            checked = Rule.model_validate(rule)
            plan.rules.append(Armed(number=plan.numbers_used, rule=checked, since=time.time()))
        await asyncio.sleep(REFRESH_S)  # A process rereads a plan of this age.

    async def status(self):
        return await process_status(self.broker, "depot")

    async def drained(self):
        async def is_empty():
            queues = self.broker.names.commands("depot"), self.broker.names.inquiries("depot")
            return not any([(await queue_depth(self.broker, queue))[0] for queue in queues])

        await until(is_empty)

    def log(self, node="depot"):
        return (self.dir / "logs" / f"{node}.log").read_text()


@pytest.fixture
async def open_depot(nats):
    """`await open_depot(url)` starts no process yet. Without a URL, the store is SQLite."""
    async with AsyncExitStack() as stack:

        async def open_one(database_url=None, app="depot:app", **settings):
            settings = await nats(
                app=app,
                app_dir=TESTS / "apps",
                database_url=database_url and SecretStr(database_url),
                **{"poll_interval": "200ms", "lease": "2m", "call_timeout": "2m", **settings},
            )
            settings.dir /= "depot"
            settings.dir.mkdir()
            directory = LabDirectory(settings.dir)
            settings.faults = directory.faults
            supervisor = await stack.enter_async_context(supervising(directory))
            supervisor.is_ready = True
            broker = await stack.enter_async_context(connect(settings))
            return Depot(settings, supervisor, await stack.enter_async_context(calling(broker)))

        yield open_one


@pytest.fixture(params=["sqlite", "postgres"])
async def depot(request, open_depot):
    """One running process, on each store in turn."""
    url = request.param == "postgres" and request.getfixturevalue("postgres").new_database()
    depot = await open_depot(url or None)
    await depot.start()
    return depot
