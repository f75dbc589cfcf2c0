"""Runs several coordinators as one command, so that they use several cores."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from multiprocessing.connection import wait

from ...shared import SagalabError, Settings
from . import serving


async def serve_several(count: int, settings: Settings, saga_types: Sequence[str]) -> None:
    """If one process ends, so do all: whatever restarts this command then restarts them."""
    context = multiprocessing.get_context("spawn")
    children = [
        context.Process(target=_serve, args=(_own_settings(settings, number), saga_types))
        for number in range(count)
    ]
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    try:
        for child in children:
            child.start()
            loop.add_reader(child.sentinel, ended.set)
        await ended.wait()
        first = next(child for child in children if wait([child.sentinel], 0))
        first.join()
        raise SagalabError(f"a coordinator process (pid {first.pid}) ended with {first.exitcode}")
    finally:
        started = [child for child in children if child.pid]
        for child in started:
            loop.remove_reader(child.sentinel)
            child.terminate()
        for child in started:
            child.join()


def _own_settings(settings: Settings, number: int) -> Settings:
    node = settings.node and f"{settings.node}-{number + 1}"
    port = settings.monitor_port and settings.monitor_port + number
    return settings.model_copy(update={"node": node, "monitor_port": port})


def _serve(settings: Settings, saga_types: Sequence[str]) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    serving.serve_as_child("coordinator", saga_types, settings)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
