"""A lab's broker, supervisor and links, in a simulated world."""

import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ...shared.errors import SagalabError, describe
from ...shared.host import hosted_by
from ..app import load_app
from ..directory import LabDirectory
from ..faults.link import Link
from ..processes import CHILD
from ..processes.brokers import Brokers
from ..processes.supervisor import Child, Supervisor
from ..scenarios.machine import Machine
from ..serve.serving import job_of
from .host import SimulatedHost
from .jetstream import NatsServer
from .process import Process
from .world import World

T = TypeVar("T")


class SimulatedMachine(Machine):
    is_simulated = True

    def __init__(self, world: World, directory: LabDirectory) -> None:
        self.world = world
        self.server = NatsServer(world)
        self.server.traffic.ignored += [bytes(directory.path.resolve())]
        self._directory = directory

    def run(self, main: Callable[[], Coroutine[Any, Any, T]], **limits: Any) -> T:
        with hosted_by(SimulatedHost(self.world, self._directory.path)), self._logging_to_files():
            return self.world.run(main, **limits)

    def brokers(
        self, count: int, stack: AsyncExitStack, *, sync_each_write: bool | None
    ) -> Brokers:
        if count > 1:
            raise SagalabError("a cluster of brokers cannot be simulated; use real processes")
        return _Brokers(self.server, syncs_each_write=sync_each_write is not False)

    @asynccontextmanager
    async def supervising(self, directory: LabDirectory) -> AsyncIterator[Supervisor]:
        directory.logs.mkdir(exist_ok=True)
        supervisor = _Supervisor(self, directory)
        try:
            yield supervisor
        finally:
            await supervisor.stop_all()

    async def link(self, name: str, broker_ports: Sequence[int]) -> Link:
        return _Link(self, name)

    @contextmanager
    def _logging_to_files(self) -> Iterator[None]:
        root = logging.getLogger()
        before = root.handlers, root.level
        root.handlers = [_LogFiles(self.world, self._directory)]
        root.setLevel(logging.INFO)
        try:
            yield
        finally:
            root.handlers = before[0]
            root.setLevel(before[1])


class _LogFiles(logging.Handler):
    def __init__(self, world: World, directory: LabDirectory) -> None:
        super().__init__()
        self._world, self._directory = world, directory
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        process = self._world.running
        if process.returncode is None and self._directory.logs.exists():
            record.created, record.msecs = divmod(process.time_ns() // 10**6, 1000)
            with (self._directory.logs / f"{process.name}.log").open("a") as file:
                print(self.format(record), file=file)


class _Brokers(Brokers):
    def __init__(self, server: NatsServer, *, syncs_each_write: bool) -> None:
        self.syncs_each_write = syncs_each_write
        self.names, self.ports, self.token = ["broker"], [server.port], "simulated"

    def command(self, name: str, lab: Path) -> list[str]:
        return []


class _Link(Link):
    def __init__(self, machine: SimulatedMachine, name: str) -> None:
        self.url, self._network, self._name = machine.server.url, machine.world.network, name

    def cut(self) -> None:
        self._network.cut(self._name)

    def mend(self) -> None:
        self._network.mend(self._name)

    def close(self) -> None:
        pass


class _Supervisor(Supervisor):
    def __init__(self, machine: SimulatedMachine, directory: LabDirectory) -> None:
        super().__init__(directory, 0)
        self._machine = machine

    async def _create(self, child: Child, log: Any) -> Process:
        if not child.command:
            return self._machine.world.spawn(child.name, self._machine.server.serve)
        if CHILD not in child.command:
            raise SagalabError(f"{child.name} is an external program, which cannot be simulated")
        return self._machine.world.spawn(child.name, partial(_serve, child))


async def _serve(child: Child) -> None:
    assert child.settings
    name, *saga_types = child.command[child.command.index(CHILD) + 1 :]
    try:
        await job_of(load_app(child.settings), name, child.settings, saga_types)
    except Exception as error:
        logging.error("%s", describe(error), exc_info=not isinstance(error, SagalabError))
        raise
