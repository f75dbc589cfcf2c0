"""Gives a run a PostgreSQL database of its own, since saga ids repeat from run to run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from pydantic import SecretStr

from ...services.api.participant import Participant
from ...services.storage import uses_postgres
from ...shared.host import this_host
from ...shared.jetstream.rpc import NoAnswer
from ..directory import LabDirectory
from ..reading.saved_answers import save_answers
from .spec import LabSpec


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

    def keep_and_drop() -> None:
        try:
            _keep_records(directory, participants, databases.url_of(spec.settings, name))
        finally:
            databases.drop(spec.settings, name)

    # A thread goes on when its caller is cancelled, so the drop has to wait for it.
    creating = asyncio.ensure_future(asyncio.to_thread(databases.create, spec.settings, name))
    try:
        await asyncio.shield(creating)
        own = {"database_url": databases.url_of(spec.settings, name)}
        settings, given = (one.model_copy(update=own) for one in (spec.settings, spec.given))
        yield replace(spec, settings=settings, given=given)
    finally:
        await creating
        await asyncio.to_thread(keep_and_drop)


def _keep_records(directory: LabDirectory, participants: list[Participant], url: SecretStr) -> None:
    """Make the run's directory readable without the database."""
    stored = directory.settings()
    if stored.database_url != url:
        return  # The run never began, and the directory may be another's.
    directory.write_settings(stored.model_copy(update={"database_url": None}))
    for participant in participants:
        with suppress(NoAnswer):  # It has not started. The audit says that it has no store.
            save_answers(directory, participant, stored)
