"""Runs several processes as one command, and starts again any that ends."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from ...shared import SagalabError, Settings
from ...shared.jetstream.broker import PATIENCE_S
from ...shared.process import together
from ..app import load_app
from . import serving
from .logs import set_up_logging

RESTART_S_FIRST, RESTART_S_MAX = 0.25, 5.0
# A process that has run for this long has got past its start, which may wait for the broker.
_STARTED_S = PATIENCE_S + 10
# How much longer than `stop_grace` a process has to stop, before it is killed.
_STOP_S = 5.0

log = logging.getLogger("sagalab.serve")


class _Child(NamedTuple):
    name: str
    # What tells it from the other coordinators.
    label: str
    settings: Settings
    saga_types: Sequence[str]


async def serve_several(
    names: Sequence[str], coordinators: int, settings: Settings, saga_types: Sequence[str]
) -> None:
    """With no names: the coordinator, and each of the app's participants."""
    app = load_app(settings)
    names = names or [*(["coordinator"] if app.default_sagas else []), *app.default_participants]
    for name in names:
        serving.check_process(app, name)
    if not names:
        raise SagalabError(f"{settings.app} holds no saga and no participant")
    if coordinators > 1 and "coordinator" not in names:
        raise SagalabError(
            f"--processes is for the coordinator; run `serve {names[0]}` again instead"
        )
    children: list[_Child] = []
    for name in dict.fromkeys(names):
        count = coordinators if name == "coordinator" else 1
        for suffix in [f"-{number + 1}" for number in range(count)] if count > 1 else [""]:
            own = {
                "node": settings.node + suffix if settings.node and name == "coordinator" else None,
                "monitor_port": settings.monitor_port and settings.monitor_port + len(children),
            }
            child = _Child(name, name + suffix, settings.model_copy(update=own), saga_types)
            children.append(child)
    set_up_logging("serve", settings.log_format, is_one_of_several=True)
    await together(*map(_keep_running, children))


async def _keep_running(child: _Child) -> None:
    """An error at its first start is a mistake in the set-up, so that ends the command."""
    is_first, wait_s = True, RESTART_S_FIRST
    while True:
        began = time.monotonic()
        code = await _run(child)
        has_started = time.monotonic() - began > _STARTED_S
        if is_first and code > 0 and not has_started:
            raise SagalabError(f"{child.label} could not start: it ended with {code}")
        wait_s = RESTART_S_FIRST if is_first or has_started else min(2 * wait_s, RESTART_S_MAX)
        log.warning("%s ended with %d, and starts again in %g s", child.label, code, wait_s)
        await asyncio.sleep(wait_s)
        is_first = False


async def _run(child: _Child) -> int:
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(child,))
    process.start()
    log.info("%s has pid %s", child.label, process.pid)
    try:
        return await _exit_code(process)
    finally:
        process.terminate()
        try:
            await asyncio.wait_for(_exit_code(process), child.settings.stop_grace + _STOP_S)
        except TimeoutError:
            log.warning("%s does not stop, and is killed", child.label)
            process.kill()
            process.join()
        process.close()


async def _exit_code(process: BaseProcess) -> int:
    """It polls, since a process that the child has forked would keep its sentinel open."""
    while process.exitcode is None:
        await asyncio.sleep(0.05)
    return process.exitcode


def _serve(child: _Child) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    name = child.settings.node or child.label
    set_up_logging(name, child.settings.log_format, is_one_of_several=True)
    serving.serve_as_child(child.name, child.saga_types, child.settings)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
