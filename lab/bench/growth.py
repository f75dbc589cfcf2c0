"""What a store that has grown costs a search by label, and what a retention leaves on each disk."""

import asyncio
import sqlite3
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ...shared.database import reading
from ...shared.errors import SagalabError
from ...shared.jetstream.pull import RENEW_S
from ...shared.values import Json
from ..reading.filters import Filters, select
from ..scenarios.launch import RunningLab
from .purchases import Measure, throughput

_SAGAS_A_CUSTOMER, _SEARCHES, _ROWS_A_COMMIT = 10, 21, 10_000
_ROUNDS, _POLL_S = 4, 1.0
_LEFT_IN_A_STREAM = 5
# A participant that is idle looks this often whether its files need scrubbing.
_SCRUBBED_S = RENEW_S + 2
_NUMBERS = "WITH RECURSIVE n(i) AS (SELECT ?1 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?2)"


async def labels(lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]) -> Json:
    """The search of `list`, through the broker. Each customer has ten sagas, all in one region."""
    (store, *_), customers = lab.directory.stores("purchase"), max(1, sagas // _SAGAS_A_CUSTOMER)
    say("filling the store")
    await asyncio.to_thread(_add_labelled, store, sagas, customers)
    figures: Json = {"sagas": sagas}
    for name, others in (("customer", []), ("region_and_customer", ["region=eu"])):
        times_ms = []
        for number in range(_SEARCHES):
            wanted = Filters(label=[*others, f"customer=c-{number * customers // _SEARCHES}"])
            began = time.perf_counter()
            found = (await select(lab.view, wanted, None, limit=50)).found
            times_ms.append(round(1000 * (time.perf_counter() - began), 1))
        figures[name] = {
            "found": found["total"],
            "median_ms": statistics.median(times_ms),
            "slowest_ms": max(times_ms),
        }
    return figures


def _add_labelled(store: Path, sagas: int, customers: int) -> None:
    """Only the rows that a search reads, in small transactions beside the holder's own."""
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        for first in range(0, sagas, _ROWS_A_COMMIT):
            numbers = first, min(sagas, first + _ROWS_A_COMMIT)
            db.execute(
                f"{_NUMBERS} INSERT INTO sagas"
                " SELECT 'p-' || i, 0, 'completed', 1, 0, 0, '', 0, i, i, 0, 0, 0, 0 FROM n",
                numbers,
            )
            db.execute(
                f"{_NUMBERS} INSERT INTO parts SELECT 'p-' || i, 'labels',"
                " json_object('customer', 'c-' || (i % ?3), 'region', 'eu') FROM n",
                (*numbers, customers),
            )


async def retention(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    """Rounds of equal size. The first makes the room that sagas need until they are pruned."""
    if not lab.settings.retention:
        raise SagalabError("give a short retention too, such as --retention 2s")
    each, sizes = max(1, sagas // _ROUNDS), []
    for number in range(_ROUNDS):
        figures = await throughput(lab, each, in_flight, say, prefix=f"r{number}")
        say("waiting for the retention")
        sizes.append(await _sizes_once_pruned(lab))
    count = each * (_ROUNDS - 1)
    growth = {name: round((size - sizes[0][name]) / count) for name, size in sizes[-1].items()}
    return {
        "sagas_per_s": figures["sagas_per_s"],
        "bytes_a_saga": growth,
        "audit": figures["audit"],
    }


async def _sizes_once_pruned(lab: RunningLab) -> Counter[str]:
    (store, *_), names = lab.directory.stores("purchase"), lab.client.broker.names
    while True:
        await asyncio.sleep(_POLL_S)
        with reading(store) as db:
            has_data = db.execute("SELECT 1 FROM parts LIMIT 1").fetchall()
        streams = [names.log("purchase"), names.journal("purchase")]
        states = [(await lab.client.broker.js.stream_info(one.stream)).state for one in streams]
        if not has_data and all(state.messages <= _LEFT_IN_A_STREAM for state in states):
            break
    await asyncio.sleep(_SCRUBBED_S)
    sizes = Counter[str]()
    for path in sorted(lab.directory.path.glob("*.db*")):
        if (name := path.name.partition(".")[0]) in ("purchase", *lab.spec.participants):
            sizes[name] += path.stat().st_size
    # Each stream's files also have up to 8 MB of dead space, which would hide the trend.
    sizes["broker"] = (await lab.client.broker.js.account_info()).storage
    return sizes


MEASURES: dict[str, Measure] = {"labels": labels, "retention": retention}
