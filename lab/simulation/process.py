"""One life of a simulated process. A restart is a new `Process` with the same name."""

import asyncio
import fcntl
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import Context
from typing import Any, NoReturn

from ...shared.errors import SagalabError
from .errors import Killed
from .loop import ProcessLoop, ProtocolFactory
from .network import Network
from .scheduler import Scheduler
from .threads import DELAY_S_MEAN, Threads

Main = Callable[[], Coroutine[Any, Any, Any]]


# Above any real pid, so that a simulated one in a run's files never names a real process.
_FIRST_PID = 5_000_001


class Kernel:
    """What all processes share."""

    # The one whose code is running.
    running: "Process"

    def __init__(self, scheduler: Scheduler, network: Network) -> None:
        self.scheduler = scheduler
        self.network = network
        self.thread_delay_s_mean = DELAY_S_MEAN
        # Every life of every process, in the order of their starts.
        self.processes: list[Process] = []
        # The process that last locked each file descriptor.
        self.lock_holders: dict[int, Process] = {}

    def spawn(self, name: str, main: Main) -> "Process":
        process = Process(self, name, _FIRST_PID + len(self.processes), main)
        self.processes.append(process)
        return process


class Process:
    """To whoever starts it, it looks like one of asyncio's subprocesses."""

    def __init__(self, kernel: Kernel, name: str, pid: int, main: Main) -> None:
        self.name = name
        self.pid = pid
        self.returncode: int | None = None
        # What it has ended on, if that was an exception.
        self.error: BaseException | None = None
        # How far its calendar is ahead of the true one. It can be changed at any time.
        self.skew_s = 0.0
        # What tells its code from that of another deploy.
        self.deployment = "simulated"
        # For the ids that its code makes.
        self.dice = kernel.scheduler.dice(f"ids of {pid}")
        self.loop = ProcessLoop(self, kernel.scheduler)
        self.threads = Threads(
            self.loop, kernel.scheduler.dice(f"threads of {pid}"), kernel.thread_delay_s_mean
        )
        self._kernel = kernel
        self._at_exit: dict[Callable[[], object], None] = {}
        # A process inherits no context variables from the one that starts it.
        self.main = Context().run(lambda: self.loop.create_task(main(), name=name))
        self.main.add_done_callback(self._on_main_done)

    def time_ns(self) -> int:
        """Its own idea of the date."""
        return 1000 * (self._kernel.scheduler.calendar_us + round(self.skew_s * 1e6))

    def sleep(self, seconds: float) -> None:
        """In place of `time.sleep`. Outside blocking work, it holds up every process."""
        if not self.threads.sleep(seconds):
            self._kernel.scheduler.now_us += int(seconds * 1e6) + 1

    def freeze(self) -> None:
        self.loop.hold()

    def thaw(self) -> None:
        if self.returncode is None:
            self.loop.release()

    def terminate(self) -> None:
        """Ask it to stop, by cancelling its main task. A frozen process hears of it later."""
        self.loop.call_soon(self.main.cancel)

    def kill(self) -> None:
        """None of its code runs again, not even a `finally`, until the simulation is over."""
        self._exit(-signal.SIGKILL)

    def send_signal(self, number: int) -> None:
        actions = {
            signal.SIGKILL: self.kill,
            signal.SIGTERM: self.terminate,
            signal.SIGSTOP: self.freeze,
            signal.SIGCONT: self.thaw,
        }
        actions[signal.Signals(number)]()

    def die(self) -> NoReturn:
        """Kill it from its own code.

        The calling stack has to unwind, but by then the process has lost its connections and its
        threads, and nothing that it awaits returns.
        """
        self.kill()
        raise Killed

    def end(self, error: BaseException | None) -> None:
        if self.returncode is None:
            self.error = error
            self._exit(2 if isinstance(error, SagalabError) else 1 if error else 0)

    async def wait(self) -> int:
        """For another process to await."""
        if self.returncode is None:
            exited = asyncio.Event()
            self.at_exit(exited.set)
            await exited.wait()
        assert self.returncode is not None
        return self.returncode

    def at_exit(self, release: Callable[[], object]) -> Callable[[], object]:
        """Free something however the process ends, as an operating system would.

        Returns the function that withdraws this.
        """
        self._at_exit[release] = None
        return lambda: self._at_exit.pop(release, None)

    # The rest is for its loop, and for confinement.py.

    def submit(self, executor: Executor | None, job: Callable[[], object]) -> asyncio.Future[Any]:
        return self.threads.submit(executor, job)

    def listen(self, factory: ProtocolFactory, port: int) -> object:
        return self._kernel.network.listen(self.loop, factory, port)

    async def connect(self, factory: ProtocolFactory, host: str, port: int) -> object:
        return await self._kernel.network.connect(self.loop, factory, host, port)

    def note_lock(self, descriptor: int) -> None:
        self._kernel.lock_holders[descriptor] = self

    def refuse(self, deed: str, remedy: str) -> NoReturn:
        self._kernel.scheduler.refuse(f"{self.name} {deed}, which cannot be simulated; {remedy}")

    def enter(self) -> None:
        """Make it the process whose code is running."""
        self._kernel.running = self
        asyncio._set_running_loop(self.loop)

    def _on_main_done(self, main: asyncio.Task[Any]) -> None:
        self.end(None if main.cancelled() else main.exception())

    def _exit(self, returncode: int) -> None:
        if self.returncode is not None:
            return
        self.returncode = returncode
        self.loop.hold()
        for release in reversed(list(self._at_exit)):
            release()
        for descriptor, holder in list(self._kernel.lock_holders.items()):
            if holder is self:
                with suppress(OSError):  # It may have closed the file since.
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                del self._kernel.lock_holders[descriptor]
