"""A scenario, or a test's story, played in a simulated lab."""

import asyncio
import math
import sys
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar
from unittest.mock import patch

from ...coordinator.storage import queries
from ...shared import SagalabError, Settings
from ...shared.values import Json, parse_duration
from ..audit.rules import AuditResult, audit
from ..directory import LabDirectory
from ..scenarios.idle import check_idle, wait_until_idle
from ..scenarios.launch import RunningLab, launch
from ..scenarios.scenario import Scenario
from ..scenarios.spec import build_spec
from .machine import SimulatedMachine
from .waiting import advance
from .world import BEGINS, World

T = TypeVar("T")


class SimulatedLab:
    def __init__(self, machine: SimulatedMachine, lab: RunningLab) -> None:
        self.client = lab.client
        self._machine = machine
        self._lab = lab

    async def advance(self, duration: str) -> None:
        # A holder reads the broker's clock whenever it renews its lease.
        notice_s = self._lab.settings.lease / 3 + 0.1
        scheduler = self._machine.world.scheduler
        await advance(scheduler, parse_duration(duration), self._next_due, notice_s)
        await asyncio.sleep(0.1)
        with suppress(TimeoutError):
            await asyncio.wait_for(wait_until_idle(self._lab.view, settled=False), 10)

    async def audit(self) -> AuditResult:
        return await audit(self._lab.view)

    async def crash(self, name: str) -> None:
        """Kill a process. The supervisor starts it again."""
        process = self._lab.supervisor.children[name].process
        assert process
        process.send_signal(9)
        await process.wait()

    async def _next_due(self) -> float:
        view = self._lab.view
        if not await check_idle(view, settled=False):
            return 0
        try:
            times = [await view.ask_saga(one, queries.next_due()) for one in view.saga_types]
        except SagalabError:
            return 0
        return min((time for time in times if time), default=math.inf)


def simulate(
    app: Sequence[object],
    story: Callable[[SimulatedLab], Awaitable[T]],
    *,
    seed: int = 0,
    faults: Sequence[Json] = (),
    begins: datetime = BEGINS,
    **tables: Any,
) -> T:
    module = ModuleType("sagalab_simulated")
    vars(module)["app"] = list(app)
    tables |= {"app": f"{module.__name__}:app", "seed": seed, "fault": list(faults)}
    with tempfile.TemporaryDirectory() as path, patch.dict(sys.modules, {module.__name__: module}):
        directory = LabDirectory(Path(path))
        spec = build_spec(Scenario.parse(tables), Settings(), persistent=True)
        machine = SimulatedMachine(World(seed, begins=begins), directory)

        async def the_story() -> T:
            async with launch(spec, directory, machine) as lab:
                return await story(SimulatedLab(machine, lab))

        return machine.run(the_story)
