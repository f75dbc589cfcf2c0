"""Runs one coordinator or participant until a signal stops it."""

import asyncio
import gc
import signal
import sys
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from types import new_class
from typing import Any, NoReturn

import uvloop

from ...coordinator import Saga, run_coordinator
from ...services import run_participant
from ...shared import SagalabError, Settings
from ...shared.errors import suggest
from ...shared.faults.board import Board
from ...shared.process import together
from ...shared.tracing.tracer import export_is_wanted
from ...shared.values import printable
from ..app import App, load_app
from .logs import set_up_logging

# Above what a few full batches allocate, since a collection would only find all of that alive.
_GC_THRESHOLDS = (150_000, 3)


async def serve(name: str, settings: Settings, saga_types: Sequence[str] = ()) -> None:
    app = load_app(settings)
    job = job_of(app, name, settings, saga_types)
    saga_types = app.with_children(saga_types or app.default_sagas) if name == "coordinator" else ()
    set_up_logging(settings.node or name, settings.log_format)
    if settings.monitor_port is not None or export_is_wanted("metrics"):
        from .monitoring import monitor  # Slow to import, so only when it is asked for.

        job = together(job, monitor(name, settings, saga_types))
    gc.set_threshold(*_GC_THRESHOLDS)
    gc.freeze()
    await until_signalled(job)


def job_of(
    app: App, name: str, settings: Settings, saga_types: Sequence[str]
) -> Coroutine[Any, Any, None]:
    if name == "coordinator":
        sagas = [app.saga(one) for one in app.with_children(saga_types or app.default_sagas)]
        if not sagas:
            raise SagalabError(f"{settings.app} holds no saga")
        if raised := settings.faults and Board(settings.faults).plan().versions_raised:
            sagas = [_later_version(saga, raised) for saga in sagas]
        served = {saga.definition.type for saga in sagas}
        schedules = [one for one in app.schedules if one.saga.definition.type in served]
        return run_coordinator([*sagas, *schedules], settings)
    check_process(app, name)
    return run_participant(app.participants[name], settings)


def check_process(app: App, name: str) -> None:
    if name not in (known := ["coordinator", *app.participants]):
        raise SagalabError(f"there is no process {name!r}; {suggest(name, known)}")


def _later_version(saga: type[Saga], by: int) -> type[Saga]:
    """For the fault `deploy`."""
    namespace = {"__module__": saga.__module__}
    version = {"version": saga.definition.version + by}
    return new_class(saga.__name__, (saga,), version, lambda body: body.update(namespace))


async def until_signalled(job: Coroutine[Any, Any, object]) -> None:
    """The first SIGINT or SIGTERM cancels the job, which then cleans up undisturbed."""
    task, loop = asyncio.create_task(job), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    with suppress(asyncio.CancelledError):
        await task


def serve_as_child(name: str, saga_types: Sequence[str], settings: Settings | None = None) -> None:
    """Run as a child process. A lab's supervisor passes every setting in the environment."""
    try:
        uvloop.run(serve(name, settings or Settings(), saga_types))
    except SagalabError as error:
        refuse(str(error))
    except OSError as error:
        if not error.filename:
            raise
        refuse(f"{error.filename}: {error.strerror}")


def refuse(cause: str) -> NoReturn:
    """End on a mistake that the user can mend."""
    print(f"error: {printable(cause)}", file=sys.stderr)
    sys.exit(2)
