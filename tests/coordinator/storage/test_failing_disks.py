"""A full or damaged disk, on a node or on the broker, is named with its remedy."""

import sqlite3
from contextlib import closing

import psutil
import pytest
from harness import until

from sagalab.coordinator.sagas import Purchase
from sagalab.lab.status.status import status
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested

QUICK = {"poll_interval": "100ms"}
needs_rlimit = pytest.mark.skipif(
    not hasattr(psutil.Process, "rlimit"), reason="only Linux can limit another process's files"
)


def limit_files(lab, name, size):
    limits = (size, psutil.RLIM_INFINITY)
    psutil.Process(lab.children[name].pid).rlimit(psutil.RLIMIT_FSIZE, limits)


async def problems(lab, words):
    async def found():
        return [problem for problem in (await status(lab.view))["problems"] if words in problem]

    return await until(found)


@needs_rlimit
async def test_a_holder_that_cannot_write_hands_over_to_a_node_that_can(lab):
    lab = await lab({**QUICK, "lease": "1h"}, processes={"coordinators": 2, "stores": "separate"})
    full = (await lab.status())["holder"]
    limit_files(lab, full, 0)
    await lab.purchase(3, timeout_s=1)
    await lab.status(when=lambda status: status["holder"] != full)
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 3


@needs_rlimit
async def test_status_check_fails_whenever_work_cannot_move(lab):
    lab = await lab(QUICK)
    await lab.purchase()
    await lab.settle()
    ran = await lab.cli("status", "--check")
    assert (ran.code, ran.out.splitlines()[-1]) == (0, "Work can move.")

    await lab.stop("payment")
    await problems(lab, "payment: no process takes its commands")
    await lab.stop("coordinator-1")
    await problems(lab, "purchase: no coordinator answers")

    limit_files(lab, "broker", 1)
    with pytest.raises(SagalabError):
        await lab.purchase(timeout_s=0.5)
    limit_files(lab, "broker", psutil.RLIM_INFINITY)
    await problems(lab, "stopped storing in sagalab_log_purchase after a failed write")
    ran = await lab.cli("status", "--check")
    assert ran.code == 1 and "then restart it" in " ".join(ran.out.split())

    await lab.stop("broker")
    for name in ("broker", "payment", "coordinator-1"):
        await lab.start(name)

    async def is_well():
        return not (await status(lab.view))["problems"]

    await until(is_well)


def zero_table(path, table):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,)
        ).fetchone()
    with path.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))


async def test_a_damaged_store_is_called_damaged_and_is_rebuilt_as_advised(lab):
    lab = await lab(QUICK)
    store = lab.dir / "purchase.saga.db"
    await lab.purchase(3)
    await lab.settle()
    await lab.stop("coordinator-1")
    zero_table(store, "sagas")
    await lab.start("coordinator-1")
    await lab.client.start(Purchase, PurchaseRequested(), id="p-4", timeout_s=2)
    stall = (await lab.status(when=lambda status: status["stall"]))["stall"]
    assert "the file is damaged" in stall["error"] and "move the file away" in stall["mend"]

    await lab.stop("coordinator-1")
    for size in (store.stat().st_size // 3, 0):
        for log in lab.dir.glob("purchase.saga.db-*"):
            log.unlink()
        with store.open("r+b") as file:
            file.truncate(size)
        ran = await lab.cli("status")
        assert ran.code == 1 and "move the file away" in " ".join(ran.out.split()), ran
        settings = lab.running.settings
        broker = ("--nats-url", settings.nats_url, "--nats-token")
        ran = await lab.cli("serve", "coordinator", *broker, settings.nats_token.get_secret_value())
        assert "the file is damaged" in ran.error

    store.unlink()
    await lab.start("coordinator-1")
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 4
