"""The one way to run blocking work that needs a thread of its own.

All other blocking work goes through `asyncio.to_thread`. Both end in the loop's `run_in_executor`,
which is where a simulation takes over.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Worker(Executor):
    """One thread that runs jobs in order. Unlike a pool's, it cannot keep a process from ending."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self, work)

    def close(self) -> None:
        """The thread ends when the jobs that it has been given are done."""
        self._jobs.put(None)

    def submit(self, work: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        if self._thread.ident is None:
            self._thread.start()
        future: Future[Any] = Future()
        self._jobs.put((work, future))
        return future

    def _work(self) -> None:
        while job := self._jobs.get():
            work, future = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
