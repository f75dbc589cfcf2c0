"""The benchmark's workflows, and what it measures on them."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import closing
from itertools import product

from ...coordinator import Abort, Flow, Workflow
from ...coordinator.storage import queries
from ...coordinator.storage.schema import store_path
from ...services.reservation import reservation
from ...shared import Message
from ...shared.contracts.purchase import RESERVE, Reserve
from ...shared.database import connect_reader
from ...shared.values import Json
from ..audit.rules import audit
from ..operating import actions
from ..scenarios.idle import wait_until_idle
from ..scenarios.launch import RunningLab
from .usage import memory_mb, stored_bytes

SIZES = (100, 1000)
_POLL_S = 0.02


class BulkOrdered(Message, type="bulk.ordered"):
    lines: int = 0
    in_parallel: bool = False
    needs_approval: bool = False


class Approval(Message, type="bulk.approved"):
    approved: bool = True


class BulkOrder(Workflow, type="bulk"):
    request: BulkOrdered
    operations = (RESERVE,)
    receives = (Approval,)

    async def run(self, flow: Flow) -> None:
        order = self.request
        lines = (flow.step(f"line-{n}", RESERVE, Reserve(quantity=1)) for n in range(order.lines))
        if order.in_parallel:
            await flow.all(lines)
        else:
            for line in lines:
                await line
        if order.needs_approval:
            approval = await flow.receive("approval", Approval, timeout="3d")
            if approval is None or not approval.approved:
                raise Abort("not approved")


app = [BulkOrder, reservation]


async def steps(lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]) -> Json:
    """The time and disk for each step of a short workflow and of a long one, one saga at a time.

    With a restart, the time runs on through the kill -9, less what it takes to start a process.
    """
    await lab.client.run(BulkOrder, BulkOrdered(lines=SIZES[0]), id="warm-up")
    figures: Json = {}
    for in_parallel, restarts, size in product((False, True), (False, True), SIZES):
        name = f"{size} {'parallel' if in_parallel else 'in sequence'}"
        name += ", restarted" if restarts else ""
        say(name)
        await wait_until_idle(lab.view)
        bytes_before, began = stored_bytes(lab, "bulk"), time.perf_counter()
        saga_id, order = f"b-{len(figures)}", BulkOrdered(lines=size, in_parallel=in_parallel)
        running = asyncio.create_task(lab.client.run(BulkOrder, order, id=saga_id))
        down_s = await _restart_halfway(lab, saga_id, size) if restarts else 0.0
        await running
        figures[name] = {
            "ms_a_step": round(1000 * (time.perf_counter() - began - down_s) / size, 2),
            "bytes_a_step": round((stored_bytes(lab, "bulk") - bytes_before) / size),
        }
    await wait_until_idle(lab.view)
    return figures | {"audit": (await audit(lab.view))["verdict"]}


async def waiting(
    lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]
) -> Json:
    """The coordinator's memory with this many workflows that wait for a person."""
    say(f"opening {sagas:,} workflows")
    order = BulkOrdered(lines=1, needs_approval=True)
    starts = ((order, f"b-{number}") for number in range(sagas))
    await actions.start_sagas(lab.view, BulkOrder, starts, timeout_s=None)
    await wait_until_idle(lab.view, settled=False)
    found = await lab.view.sagas(queries.sagas(waiting_for="approval", limit=0), "bulk")
    return {"waiting": found["total"], "coordinator_mb": memory_mb(lab)[lab.spec.coordinators[0]]}


async def _restart_halfway(lab: RunningLab, saga_id: str, size: int) -> float:
    """Returns how long the coordinator was down."""
    with closing(connect_reader(store_path(lab.settings.dir, "bulk"))) as db:
        query = "SELECT count(*) FROM history WHERE saga = ?"
        while db.execute(query, (saga_id,)).fetchone()[0] < size / 2:
            await asyncio.sleep(_POLL_S / 10)
        term, began = db.execute("SELECT term FROM control").fetchall(), time.perf_counter()
        lab.supervisor.children[lab.spec.coordinators[0]].signal(signal.SIGKILL)
        while db.execute("SELECT term FROM control").fetchall() == term:
            await asyncio.sleep(_POLL_S)
    return time.perf_counter() - began
