"""Keeps a lab's processes running, keeps their logs, and leaves none behind."""

import asyncio
import os
import signal
import subprocess
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.privacy import open_private
from ...shared.settings import Settings
from ...shared.values import parse_duration
from ..directory import LabDirectory
from . import CHILD, SAGALAB
from .fork_server import ForkedProcess, fork

# The watchdog leads the children's process group, and kills the group when the supervisor's end of
# its pipe closes. That happens even on kill -9 and, unlike a parent-death signal, works on macOS.
_WATCHDOG = "trap '' HUP INT TERM; read _; kill -s KILL 0"
# How long a process may take to end, on top of the grace that it gives its calls.
STOP_S_MAX = 5.0
RESTART_S_MAX = 5.0
# A lab's coordinators, participants and inspector are forked. Anything else is started as it is.
_FORKED = [(*SAGALAB, CHILD), (*SAGALAB, "ui")]
# When nats-server crashes, it gives the cause in such a line, and a stack trace after it.
_GO_CRASH = ("panic: ", "fatal error: ")


class Running(Protocol):
    @property
    def pid(self) -> int: ...
    @property
    def returncode(self) -> int | None: ...
    def send_signal(self, number: int, /) -> None: ...
    async def wait(self) -> int: ...


def send_signal(process: Running, number: int) -> None:
    """Does nothing to a process that has ended."""
    if process.returncode is not None:
        return
    with suppress(ProcessLookupError):
        if isinstance(process, asyncio.subprocess.Process):
            # In Python 3.11 its own method can reap a process that has just ended. asyncio then
            # prints a warning, and reports 255 in place of the exit code.
            os.kill(process.pid, number)
        else:
            process.send_signal(number)


@dataclass
class Child:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    cwd: Path | None = None
    # For one of sagalab's own processes: its settings, its role, and a coordinator's saga types.
    settings: Settings | None = None
    role: str = ""
    saga_types: Sequence[str] = ()
    process: Running | None = None
    restarts: int = 0
    paused: bool = False
    # Where this process's output begins in the log, which also has that of earlier runs.
    log_offset: int = 0
    # Set whenever the process dies. An injected crash clears it to keep the process down.
    may_restart: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process and self.process.returncode is None else None

    @property
    def stop_grace_s(self) -> float:
        return parse_duration(self.environment.get("SAGALAB_STOP_GRACE") or 0)

    def signal(self, number: int) -> None:
        if self.process:
            send_signal(self.process, number)


# Starts a child's process, with its output going to the file.
Starter = Callable[[Child, IO[str]], Awaitable[Running]]


class _RealStarter:
    def __init__(self, group: int) -> None:
        self._group = group
        self._forks: Counter[tuple[str, ...]] = Counter()

    async def __call__(self, child: Child, log: IO[str]) -> Running:
        return await self._fork(child, log.fileno()) or await asyncio.create_subprocess_exec(
            *child.command,
            env=child.environment,
            cwd=child.cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=self._group,
        )

    async def _fork(self, child: Child, log: int) -> ForkedProcess | None:
        command = tuple(child.command)
        if command[: len(SAGALAB) + 1] not in _FORKED:
            return None
        # Two servers take turns, so that a second copy of a process, or its next start, has another
        # hash seed. With one seed, a lab would hide code that depends on the order of a set.
        server = self._forks[command] % 2
        self._forks[command] += 1
        arguments = command[len(SAGALAB) :]
        return await fork(arguments, child.environment, child.cwd, log, self._group, server=server)


