"""The event loop of one simulated process.

It has no selector and never runs by itself. The scheduler gives it a turn whenever it has callbacks
to run, and a turn takes no virtual time. Since each process has its own loop, freezing a process
means giving it no turns, and killing it means giving it none ever again.

looptime and async-solipsism also have loops on virtual time. Each of those owns its clock and runs
by itself, so several cannot share one, and a part of one cannot be frozen or killed.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from contextvars import Context, copy_context
from typing import Any, NoReturn, Protocol, TypeVarTuple

from .confinement import PROGRAM, SOCKET, Confined
from .errors import Killed
from .scheduler import Scheduler

Ts = TypeVarTuple("Ts")

# A process that always has another callback ready must let time pass, or it would starve the rest.
_CALLS_A_TURN_MAX = 2000
_BUSY_TURN_US = 1000
_BUSY_TURNS_MAX = 250
# How often a task may answer its cancellation by waiting for something else.
_CANCELLATIONS_MAX = 100


ProtocolFactory = Callable[[], asyncio.Protocol]


class Owner(Confined, Protocol):
    """The process that a loop belongs to, and through which it reaches all that is outside it."""

    name: str
    returncode: int | None

    def enter(self) -> None: ...
    def end(self, error: BaseException | None) -> None: ...
    def at_exit(self, release: Callable[[], object]) -> Callable[[], object]: ...
    def submit(
        self, executor: Executor | None, job: Callable[[], object]
    ) -> asyncio.Future[Any]: ...
    def listen(self, factory: ProtocolFactory, port: int) -> object: ...
    async def connect(self, factory: ProtocolFactory, host: str, port: int) -> object: ...


class Call:
    """A scheduled callback. It stands in for asyncio's handles, which only asyncio can run."""

    __slots__ = ("arguments", "callback", "context", "due_s")

    def __init__(
        self,
        callback: Callable[..., object],
        arguments: tuple[object, ...],
        context: Context | None,
        due_s: float = 0,
    ) -> None:
        self.callback: Callable[..., object] | None = callback
        self.arguments = arguments
        self.context = copy_context() if context is None else context
        self.due_s = due_s

    def cancel(self) -> None:
        self.callback, self.arguments = None, ()

    def cancelled(self) -> bool:
        return self.callback is None

    def when(self) -> float:
        return self.due_s


class _NumberedTask(asyncio.Task[Any]):
    """`TaskGroup` and `asyncio.wait` keep tasks in sets, whose order would depend on addresses."""

    def __init__(self, number: int, coroutine: Coroutine[Any, Any, Any], **options: Any) -> None:
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._number


class ProcessLoop(asyncio.BaseEventLoop):
    def __init__(self, process: Owner, scheduler: Scheduler) -> None:
        super().__init__()
        self.process = process
        self._scheduler = scheduler
        self._calls: deque[Call] = deque()
        # Holding every task keeps the garbage collector from unwinding those of a dead process.
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._tasks_made = 0
        self._has_turn = False
        self._busy_turns = 0
        self._is_held = False

    def hold(self) -> None:
        """Run nothing until `release`. Callbacks that become due meanwhile are kept."""
        self._is_held = True

    def release(self) -> None:
        self._is_held = False
        self._ask_for_turn(self._scheduler.now_us)

    def unwind(self) -> None:
        """Cancel every task, so that what it has opened is closed. No timer fires any more."""
        for _ in range(_CANCELLATIONS_MAX):
            if not self._tasks:
                break
            for task in list(self._tasks):
                task.cancel()
            self._is_held = False
            self._take_turn()
        self.close()

    def deliver(self, call: Call) -> None:
        """For the scheduler: a timer is due, or something has arrived from outside the process."""
        if call.callback is not None and self.process.returncode is None:
            self._calls.append(call)
            if not self._has_turn:
                self._take_turn()

    def _ask_for_turn(self, when_us: int) -> None:
        if not self._has_turn:
            self._has_turn = True
            self._scheduler.at(when_us, self._take_turn)

    def _take_turn(self, _: object = None) -> None:
        calls, self._has_turn = self._calls, True
        self.process.enter()
        for _ in range(_CALLS_A_TURN_MAX):
            if not calls or self._is_held:
                self._has_turn, self._busy_turns = False, 0
                return
            call = calls.popleft()
            if call.callback is None:
                continue
            try:
                call.context.run(call.callback, *call.arguments)
            except Killed:
                pass
            except SystemExit as error:
                self.process.end(error)
            except (Exception, asyncio.CancelledError) as error:
                message = f"Exception in callback {call.callback!r}"
                self.call_exception_handler({"message": message, "exception": error})
        self._has_turn, self._busy_turns = False, self._busy_turns + 1
        if self._busy_turns > _BUSY_TURNS_MAX:
            self.process.refuse("is busy without end, and never waits", "let its loop sleep")
        self._ask_for_turn(self._scheduler.now_us + _BUSY_TURN_US)

    # The rest is asyncio's interface.

    def time(self) -> float:
        return self._scheduler.now_us / 1e6

    def set_debug(self, enabled: bool) -> None:
        """Debug mode measures real time, and would make a run depend on the environment."""
        self._debug = False

    def is_running(self) -> bool:
        return self.process.returncode is None

    def call_soon(
        self, callback: Callable[[*Ts], object], *arguments: *Ts, context: Context | None = None
    ) -> Any:
        self._calls.append(call := Call(callback, arguments, context))
        if not self._has_turn:
            self._ask_for_turn(self._scheduler.now_us)
        return call

    # Blocking work runs only while its loop stands still, so there is nothing to guard against.
    call_soon_threadsafe = call_soon

    def call_at(
        self,
        when: float,
        callback: Callable[[*Ts], object],
        *arguments: *Ts,
        context: Context | None = None,
    ) -> Any:
        call, scheduler = Call(callback, arguments, context, when), self._scheduler
        if when != float("inf"):
            # Always a little late, as a real timer is. Code that sleeps for "the time that is left"
            # would otherwise be left with a rounding error for ever.
            due_us = int(max(when * 1e6, scheduler.now_us)) + 1
            scheduler.at(due_us, self.deliver, call)
        return call

    def call_later(
        self,
        delay: float,
        callback: Callable[[*Ts], object],
        *arguments: *Ts,
        context: Context | None = None,
    ) -> Any:
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        self._tasks_made += 1
        task = _NumberedTask(self._tasks_made, coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if self.is_running():
            super().call_exception_handler(context)

    def run_in_executor(
        self, executor: Any, func: Callable[[*Ts], Any], *arguments: *Ts
    ) -> asyncio.Future[Any]:
        return self.process.submit(executor, lambda: func(*arguments))

    async def create_connection(
        self, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        return await self.process.connect(protocol_factory, host, port)

    async def create_server(
        self, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        return self.process.listen(protocol_factory, port)

    def _refuse_socket(self, *arguments: Any, **options: Any) -> NoReturn:
        self.process.refuse(*SOCKET)

    def _refuse_program(self, *arguments: Any, **options: Any) -> NoReturn:
        self.process.refuse(*PROGRAM)

    add_reader = add_writer = _refuse_socket  # type: ignore[assignment]
    sock_connect = sock_accept = sock_recv = _refuse_socket
    create_unix_connection = create_unix_server = create_datagram_endpoint = _refuse_socket
    subprocess_exec = subprocess_shell = _refuse_program
