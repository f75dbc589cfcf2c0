"""A private PostgreSQL, on a socket in a folder of its own."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import PATIENCE_S


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self.folder, self._server = programs, folder, None
        self._as_user = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["--no-sync", "--auth=trust", "--username=test", "--no-locale", "-E", "UTF8"]
        initdb = [programs / "initdb", *options, "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_user)

    def start(self):
        # The tests end processes, not the machine, so nothing needs to reach the disk.
        options = ["-D", "data", "-k", self.folder, "-h", "", "-F"]
        self._server = subprocess.Popen([self._programs / "postgres", *options], **self._as_user)
        give_up_at = time.monotonic() + PATIENCE_S
        while subprocess.call([self._programs / "pg_isready", "-q", "-d", self.url("postgres")]):
            assert self._server.poll() is None and time.monotonic() < give_up_at
            time.sleep(0.05)

    def crash(self):
        """With no checkpoint: the next start recovers from the write-ahead log."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def run_beside(self, *command):
        """Start a program in the server's folder, as the server's user."""
        return subprocess.Popen(command, **self._as_user)

    def url(self, database):
        return f"postgresql://test@/{database}?host={self.folder}&port=5432"

    def new_database(self):
        import psycopg

        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg", reason="the extra sagalab[postgres] is not installed")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := debian[-1] if debian else shutil.which("initdb")):
        pytest.skip("PostgreSQL is not installed: there is no initdb")
    # Not under pytest's folder, which another user cannot enter and is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="pg-", dir="/tmp") as folder:
        server = Postgres(Path(initdb).resolve().parent, folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()
