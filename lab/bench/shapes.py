"""Large workflows of five shapes. Ten times the size should cost about ten times as much."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ...coordinator import Abort, Flow, StepRefused, Workflow
from ...services import Call, Participant, Refused
from ...shared import Message, Nothing, Operation, SagalabError
from ...shared.values import Json
from ..scenarios.idle import wait_until_idle
from ..scenarios.launch import RunningLab, wait_ready
from .usage import cpu_s, memory_mb, stored_bytes

Shape = Literal["parallel steps", "undone steps", "caught refusals", "timers", "inbox messages"]

SIZES: dict[Shape, int] = {
    "parallel steps": 200,
    "undone steps": 200,
    "caught refusals": 50,
    "timers": 150,
    "inbox messages": 10,
}
GROWTH = 10
_NOTE_BYTES = 30_000
_MEMORY_POLL_S = 0.02


class Tick(BaseModel):
    is_refused: bool = False


TICK = Operation("clerk", "tick", Tick, undo="untick")
clerk = Participant("clerk")


@clerk.action(TICK)
def tick(command: Tick, call: Call) -> Refused | None:
    return Refused("as the command asks") if command.is_refused else None


@clerk.undo(TICK)
def untick(command: Tick, result: Nothing, call: Call) -> None:
    """An action leaves nothing to undo but the record that the participant keeps of it."""


class Begin(Message, type="shape.begin"):
    shape: Shape
    size: int


class Note(Message, type="shape.note"):
    text: str


class End(Message, type="shape.end"):
    pass


class Shaped(Workflow, type="shaped", version=1):
    request: Begin
    operations = (TICK,)
    receives = (Note, End)

    async def run(self, flow: Flow) -> None:
        numbers = range(self.request.size)
        match self.request.shape:
            case "parallel steps":
                await flow.all(flow.step(f"step-{n}", TICK, Tick()) for n in numbers)
            case "undone steps":
                for n in numbers:
                    await flow.step(f"step-{n}", TICK, Tick())
                raise Abort("every step is to be undone")
            case "caught refusals":
                for n in numbers:
                    refused = flow.step(f"refused-{n}", TICK, Tick(is_refused=True))
                    with suppress(StepRefused):
                        await flow.all([refused, flow.step(f"step-{n}", TICK, Tick())])
            case "timers":
                await flow.all(flow.sleep(f"timer-{n}", "1s") for n in numbers)
            case "inbox messages":
                await flow.receive("end", End)  # The notes stay unread.


app = [Shaped, clerk]


class Cost(NamedTuple):
    """What one workflow costs the coordinator."""

    cpu_ms: float
    stored_kb: float
    peak_mb: int


async def shapes(lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]) -> Json:
    figures: Json = {}
    for shape, size in SIZES.items():
        say(shape)
        # The system counts CPU time in hundredths of a second, too coarsely for one small workflow.
        small = await _cost(lab, shape, size, times=GROWTH)
        large = await _cost(lab, shape, GROWTH * size, times=1)
        figures[f"{size} {shape}"] = small._asdict()
        figures[f"{GROWTH * size} {shape}"] = large._asdict() | {
            "cpu_times": round(large.cpu_ms / small.cpu_ms, 1) if small.cpu_ms else None,
            "stored_times": round(large.stored_kb / small.stored_kb, 1),
        }
    return figures


async def _cost(lab: RunningLab, shape: Shape, size: int, *, times: int) -> Cost:
    """On a new coordinator, since a process keeps the memory that an earlier workflow took."""
    coordinator = lab.spec.coordinators[0]
    await lab.supervisor.stop([coordinator])
    await lab.supervisor.start(lab.supervisor.children[coordinator])
    await wait_ready(lab.spec, lab.client.broker)
    await _run(lab, shape, 1, [f"{size}-warm-up"])
    cpu_before, bytes_before = cpu_s(lab)[coordinator], stored_bytes(lab, "shaped")
    running = asyncio.create_task(_run(lab, shape, size, [f"{size}-{n}" for n in range(times)]))
    peak_mb = 0
    while not running.done():
        await asyncio.wait([running], timeout=_MEMORY_POLL_S)
        peak_mb = max(peak_mb, memory_mb(lab).get(coordinator, 0))
        if lab.supervisor.children[coordinator].restarts:
            running.cancel()
            raise SagalabError(f"the coordinator died of {size:,} {shape}, at {peak_mb:,} MB")
    running.result()
    cpu_ms = 1000 * (cpu_s(lab)[coordinator] - cpu_before) / times
    stored_kb = (stored_bytes(lab, "shaped") - bytes_before) / 1000 / times
    return Cost(round(cpu_ms, 1), round(stored_kb, 1), peak_mb)


async def _run(lab: RunningLab, shape: Shape, size: int, names: list[str]) -> None:
    """Run a workflow for each name, one after another."""
    client, expected = lab.client, "cancelled" if shape == "undone steps" else "completed"
    for name in names:
        saga_id = f"{shape.replace(' ', '-')}-{name}"
        await client.start(Shaped, Begin(shape=shape, size=size), id=saga_id, timeout_s=None)
        if shape == "inbox messages":
            for message in (*[Note(text="x" * _NOTE_BYTES)] * size, End()):
                receipt = await client.send(Shaped, saga_id, message, timeout_s=None)
                if not receipt.accepted:
                    raise SagalabError(f"{saga_id} refused a message: {receipt.note}")
        if (status := await client.wait(Shaped, saga_id)) != expected:
            raise SagalabError(f"{saga_id} ended as {status}, so the figures are void")
    await wait_until_idle(lab.view)
