"""File locks. The system frees one when its holder dies, however it dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .host import monotonic, this_host


@contextmanager
def file_lock(path: Path, *, wait: bool = False, patience_s: float = 0) -> Iterator[bool]:
    """Yields whether the lock was acquired.

    `patience_s` keeps trying for that long, because `is_locked` holds the lock for a moment.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        give_up_at = monotonic() + patience_s
        while not (acquired := _try(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))):
            if monotonic() >= give_up_at:
                break
            this_host().sleep(0.01)
        yield acquired


@contextmanager
def shared_lock(path: Path) -> Iterator[None]:
    """Any number can hold it. It waits for a `file_lock`, and then keeps those out."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open() as file:
        return not _try(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


def _try(file: IO[str], how: int) -> bool:
    try:
        fcntl.flock(file, how)
    except BlockingIOError:
        return False
    return True
