"""A lab's broker, supervisor and links, in a simulated world."""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
)
from functools import cached_property, partial
from typing import IO, Any, TypeVar

from ...shared import Settings
from ...shared.errors import SagalabError, describe
from ...shared.faults.rules import Rule
from ...shared.host import hosted_by
from ...shared.privacy import open_private
from ..app import App, load_app
from ..directory import LabDirectory
from ..faults.link import Link
from ..processes.brokers import BrokerSet
from ..processes.supervisor import Child, Running, Supervisor, supervising
from ..reading.view import LabView
from ..scenarios.machine import Machine
from ..scenarios.scenario import Simulation
from ..serve.logs import formatter_for
from ..serve.serving import job_of
from .brokers import SimulatedBrokers
from .faults import struck
from .host import SimulatedHost
from .jetstream import NatsServer
from .waiting import Calendar
from .world import World

T = TypeVar("T")

# A run must have had the time to see that it is over, or it would leap to its `run_for`.
_QUIET_S = 1.5


class SimulatedMachine(Machine):
    is_simulated = True
    _brokers: SimulatedBrokers
    _calendar: Calendar

    def __init__(self, world: World, directory: LabDirectory) -> None:
        self.world = world
        self.server = NatsServer(world)
        self.server.traffic.ignored += [bytes(directory.path.resolve())]
        self._directory = directory
        self._host = SimulatedHost(world, directory.path)
        # What processes run from their next start, in place of the app that their settings name.
        self.app: App | None = None
        self.deploys = 0

    def run(self, main: Callable[[], Coroutine[Any, Any, T]], **limits: Any) -> T:
        with hosted_by(self._host), self._logging_to_files():
            return self.world.run(main, **limits)

    def tune(self, simulation: Simulation) -> None:
        self.world.set_latencies(simulation.latency, simulation.disk_latency)
        self.server.clock_tick_s = simulation.clock_tick
        self._host.limit_max = simulation.limits or self._host.limit_max

    def struck(self, rule: Rule, name: str) -> AbstractContextManager[None]:
        return struck(self.world, self.server, rule, name)

    def brokers(
        self, count: int, stack: AsyncExitStack, *, sync_each_write: bool | None
    ) -> BrokerSet:
        syncs = sync_each_write is not False
        self._brokers = SimulatedBrokers(self.world, self.server, count, syncs_each_write=syncs)
        return self._brokers

    def supervising(self, directory: LabDirectory) -> AbstractAsyncContextManager[Supervisor]:
        return supervising(directory, self._start)

    async def link(self, name: str, broker_ports: Sequence[int]) -> Link:
        return _Link(self, name)

    @contextmanager
    def skipping_idle_time(self, view: LabView) -> Iterator[None]:
        self._calendar = Calendar(self.world.scheduler, view, quiet_s=_QUIET_S)
        skipping = asyncio.create_task(self._calendar.advance(math.inf))
        try:
            yield
        finally:
            if not skipping.cancel():
                skipping.result()

    def skipping_nothing(self) -> AbstractContextManager[None]:
        return self._calendar.held()

    async def _start(self, child: Child, log: IO[str]) -> Running:
        if child.name in self._brokers.names:
            return self._brokers.start(child.name)
        if not child.settings:
            raise SagalabError(f"{child.name} is an external program, which cannot be simulated")
        process = self.world.spawn(child.name, partial(_serve, child, child.settings, self.app))
        process.deployment = f"{child.settings.app} {self.deploys}"
        return process

    @contextmanager
    def _logging_to_files(self) -> Iterator[None]:
        root, own = logging.getLogger(), logging.getLogger("sagalab")
        before = root.handlers, own.level
        root.handlers = [_LogFiles(self.world, self._directory)]
        own.setLevel(logging.INFO)
        try:
            yield
        finally:
            root.handlers = before[0]
            own.setLevel(before[1])


class _LogFiles(logging.Handler):
    def __init__(self, world: World, directory: LabDirectory) -> None:
        super().__init__()
        self._world, self._directory = world, directory

    @cached_property
    def _log_format(self) -> str:
        return self._directory.settings().log_format

    def emit(self, record: logging.LogRecord) -> None:
        process = self._world.running
        if process.returncode is None and self._directory.logs.exists():
            record.created = process.time_ns() / 1e9
            record.msecs = process.time_ns() // 10**6 % 1000
            with open_private(self._directory.logs / f"{process.name}.log", "a") as file:
                print(formatter_for(process.name, self._log_format).format(record), file=file)


class _Link:
    def __init__(self, machine: SimulatedMachine, name: str) -> None:
        self.url, self._network, self._name = machine.server.url, machine.world.network, name

    def cut(self) -> None:
        self._network.cut(self._name)

    def mend(self) -> None:
        self._network.mend(self._name)

    def close(self) -> None:
        pass


async def _serve(child: Child, settings: Settings, app: App | None) -> None:
    try:
        await job_of(app or load_app(settings), child.role, settings, child.saga_types)
    except Exception as error:
        logging.error("%s", describe(error), exc_info=not isinstance(error, SagalabError))
        raise
