"""`simulate`, which plays a test's story in a simulated lab."""

import asyncio
import inspect
import logging
import math
import os
import tempfile
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from pydantic import ValidationError

from ...coordinator.storage import queries
from ...shared import SagalabError, Settings
from ...shared.errors import explain, suggest
from ...shared.host import monotonic, wall_time
from ..app import load_app
from ..directory import LabDirectory
from ..reading.view import LabView
from ..scenarios.launch import launch
from ..scenarios.scenario import Scenario
from ..status.status import status
from .app_errors import AppErrors
from .errors import SimulationError
from .machine import SimulatedMachine
from .story_lab import Parts, SimulatedLab, seconds_of, spec_of
from .world import BEGINS, World, where_it_waits

T = TypeVar("T")

_CHECK_EVERY_S = 2.0
_SETTINGS = (
    *("atomic_batches", "batch_size", "call_timeout", "database_url", "deadlines"),
    *("dispatch_timeout", "lease", "ordered_inbound", "park", "partitions", "poll_interval"),
    *("retention", "span_retention", "stop_grace", "stream_bytes_max", "trace", "unordered"),
)


def simulate(
    app: Parts,
    story: Callable[[SimulatedLab], Coroutine[Any, Any, T]],
    *,
    seed: int = 0,
    faults: Sequence[Mapping[str, Any]] = (),
    options: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    coordinators: int = 1,
    begins: datetime = BEGINS,
    directory: str | os.PathLike[str] | None = None,
    patience: str | timedelta = "10m",
    expects_errors: bool = False,
) -> T:
    """Run the app's processes on virtual time, and return what the story returns.

    docs/simulation.md explains the arguments.
    """
    if not callable(story):
        raise SagalabError("the story must be an async function: give `story`, not `story(lab)`")
    if not (isinstance(begins, datetime) and begins.tzinfo and begins.year > 1970):
        raise SagalabError("begins: give a datetime after 1970 with a zone, such as tzinfo=UTC")
    if not isinstance(faults, list | tuple):
        raise SagalabError('faults: give a list of rules, such as [{"do": "drop", "on": "*"}]')
    patience_s = seconds_of("patience", patience)
    table = {"seed": seed, "fault": list(faults), "options": dict(options or {})}
    table["processes"] = {"coordinators": coordinators}
    scenario = Scenario.parse(table, name="simulate")

    with ExitStack() as stack:
        own = {
            n: v for n, v in os.environ.items() if not n.upper().startswith(("SAGALAB_", "OTEL_"))
        }
        stack.enter_context(patch.dict(os.environ, own, clear=True))
        given = _settings(settings or {})
        loaded = load_app(given, app)
        spec = spec_of(scenario, given, loaded)
        place = LabDirectory(Path(directory or stack.enter_context(tempfile.TemporaryDirectory())))
        if place.is_lab:
            raise SagalabError(f"{place.path} holds a lab already; a story needs a fresh directory")
        machine = SimulatedMachine(World(seed, begins=begins), place)
        machine.app = loaded

        async def main() -> T:
            async with launch(spec, place, machine) as running:
                errors = AppErrors(machine.world, running.view, are_expected=expects_errors)
                lab = SimulatedLab(machine, running, errors)
                logging.getLogger().addHandler(errors)  # The machine restores the handlers.
                if not inspect.iscoroutine(telling := story(lab)):
                    raise SagalabError("the story must be an async function: write `async def`")
                task: asyncio.Task[T] = asyncio.create_task(telling)
                try:
                    await _watch(task, lab, running.view, errors, patience_s)
                finally:
                    task.cancel()
                    if manifest := place.manifest():
                        place.write_manifest(manifest.model_copy(update={"ended": wall_time()}))
                return task.result()

        return machine.run(main, patience_s=math.inf, limit_s=math.inf)


def _settings(given: Mapping[str, Any]) -> Settings:
    for name in given:
        if name not in _SETTINGS:
            raise SagalabError(f"settings: a story cannot set {name!r}; {suggest(name, _SETTINGS)}")
    try:
        # A scenario's lease is shorter than production's, unless the settings name one.
        return Settings(**{"lease": timedelta(seconds=Settings().lease), **given})
    except ValidationError as error:
        raise SagalabError(f"settings: {explain(error)}") from None


async def _watch(
    story: asyncio.Task[Any],
    lab: SimulatedLab,
    view: LabView,
    errors: AppErrors,
    patience_s: float,
) -> None:
    """Until the story ends, unless the app fails first or the story waits too long."""
    while not story.done():
        await asyncio.wait([story], timeout=_CHECK_EVERY_S)
        await errors.check()
        if not story.done() and monotonic() - lab.advanced_at > patience_s:
            lines = [f"the story still waits in {where_it_waits(story)}."]
            lines += await _what_to_expect(view)
            if errors.last_warning:
                lines.append(f"The last warning was from {errors.last_warning}.")
            lines.append(
                f"Outside `lab.advance`, a story has {timedelta(seconds=patience_s)} of virtual "
                'time: call `await lab.advance("30d")` for a long wait, or give more `patience`.'
            )
            raise SimulationError("\n".join(lines))


async def _what_to_expect(view: LabView) -> list[str]:
    lines = [f"{problem}." for problem in (await status(view))["problems"]]
    times = {name: await view.ask_saga(name, queries.next_due()) for name in view.saga_types}
    if not (armed := [(due_s, name) for name, due_s in times.items() if due_s]):
        return [*lines, "No deadline is armed, so only a message can move a saga."]
    due_s, saga_type = min(armed)
    date, left = datetime.fromtimestamp(due_s, UTC), timedelta(seconds=round(due_s - wall_time()))
    when = f"in {left}" if left >= timedelta() else "overdue"
    return [*lines, f"The next deadline of {saga_type} is {when}, at {date:%Y-%m-%d %H:%M:%S} UTC."]
