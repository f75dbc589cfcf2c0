"""Gives a run a PostgreSQL database of its own, since saga ids repeat from run to run."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic import SecretStr

from ...services.api.participant import Participant
from ...services.storage import uses_postgres
from ...shared.host import this_host
from ...shared.jetstream.rpc import NoAnswer
from ..directory import LabDirectory
from ..reading.saved_answers import save_answers
from .spec import LabSpec


class _Termination:
    """SIGTERM, as from a CI job's time limit, ends the process once its runs have cleaned up."""

    def __init__(self) -> None:
        self._runs: set[asyncio.Task[Any]] = set()
        self._is_asked = False

    @contextmanager
    def put_off(self) -> Iterator[None]:
        loop, run = asyncio.get_running_loop(), asyncio.current_task()
        assert run
        self._runs.add(run)
        loop.add_signal_handler(signal.SIGTERM, self._cancel_runs)
        try:
            yield
        finally:
            self._runs.remove(run)
            if not self._runs:
                loop.remove_signal_handler(signal.SIGTERM)
                if self._is_asked:
                    signal.raise_signal(signal.SIGTERM)

    def _cancel_runs(self) -> None:
        for run in () if self._is_asked else self._runs:
            run.cancel()
        self._is_asked = True


_TERMINATION = _Termination()


def in_postgres(spec: LabSpec) -> list[Participant]:
    external = spec.scenario.processes.external
    ours = [spec.app.participants[name] for name in spec.participants if name not in external]
    return [one for one in ours if spec.settings.database_url and uses_postgres(one, spec.settings)]


@asynccontextmanager
async def in_fresh_database(spec: LabSpec, directory: LabDirectory) -> AsyncIterator[LabSpec]:
    if not (participants := in_postgres(spec)):
        yield spec
        return
    from ...services.storage.postgres import databases

    name = f"sagalab_run_{this_host().random_bytes(6).hex()}"

    is_created = False

    def create() -> None:
        nonlocal is_created
        databases.create(spec.settings, name)
        is_created = True

    def keep_and_drop() -> None:
        try:
            _keep_records(directory, participants, databases.url_of(spec.settings, name))
        finally:
            databases.drop(spec.settings, name)

    with _TERMINATION.put_off():
        try:
            await _to_its_end(asyncio.to_thread(create))
            own = {"database_url": databases.url_of(spec.settings, name)}
            settings, given = (one.model_copy(update=own) for one in (spec.settings, spec.given))
            yield replace(spec, settings=settings, given=given)
        finally:
            if is_created:
                await _to_its_end(asyncio.to_thread(keep_and_drop))


async def _to_its_end(work: Awaitable[None]) -> None:
    """A thread goes on when its caller is cancelled, so what follows has to wait for it."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    finally:
        await task


def _keep_records(directory: LabDirectory, participants: list[Participant], url: SecretStr) -> None:
    """Make the run's directory readable without the database."""
    stored = directory.settings()
    if stored.database_url != url:
        return  # The run never began, and the directory may be another's.
    directory.write_settings(stored.model_copy(update={"database_url": None}))
    for participant in participants:
        with suppress(NoAnswer):  # It has not started. The audit says that it has no store.
            save_answers(directory, participant, stored)
