"""Measurements of the real processes, with the gateway and synchronous=FULL."""

import asyncio
import math
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ...coordinator.storage import queries
from ...shared import SagalabError
from ...shared.contracts.purchase import PurchaseRequested
from ...shared.faults.rules import Rule
from ...shared.process import together
from ...shared.values import Json
from ..audit.rules import audit
from ..faults import arming
from ..operating import actions
from ..scenarios.idle import wait_until_idle
from ..scenarios.launch import RunningLab
from ..status.status import holder_status
from .usage import cpu_s, memory_mb, stored_bytes

Measure = Callable[[RunningLab, int, int, Callable[[str], object]], Awaitable[Json]]

WARM_UP_SAGAS = 20
IDLE_S = 20.0
_POLL_S = 0.01


async def wait_until_spread(lab: RunningLab) -> None:
    """The coordinator that starts first takes most partitions, and then hands some over."""
    while True:
        with suppress(SagalabError):
            status = await holder_status(lab.client.broker, lab.spec.saga_types[0])
            held = [len(node.get("partitions", ())) for node in status["nodes"]]
            if status["driving"] and max(held) - min(held) <= 1:
                return
        await asyncio.sleep(10 * _POLL_S)


async def throughput(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object], prefix: str = "p"
) -> Json:
    """A saga is timed from the client's first message until the client learns that it has ended."""
    await _drive(lab, "warm-up", WARM_UP_SAGAS, in_flight, lambda done: None)
    cpu_before, memory = cpu_s(lab), []

    def on_done(done: int) -> None:
        if done % math.ceil(sagas / 10) == 0:
            say(f"{done:,} of {sagas:,}")
            memory.append(memory_mb(lab))

    began = time.perf_counter()
    latencies = sorted(await _drive(lab, prefix, sagas, in_flight, on_done))
    seconds, cpu_after = time.perf_counter() - began, cpu_s(lab)
    say("auditing")
    await wait_until_idle(lab.view)
    findings = await audit(lab.view)
    return {
        "sagas": sagas,
        "in_flight": in_flight,
        "seconds": round(seconds, 3),
        "sagas_per_s": round(sagas / seconds, 1),
        "p50_ms": round(1000 * latencies[math.ceil(0.50 * sagas) - 1], 2),
        "p99_ms": round(1000 * latencies[math.ceil(0.99 * sagas) - 1], 2),
        "cpu_us_a_saga": {
            n: round(1e6 * (s - cpu_before[n]) / sagas) for n, s in cpu_after.items()
        },
        "coordinator_bytes_a_saga": round(stored_bytes(lab, "purchase") / (sagas + WARM_UP_SAGAS)),
        # At each tenth of the run.
        "memory_mb": {
            name: [sample[name] for sample in memory] for name in lab.supervisor.children
        },
        "audit": findings["verdict"],
    }


async def restart(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    """Leave sagas open with their deadlines armed, kill -9 the coordinator, and start one more."""
    await lab.supervisor.stop(["payment"])
    starts = ((PurchaseRequested(), f"p-{number + 1}") for number in range(sagas))
    saga, coordinator = lab.view.app.sagas["purchase"], lab.spec.coordinators[0]
    say(f"opening {sagas:,} sagas")
    await actions.start_sagas(lab.view, saga, starts, timeout_s=None)
    before = memory_mb(lab)[coordinator]
    child = lab.supervisor.children[coordinator]
    assert child.process
    died = child.process.wait()
    child.signal(signal.SIGKILL)
    began = time.perf_counter()
    await died
    await lab.client.start(saga, PurchaseRequested(), id="after-restart", timeout_s=None)
    seconds = time.perf_counter() - began
    return {
        "open": (await lab.view.ask_saga("purchase", queries.summary()))["open"],
        "coordinator_mb": max(before, memory_mb(lab)[coordinator]),
        "restart_to_first_commit_s": round(seconds, 2),
    }


async def takeover(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    """Kill the lease holder under load, and time how long the other coordinator takes
    to take over.
    """
    broker, under_way = lab.client.broker, asyncio.Event()

    def on_done(done: int) -> None:
        if 2 * done >= sagas:
            under_way.set()

    load = asyncio.create_task(_drive(lab, "p", sagas, in_flight, on_done))
    await under_way.wait()
    first = (await holder_status(broker, "purchase"))["holder"]
    armed = await arming.add_fault(
        lab.view, Rule.model_validate({"do": "crash", "process": first, "for": "1h"})
    )
    while True:
        with suppress(SagalabError):
            status = await holder_status(broker, "purchase", timeout_s=0.1)
            if status["holder"] != first and status["driving"]:
                break
        await asyncio.sleep(_POLL_S)
    killed_us = next(f.time_us for f in lab.view.firings() if f.number == armed.number)
    seconds = time.time() - killed_us / 1e6
    await load
    await wait_until_idle(lab.view)
    verdict = (await audit(lab.view))["verdict"]
    return {"lease_s": lab.settings.lease, "takeover_s": round(seconds, 2), "audit": verdict}


async def idle(lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]) -> Json:
    """The CPU that a persistent lab takes with nothing to do, its supervisor's included."""
    await _drive(lab, "p", WARM_UP_SAGAS, in_flight, lambda done: None)
    await asyncio.sleep(IDLE_S / 10)
    say(f"idling for {IDLE_S:.0f} s")
    before = cpu_s(lab)
    await asyncio.sleep(IDLE_S)
    shares = {name: 100 * (s - before[name]) / IDLE_S for name, s in cpu_s(lab).items()}
    return {
        "percent_of_a_core": round(sum(shares.values()), 2),
        "by_process": {name: round(share, 2) for name, share in shares.items()},
    }


MEASURES: dict[str, Measure] = {
    measure.__name__: measure for measure in (throughput, restart, takeover, idle)
}


async def _drive(
    lab: RunningLab, prefix: str, sagas: int, in_flight: int, on_done: Callable[[int], object]
) -> list[float]:
    saga, numbers = lab.view.app.sagas["purchase"], iter(range(1, sagas + 1))
    latencies: list[float] = []

    async def lane() -> None:
        for number in numbers:
            began = time.perf_counter()
            status = await lab.client.run(saga, PurchaseRequested(), id=f"{prefix}-{number}")
            if status != "completed":
                raise SagalabError(f"{prefix}-{number} ended as {status}, so the figures are void")
            latencies.append(time.perf_counter() - began)
            on_done(len(latencies))

    await together(*(lane() for _ in range(min(in_flight, sagas))))
    return latencies
