"""What docs/deployment.md says about syncing and backups."""

import asyncio
import os
import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from harness import PATIENCE_S, REPOSITORY, until
from pydantic import SecretStr

from sagalab.lab.processes.brokers import Brokers, url_of
from sagalab.shared import Settings
from sagalab.shared.jetstream.broker import connect


@pytest.mark.broker("newest", "2.10")
@pytest.mark.skipif(not shutil.which("strace"), reason="strace counts the server's syncs")
@pytest.mark.parametrize("sync_each_write", [True, False])
async def test_the_server_syncs_each_write_only_when_told_to(tmp_path, stack, sync_each_write):
    brokers, calls = Brokers(1, stack, sync_each_write=sync_each_write), tmp_path / "calls"
    strace = ["strace", "-fy", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", calls]
    server = subprocess.Popen([*strace, *brokers.command("broker", tmp_path)], process_group=0)
    try:
        await asyncio.wait_for(brokers.wait_listening(), PATIENCE_S)
        settings = Settings(nats_url=url_of(brokers.ports), nats_token=SecretStr(brokers.token))
        async with connect(settings) as broker:
            await broker.ensure(log := broker.names.log("purchase"))
            for _ in range(20):
                await broker.js.publish(log.subject, b"record", timeout=PATIENCE_S)
        syncs = calls.read_text().count(".blk>")  # The files that hold a stream's messages.
        assert syncs >= 20 if sync_each_write else syncs < 5
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the documented command is sqlite3")
async def test_the_documented_backup_ends_under_load_and_can_be_restored(lab, tmp_path):
    manual = (REPOSITORY / "docs/deployment.md").read_text()
    (command,) = re.findall(r"`(umask 077; sqlite3 FILE [^`]+)`", manual)
    lab, copy = await lab(), tmp_path / "copy.db"
    store = lab.dir / "purchase.saga.db"
    await lab.stop("coordinator-1")
    with closing(sqlite3.connect(store)) as db:  # So large that a commit comes during the copy.
        db.execute("CREATE TABLE ballast AS SELECT zeroblob(100000000)")
    await lab.start("coordinator-1")
    await lab.purchase()
    await lab.saga("p-1", status="completed")
    stop = asyncio.Event()

    async def load():
        placed = 1
        while not stop.is_set():
            placed += len(await lab.purchase(20, rate=50))
        return placed

    loading = asyncio.create_task(load())
    await lab.saga("p-2")
    command = command.replace("FILE", str(store)).replace("COPY", str(copy))
    with subprocess.Popen(["bash", "-c", command]) as backup:
        try:
            await until(lambda: backup.poll() is not None)
        finally:
            backup.kill()
            stop.set()
            placed = await loading
    assert (backup.returncode, copy.stat().st_mode & 0o777) == (0, 0o600)

    await lab.stop("coordinator-1")
    for suffix in ("-wal", "-shm"):
        store.with_name(store.name + suffix).unlink(missing_ok=True)
    copy.replace(store)
    await lab.start("coordinator-1")
    await lab.status(when=lambda s: s["summary"]["statuses"].get("completed") == placed)
    assert (await lab.settle())["verdict"] == "pass"
