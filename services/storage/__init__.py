"""A participant's stores, in SQLite and PostgreSQL, and the choice between them."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager
from importlib.util import find_spec

from ...shared.errors import SagalabError
from ...shared.settings import Settings
from ..api.participant import Participant
from .base import ParticipantStore, Reader
from .sqlite import open_sqlite_reader, open_sqlite_store, sqlite_path


def open_store(
    participant: Participant, settings: Settings
) -> AbstractAsyncContextManager[ParticipantStore]:
    if uses_postgres(participant, settings):
        from . import postgres

        return postgres.open_store(participant, settings)
    return open_sqlite_store(participant, settings)


def open_reader(participant: Participant, settings: Settings) -> AbstractContextManager[Reader]:
    if uses_postgres(participant, settings):
        from . import postgres

        return postgres.open_reader(participant, settings)
    return open_sqlite_reader(participant, settings)


def has_store_here(participant: Participant, settings: Settings) -> bool:
    """Whether `open_reader` has something to open, without the participant's process."""
    is_in_postgres = participant.postgres is not None and settings.database_url is not None
    return is_in_postgres or sqlite_path(participant, settings).exists()


def uses_postgres(participant: Participant, settings: Settings) -> bool:
    if participant.postgres is None:
        return False
    if not settings.database_url:
        if participant.postgres and not participant.sqlite:
            raise SagalabError(f"{participant.name} has its tables in PostgreSQL: set database_url")
        return False
    if not find_spec("psycopg"):
        raise SagalabError(
            "database_url needs PostgreSQL's driver: install sagalab with its `postgres` extra"
        )
    return True
