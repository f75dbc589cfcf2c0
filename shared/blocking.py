"""The one way to run blocking work that needs a thread of its own.

All other blocking work goes through `asyncio.to_thread`. A simulation takes both over, in its
loop's `run_in_executor`.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from .host import is_simulated

T = TypeVar("T")


class Worker(Executor):
    """One thread that runs jobs in order. Unlike a pool's, it cannot keep a process from ending."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = (
            SimpleQueue()
        )
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """A real loop's `run_in_executor` would take twice the CPU time for each job."""
        loop = asyncio.get_running_loop()
        if is_simulated():
            return loop.run_in_executor(self, work)
        if self._thread.ident is None:
            self._thread.start()
        future: asyncio.Future[T] = loop.create_future()
        self._jobs.put((work, future))
        return future

    def close(self) -> None:
        """The thread ends when the jobs that it has been given are done."""
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            work, future = job
            if future.cancelled():
                continue
            result = failure = None
            try:
                result = work()
            except BaseException as error:
                failure = error
            with suppress(RuntimeError):  # The loop has been closed meanwhile.
                future.get_loop().call_soon_threadsafe(_settle, future, result, failure)


def _settle(future: asyncio.Future[Any], result: object, failure: BaseException | None) -> None:
    if future.cancelled():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)
