"""What a story can do to its simulated lab."""

import asyncio
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from ...coordinator import Client, Saga, Schedule
from ...services import Participant
from ...shared import Settings
from ...shared.errors import SagalabError, describe, explain, suggest
from ...shared.faults.rules import Rule
from ...shared.host import monotonic, wall_time
from ...shared.values import parse_duration
from ..app import App, load_app
from ..audit.rules import AuditResult, audit
from ..faults.arming import add_fault, release_faults
from ..operating.schedules import Action, steer
from ..processes.supervisor import Child
from ..scenarios.launch import READY_S_MAX, RunningLab, children_of, wait_ready
from ..scenarios.scenario import Scenario
from ..scenarios.spec import LabSpec, build_spec
from ..status.schedules import ListedSchedule, list_schedules
from .app_errors import AppErrors
from .machine import SimulatedMachine
from .waiting import Calendar

Parts = Sequence[type[Saga] | Participant | Schedule]


class SimulatedLab:
    def __init__(self, machine: SimulatedMachine, lab: RunningLab, errors: AppErrors) -> None:
        self.client: Client = lab.client
        # By the monotonic clock: when the story was last seen in `advance`.
        self.advanced_at = monotonic()
        self._machine = machine
        self._lab = lab
        self._errors = errors
        self._spec = lab.spec

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(wall_time(), UTC)

    async def advance(self, duration: str | timedelta) -> None:
        """Let time pass. It returns once all that was due has happened."""
        seconds = seconds_of("advance", duration)
        if self.advanced_at > monotonic():
            raise SagalabError("advance: another call of it is under way, and there is one clock")
        self.advanced_at = float("inf")
        try:
            await Calendar(self._machine.world.scheduler, self._lab.view).advance(seconds)
        finally:
            self.advanced_at = monotonic()
        await self._errors.check()

    async def audit(self) -> AuditResult:
        """The JSON of `sagalab audit`."""
        return await audit(self._lab.view)

    async def schedules(self) -> list[ListedSchedule]:
        """The JSON of `sagalab schedule list`."""
        return await list_schedules(self._lab.view)

    async def schedule(self, action: Action, name: str, *, due: str | None = None) -> None:
        """As `sagalab schedule ACTION NAME`."""
        await steer(self._lab.view, name, action, due)

    async def fault(self, rule: Mapping[str, Any]) -> None:
        """Add a rule. Its `at` counts from now."""
        try:
            checked = Rule.model_validate(rule)
        except ValidationError as error:
            raise SagalabError(f"fault: {explain(error)}") from None
        await add_fault(self._lab.view, checked)

    async def heal(self) -> None:
        """End all faults."""
        await release_faults(self._lab.view, clear=True)

    async def crash(self, process: str, *, stays_down: bool = False) -> None:
        """As kill -9. It starts again at once or, if it stays down, at `restart` or `deploy`."""
        child = self._child(process)
        child.signal(signal.SIGKILL)
        await self._lab.supervisor.stop([child.name])
        if not stays_down:
            await self._start([child])

    async def restart(self, process: str) -> None:
        """Stop a process in good order if it runs, and start it."""
        child = self._child(process)
        await self._lab.supervisor.stop([child.name])
        await self._start([child])

    async def deploy(self, app: Parts, *, options: Mapping[str, Any] | None = None) -> None:
        """Stop the coordinators and participants, and start them with other code.

        Each saga and participant replaces the one of its name, and the rest stay. A saga that is
        replaced has only the schedules that come with it. If a process refuses the code, this
        raises with the cause, and the story may deploy again.
        """
        lab, old = self._lab, self._spec
        scenario = old.scenario.model_copy(
            update={"options": old.scenario.options | dict(options or {})}
        )
        merged = _overlaid(old.app, load_app(old.given, app))
        spec = spec_of(scenario, old.given, merged)
        await self._errors.check()
        await lab.supervisor.stop([*old.coordinators, *old.participants])

        self._spec, self._machine.app = spec, spec.app
        self._machine.deploys += 1
        lab.view.app, lab.view.saga_types = spec.app, spec.saga_types
        lab.view.participants = spec.participants
        assert lab.view.manifest
        lab.view.manifest.sagas, lab.view.manifest.participants = spec.saga_types, spec.participants
        lab.directory.write_manifest(lab.view.manifest)
        settings = lab.settings.model_copy(update={"options": spec.settings.options})
        await self._start(children_of(spec, settings, {}))

    def _child(self, name: str) -> Child:
        children = self._lab.supervisor.children
        if name == "coordinator" and len(self._spec.coordinators) == 1:
            name = self._spec.coordinators[0]
        if name not in children:
            raise SagalabError(f"there is no process {name!r}; {suggest(name, children)}")
        return children[name]

    async def _start(self, children: Sequence[Child]) -> None:
        """Wait until they serve, unless something else keeps them from it."""
        supervisor, world = self._lab.supervisor, self._machine.world
        first = len(world.processes)
        for child in children:
            await supervisor.start(child)
        running = [name for name, child in supervisor.children.items() if child.pid]
        if "broker" not in running:
            return
        coordinators = [name for name in self._spec.coordinators if name in running]
        awaited = replace(
            self._spec,
            coordinators=coordinators,
            saga_types=self._spec.saga_types if coordinators else [],
            participants=[name for name in self._spec.participants if name in running],
        )
        ready = asyncio.create_task(wait_ready(awaited, self.client.broker))
        gives_up_at = monotonic() + READY_S_MAX
        try:
            while not ready.done() and monotonic() < gives_up_at:
                await asyncio.wait([ready], timeout=0.1)
                for process in world.processes[first:]:
                    if error := process.error:
                        cause = describe(error)
                        raise SagalabError(f"{process.name} did not start: {cause}") from error
        finally:
            ready.cancel()


def spec_of(scenario: Scenario, settings: Settings, app: App) -> LabSpec:
    if not app.default_sagas:
        raise SagalabError("the app holds no saga: give a list of sagas and participants")
    spec = build_spec(scenario, settings, persistent=True, simulated=True, app=app)
    for operation in app.operations(spec.saga_types):
        if operation.name not in app.participants[operation.participant].handlers:
            raise SagalabError(
                f"{operation.participant} has no handler for {operation.name}: "
                "add the participant that serves it to the app"
            )
    return spec


def seconds_of(name: str, duration: str | timedelta) -> float:
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise SagalabError(f"{name}: {error}") from None


def _overlaid(old: App, new: App) -> App:
    kept = [one for one in old.schedules if one.saga.definition.type not in new.default_sagas]
    return App(
        old.sagas | {name: new.sagas[name] for name in new.default_sagas},
        old.participants | {name: new.participants[name] for name in new.default_participants},
        list(dict.fromkeys([*old.default_sagas, *new.default_sagas])),
        list(dict.fromkeys([*old.default_participants, *new.default_participants])),
        [*kept, *new.schedules],
    )
