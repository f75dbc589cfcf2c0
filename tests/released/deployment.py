"""A broker and `sagalab serve` processes in one folder, under a release's real code or today's."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

from harness import PATIENCE_S, SAGALAB, TESTS, sagalab, until

from sagalab.coordinator import Client
from sagalab.lab.processes.nats_binary import find_nats_server
from sagalab.lab.processes.ports import reserved_port
from sagalab.shared import Settings


class Deployment:
    def __init__(self, folder, stack, *, server=None, **settings):
        port = stack.enter_context(reserved_port())
        self.folder, self._stack, self._running = folder, stack, {}
        self._url = f"nats://127.0.0.1:{port}"
        # Where the installed release is. None stands for today's code.
        self.release_path = None
        self.environment = {
            f"SAGALAB_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in {"app_dir": str(TESTS), **settings}.items()
        }
        address = ("-a", "127.0.0.1", "-p", str(port))
        self._broker = [server or find_nats_server(), "-js", "-sd", "broker", *address]

    async def start_broker(self):
        async def answers():
            async with self.client() as client:
                return await client.broker.js.account_info()

        self._start("broker", self._broker, {})
        await until(answers)

    def serve(self, name, what, *flags, **environment):
        """Its stores are in the directory `name`."""
        command = [*SAGALAB, "serve", what, "--dir", name, "--node", name, *flags]
        self._start(name, command, self._installed() | environment)

    async def stop(self, *names):
        """These, or all but the broker."""
        stopping = [self._running.pop(name) for name in names or self._running.keys() - {"broker"}]
        for process in stopping:
            process.terminate()
        await until(lambda: all(process.poll() is not None for process in stopping))

    def run(self, module, *arguments):
        """Run one of the application's modules as a program."""
        paths = filter(None, [self.release_path, self.environment["SAGALAB_APP_DIR"]])
        environment = os.environ | self._installed() | {"PYTHONPATH": ":".join(map(str, paths))}
        command = [sys.executable, "-P", "-m", module, *arguments]
        subprocess.run(command, cwd=self.folder, env=environment, check=True, timeout=PATIENCE_S)

    def client(self):
        return Client.connect(Settings(nats_url=self._url))

    async def cli(self, *arguments):
        return await sagalab(*arguments, "--json", cwd=self.folder, env=self._installed())

    async def todays_cli(self, *arguments):
        """Whatever release is installed."""
        environment = self.environment | {"SAGALAB_NATS_URL": self._url}
        return await sagalab(*arguments, "--json", cwd=self.folder, env=environment)

    async def stored(self, directory):
        """By id, the sagas that today's code finds in a directory's files."""
        command = ("list", "--dir", directory, "--json")
        listed = await sagalab(*command, cwd=self.folder, env=self.environment)
        return {saga["id"]: saga for saga in listed.json["sagas"]} if listed.out else {}

    def back_up(self, *stores):
        """Into the directory `copies`, as the manual says."""
        (self.folder / "copies").mkdir()
        for store in stores:
            with closing(sqlite3.connect(store)) as db:
                db.execute("VACUUM INTO ?", (str(self.folder / "copies" / store.name),))

    def _installed(self):
        code = {"PYTHONPATH": str(self.release_path)} if self.release_path else {}
        return self.environment | code | {"SAGALAB_NATS_URL": self._url}

    def _start(self, name, command, environment):
        process = subprocess.Popen(command, cwd=self.folder, env=os.environ | environment)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        self._running[name] = process
