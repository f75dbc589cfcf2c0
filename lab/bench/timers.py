"""Many timers that fall due in one second: whether all fire, how soon, and in how much memory."""

import asyncio
from collections.abc import Callable

from ...coordinator import Flow, Workflow
from ...coordinator.storage import queries
from ...shared import Message, SagalabError
from ...shared.host import wall_time
from ...shared.values import Json
from ..audit.rules import audit
from ..operating import actions
from ..scenarios.idle import wait_until_idle
from ..scenarios.launch import RunningLab
from .usage import cpu_s, memory_mb

# These fire at once. They warm the processes up, and show how long opening the others will take.
_TRIAL_MAX = 2000
_MARGIN = 1.25
_MARGIN_S = 2.0
_POLL_S = 0.2


class AlarmSet(Message, type="alarm.set"):
    due_s: float


class AlarmClock(Workflow, type="alarm"):
    request: AlarmSet

    async def run(self, flow: Flow) -> None:
        left_s = self.request.due_s - (await flow.now("set")).timestamp()
        await flow.sleep("ring", f"{max(left_s, 0.001):f}s")


app = [AlarmClock]


async def timers(lab: RunningLab, sagas: int, in_flight: int, say: Callable[[str], object]) -> Json:
    coordinator, trial = lab.spec.coordinators[0], min(sagas, _TRIAL_MAX)

    async def set_alarms(prefix: str, count: int, due_s: float) -> None:
        say(f"setting {count:,} timers")
        starts = ((AlarmSet(due_s=due_s + n / count), f"{prefix}-{n}") for n in range(count))
        await actions.start_sagas(lab.view, AlarmClock, starts, timeout_s=None)

    began = wall_time()
    await set_alarms("trial", trial, 0)
    await wait_until_idle(lab.view)
    due_s = wall_time() + _MARGIN * (wall_time() - began) * sagas / trial + _MARGIN_S
    await set_alarms("alarm", sagas, due_s)
    if (left_s := due_s - wall_time()) < 0:
        raise SagalabError("the timers fell due before all were set; run it on a quieter machine")
    say(f"waiting {left_s:.0f} s for them")
    await asyncio.sleep(left_s)

    say("firing")
    memory, cpu_before = [memory_mb(lab)[coordinator]], cpu_s(lab)[coordinator]
    while await lab.view.ask_saga("alarm", queries.next_due()):
        await asyncio.sleep(_POLL_S)
        memory.append(memory_mb(lab)[coordinator])
    took_s, used_s = wall_time() - due_s, cpu_s(lab)[coordinator] - cpu_before
    summary = await lab.view.ask_saga("alarm", queries.summary())
    records = (await lab.view.ask_saga("alarm", queries.progress()))["checkpoint"]
    return {
        "timers": sagas,
        "fired": summary["statuses"].get("completed", 0) - trial,
        "fired_again": records - 2 * (sagas + trial),
        "last_after_s": round(took_s, 1),
        "cpu_us_a_timer": round(1e6 * used_s / sagas),
        "coordinator_mb": {"before": memory[0], "most": max(memory)},
        "audit": (await audit(lab.view))["verdict"],
    }
