"""Chooses a participant's store from its definition and the settings."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager

from ..shared.settings import Settings
from .participant import Participant
from .sqlite_store import open_sqlite_reader, open_sqlite_store, sqlite_path
from .store import Reader, Store


def open_store(participant: Participant, settings: Settings) -> AbstractAsyncContextManager[Store]:
    return open_sqlite_store(participant, settings)


def open_reader(participant: Participant, settings: Settings) -> AbstractContextManager[Reader]:
    return open_sqlite_reader(participant, settings)


def has_store_here(participant: Participant, settings: Settings) -> bool:
    """Whether `open_reader` has something to open, without the participant's process."""
    return sqlite_path(participant, settings).exists()
