"""Keeps every core busy with runs, and gives their results in order."""

import asyncio
import os
import sys
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# How many of this process's runs are on each core.
_runs_on = Counter[int]()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def on_one_core(pid: int) -> Iterator[None]:
    """A simulation's threads take turns, and it is a quarter quicker if they share a core.

    Ties are broken by the pid, so that separate commands do not all choose the same core.
    """
    if sys.platform != "linux":
        yield
        return
    allowed = sorted(os.sched_getaffinity(0))
    core = min(allowed, key=lambda core: (_runs_on[core], (core - pid) % len(allowed)))
    with suppress(ProcessLookupError):
        os.sched_setaffinity(pid, {core})
    _runs_on[core] += 1
    try:
        yield
    finally:
        _runs_on[core] -= 1


async def in_order(
    play: Callable[[T], Coroutine[Any, Any, R]], cases: Iterable[T], *, at_once: int
) -> AsyncGenerator[R, None]:
    """No further case begins once one has raised an error."""
    room, has_failed = asyncio.Semaphore(at_once), False

    async def in_turn(case: T) -> R:
        nonlocal has_failed
        async with room:
            if has_failed:
                raise asyncio.CancelledError
            try:
                return await play(case)
            except Exception:
                has_failed = True
                raise

    tasks = deque(asyncio.create_task(in_turn(case)) for case in cases)
    try:
        while tasks:
            yield await tasks.popleft()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
