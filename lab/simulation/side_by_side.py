"""Keeps every core busy with runs, and gives their results in order."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return os.cpu_count() or 1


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
