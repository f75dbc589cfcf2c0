"""Blocking work, on real threads that run only while everything else stands still.

A job begins after a seeded delay, runs to its end in no virtual time, and its result arrives after
another delay. So a kill can fall before a commit, or between the commit and the news of it.

The threads are real for three reasons: a job can sleep in virtual time, which is how a handler
hangs; a SQLite connection stays on the thread that opened it; and a job that really blocks is
noticed by the thread that waits for it.
"""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from random import Random
from typing import Any

from . import confinement
from .errors import Killed
from .loop import ProcessLoop

DELAY_S_MEAN = 0.0005
# In real time.
JOB_S_MAX = 60.0

_Job = tuple[Callable[[], object], asyncio.Future[Any]]


class Threads:
    """The threads of one process. An executor only names a thread; it is never asked to run."""

    def __init__(self, loop: ProcessLoop, dice: Random, delay_s_mean: float) -> None:
        self._loop = loop
        self._delay_s = partial(dice.expovariate, 1 / delay_s_mean)
        self._all: list[_Thread] = []
        self._pool: list[_Thread] = []
        self._of_executor = weakref.WeakKeyDictionary[Executor, _Thread]()

    def submit(self, executor: Executor | None, work: Callable[[], object]) -> asyncio.Future[Any]:
        """An executor's jobs run one after the other. Those without one wait for no other."""
        future = self._loop.create_future()
        if self._loop.is_running():
            thread = self._free_thread() if executor is None else self._thread_of(executor)
            thread.add((work, future))
        return future

    def sleep(self, seconds: float) -> bool:
        """Suspend the job that calls this. False if the caller is not a job."""
        thread = threading.current_thread()
        if isinstance(thread, _Thread):
            thread.sleep(seconds)
        return isinstance(thread, _Thread)

    def close(self) -> None:
        for thread in self._all:
            thread.close()

    def _free_thread(self) -> "_Thread":
        if not (thread := next((one for one in self._pool if one.is_free), None)):
            self._pool.append(thread := self._new_thread())
        return thread

    def _thread_of(self, executor: Executor) -> "_Thread":
        if executor not in self._of_executor:
            # A thread whose executor is gone is used again, so that they do not pile up.
            taken = {*self._of_executor.values(), *self._pool}
            spare = (one for one in self._all if one.is_free and one not in taken)
            self._of_executor[executor] = next(spare, None) or self._new_thread()
        return self._of_executor[executor]

    def _new_thread(self) -> "_Thread":
        self._all.append(_Thread(self._loop, self._delay_s))
        with confinement.lifted():
            self._all[-1].start()
        return self._all[-1]


class _Thread(threading.Thread):
    def __init__(self, loop: ProcessLoop, delay_s: Callable[[], float]) -> None:
        super().__init__(name=f"simulated {loop.process.name}", daemon=True)
        self._loop = loop
        self._delay_s = delay_s
        # The first is the one that is under way.
        self._jobs: deque[_Job] = deque()
        # What the loop is to do when it gets control back.
        self._then: Callable[[], object] = lambda: None
        self._is_closed = self._is_stuck = False
        # Each side releases the other's lock and then waits for its own.
        self._may_run, self._has_paused = threading.Lock(), threading.Lock()
        self._may_run.acquire()
        self._has_paused.acquire()

    @property
    def is_free(self) -> bool:
        return not self._jobs

    def add(self, job: _Job) -> None:
        self._jobs.append(job)
        if len(self._jobs) == 1:
            self._later(self._begin)

    def close(self) -> None:
        self._is_closed = True
        if not self._is_stuck:
            self._may_run.release()
            self.join(JOB_S_MAX)

    def _later(self, callback: Callable[[], object]) -> None:
        self._loop.call_later(self._delay_s(), callback)

    def _begin(self) -> None:
        if self._jobs[0][1].cancelled():
            self._next()
        else:
            self._resume()

    def _resume(self) -> None:
        if self._is_closed:  # The world has ended, and a killed process's loop is unwinding.
            return
        self._is_stuck = True
        self._may_run.release()
        if not self._has_paused.acquire(timeout=JOB_S_MAX):
            self._loop.process.refuse(
                f"has blocked a thread for {JOB_S_MAX:g} s of real time",
                "nothing else runs meanwhile, so it must not wait for anything",
            )
        self._is_stuck = False
        self._then()

    def _finish(self, result: object, error: BaseException | None) -> None:
        future = self._jobs[0][1]
        if isinstance(error, StopIteration):  # A future cannot hold it.
            error = RuntimeError("blocking work raised StopIteration")
        if not future.done():
            future.set_exception(error) if error else future.set_result(result)
        self._next()

    def _next(self) -> None:
        self._jobs.popleft()
        if self._jobs:
            self._later(self._begin)

    # The rest runs on the thread itself.

    def run(self) -> None:
        with confinement.confined(lambda: self._loop.process):
            self._may_run.acquire()
            while not self._is_closed:
                self._pause(partial(self._later, self._work()))

    def sleep(self, seconds: float) -> None:
        self._pause(partial(self._loop.call_later, seconds, self._resume))
        if self._is_closed:
            raise Killed

    def _work(self) -> Callable[[], None]:
        try:
            return partial(self._finish, self._jobs[0][0](), None)
        except BaseException as error:
            return partial(self._finish, None, error)

    def _pause(self, then: Callable[[], object]) -> None:
        if not self._is_closed:
            self._then = then
            self._has_paused.release()
            self._may_run.acquire()
