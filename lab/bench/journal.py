"""What the journal costs: a follower's CPU, the broker's disk, and a start during a snapshot."""

import asyncio
import itertools
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ...shared.contracts.purchase import PurchaseRequested
from ...shared.values import Json
from ..audit.followers import differences
from ..scenarios.idle import wait_until_idle
from ..scenarios.launch import RunningLab
from ..status.status import holder_status
from .purchases import WARM_UP_SAGAS, Measure, throughput

# For `snapshot`, each of `--sagas` stands for this much of the store, so the default gives 1 GB.
BYTES_A_SAGA = 100_000
_ROW_BYTES = 1000
_STARTS_BEFORE = 200


async def follower(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    figures = await throughput(lab, sagas, in_flight, say)
    broker, cpu = lab.client.broker, figures["cpu_us_a_saga"]
    holder = str((await holder_status(broker, "purchase"))["holder"])
    (other, *_) = (name for name in lab.spec.coordinators if name != holder)
    # The messages that a snapshot has replaced were as large, on average, as those that are left.
    disk = {}
    for name, channel in (("log", broker.names.log), ("journal", broker.names.journal)):
        state = (await broker.js.stream_info(channel("purchase").stream)).state
        disk[name] = round(state.bytes / state.messages * state.last_seq / (sagas + WARM_UP_SAGAS))
    return {
        "sagas_per_s": figures["sagas_per_s"],
        "holder_cpu_us_a_saga": cpu[holder],
        "follower_cpu_us_a_saga": cpu[other],
        "follower_share": round(cpu[other] / max(cpu[holder], 1), 2),
        "broker_bytes_a_saga": disk,
        "audit": "fail" if [*differences(lab.directory)] else figures["audit"],
    }


async def snapshot(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    """One start after another, before a snapshot and until a moment after it."""
    (store, *_), numbers = lab.directory.stores("purchase"), itertools.count(1)
    saga = lab.view.app.sagas["purchase"]

    async def start_ms() -> float:
        began = time.perf_counter()
        await lab.client.start(saga, PurchaseRequested(), id=f"p-{next(numbers)}", timeout_s=None)
        return round(1000 * (time.perf_counter() - began), 1)

    say("filling the store")
    await asyncio.to_thread(_add_ballast, store, sagas * BYTES_A_SAGA)
    before = [await start_ms() for _ in range(_STARTS_BEFORE)]
    say("taking a snapshot")
    began, during = time.perf_counter(), []
    trim = asyncio.create_task(lab.client.checkpoints(saga).trim(reason="benchmark"))
    while not trim.done():
        during.append(await start_ms())
    await trim
    seconds = time.perf_counter() - began
    during += [await start_ms() for _ in range(_STARTS_BEFORE)]
    await wait_until_idle(lab.view)
    return {
        "store_mb": round(store.stat().st_size / 1e6),
        "snapshot_s": round(seconds, 1),
        "slowest_start_before_ms": max(before[1:]),
        "starts_during": len(during) - _STARTS_BEFORE,
        "slowest_start_during_ms": max(during),
    }


def _add_ballast(store: Path, size: int) -> None:
    """In small transactions, so that the holder's own commits get their turn."""
    thousand_rows = f"""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
        INSERT INTO ballast SELECT randomblob({_ROW_BYTES}) FROM n
    """
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute("CREATE TABLE ballast (filling BLOB)")
        for _ in range(size // (1000 * _ROW_BYTES)):
            db.execute(thousand_rows)


MEASURES: dict[str, Measure] = {"follower": follower, "snapshot": snapshot}