class Supervisor:
    def __init__(self, directory: LabDirectory, starter: Starter) -> None:
        self.children: dict[str, Child] = {}
        # Until this is set, a child's exit is an error of set-up and not a crash to recover from.
        self.is_ready = False
        self.failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # Called whenever a child dies, so that an injected crash can keep it down.
        self.on_death: Callable[[Child, int], None] = lambda child, pid: None
        self._directory = directory
        self._starter = starter
        self._keepers: dict[str, asyncio.Task[None]] = {}

    async def start(self, child: Child) -> None:
        self.children[child.name] = child
        await self._spawn(child)
        self._keepers[child.name] = asyncio.create_task(self._keep(child))

    async def stop(self, names: Sequence[str]) -> None:
        """Ask the processes to stop, and kill those that do not stop in time."""
        children = [self.children[name] for name in names]
        for child in children:
            if keeper := self._keepers.pop(child.name, None):
                keeper.cancel()
            child.signal(signal.SIGTERM)
            child.signal(signal.SIGCONT)
        exits = [asyncio.create_task(c.process.wait()) for c in children if c.process]
        if exits:
            grace_s = max(child.stop_grace_s for child in children)
            await asyncio.wait(exits, timeout=grace_s + STOP_S_MAX)
            for child in children:
                child.signal(signal.SIGKILL)
            await asyncio.wait(exits)
        self.publish()

    def publish(self) -> None:
        self._directory.write_processes(
            {
                child.name: {
                    "pid": child.pid,
                    "state": "down" if not child.pid else "paused" if child.paused else "running",
                    "restarts": child.restarts,
                }
                for child in self.children.values()
            }
        )

    async def _spawn(self, child: Child) -> None:
        with open_private(self._log_path(child), "a") as log:
            child.log_offset = os.fstat(log.fileno()).st_size
            try:
                child.process = await self._starter(child, log)
            except OSError as error:
                problem = f"cannot start {child.name}: {child.command[0]}: {error.strerror}"
                raise SagalabError(problem) from None
        child.paused = False
        self.publish()

    async def _keep(self, child: Child) -> None:
        wait_s = 0.0
        while child.process:
            started_at, code = monotonic(), await child.process.wait()
            self.publish()
            if not self.is_ready:
                return self._fail(child)
            child.may_restart.set()
            self.on_death(child, child.process.pid)
            # A process that exits by itself soon after starting would probably do so again at once.
            gave_up = code >= 0 and monotonic() - started_at < RESTART_S_MAX
            wait_s = min(max(2 * wait_s, 0.1), RESTART_S_MAX) if gave_up else 0.0
            await asyncio.sleep(wait_s)
            await child.may_restart.wait()
            child.restarts += 1
            await self._spawn(child)

    def last_words(self, child: Child) -> str:
        """Why a process has ended, as far as its log says."""
        output = self._log_path(child).read_bytes()[child.log_offset :]
        return _cause_of_exit(output.decode(errors="replace"))

    def _fail(self, child: Child) -> None:
        cause = self.last_words(child)
        if not self.failed.done():
            self.failed.set_exception(SagalabError(f"{child.name} did not start: {cause}"))

    def _log_path(self, child: Child) -> Path:
        return self._directory.logs / f"{child.name}.log"


def _cause_of_exit(output: str) -> str:
    lines = output.strip().splitlines() or ["it said nothing"]
    crashes = (line for line in lines if line.startswith(_GO_CRASH))
    return next(crashes, lines[-1].removeprefix("error: "))


@contextmanager
def watched_group() -> Iterator[int]:
    """A process group that is killed when the block ends, or when this process does."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, process_group=0
    ) as dog:
        yield dog.pid


@asynccontextmanager
async def supervising(
    directory: LabDirectory, starter: Starter | None = None
) -> AsyncIterator[Supervisor]:
    directory.logs.mkdir(exist_ok=True)
    with ExitStack() as stack:
        starter = starter or _RealStarter(stack.enter_context(watched_group()))
        supervisor = Supervisor(directory, starter)
        try:
            yield supervisor
        finally:
            # Brokers last, so that coordinators can release their leases.
            brokers = [name for name in supervisor.children if name.startswith("broker")]
            await supervisor.stop([name for name in supervisor.children if name not in brokers])
            await supervisor.stop(brokers)
