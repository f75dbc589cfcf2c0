"""Keeps what sagalab stores from the machine's other users."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

DEFAULT_DIRECTORY = Path(".sagalab")
# What may lie beside NAME.migrating, the lock that every store has.
_STORE_SUFFIXES = (".db", ".db-wal", ".db-shm", ".db-journal", ".db.draft", ".migrating")


def stores_in(directory: Path) -> Iterator[Path]:
    """The paths that the directory's stores use, whether or not they exist."""
    for lock in directory.glob("*.migrating"):
        yield from (lock.with_suffix(suffix) for suffix in _STORE_SUFFIXES)
    yield from directory.glob("*.saga.*.scratch")
    yield from directory.glob("*.saga.before-*")  # A store that a snapshot has replaced.


def keep_directory_private(
    directory: Path, own_paths: Callable[[Path], Iterable[Path]] = stores_in
) -> None:
    """Create the directory for its owner alone, or close it to others if it is sagalab's own.

    A directory that the user has other uses for keeps its mode, and only `own_paths` are closed.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not directory.stat().st_mode & 0o077:
        return
    own = set(own_paths(directory))
    for path in [directory.resolve()] if _is_ours(directory, own) else own:
        keep_private(path)


def keep_private(path: Path) -> None:
    """Take away the access of others, if the path exists and belongs to this user."""
    try:
        found = path.lstat()
        if found.st_uid == os.geteuid() and not stat.S_ISLNK(found.st_mode):
            path.chmod(found.st_mode & 0o700)
    except FileNotFoundError:
        pass


def open_private(path: Path, mode: str = "w") -> TextIO:
    """Open a text file to write ("w") or append ("a"), which only its owner can read."""
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if mode == "a" else os.O_TRUNC)
    if path.is_file():  # A device, such as /dev/null, must keep its mode.
        keep_private(path)
    return open(os.open(path, flags, 0o600), "w", encoding="utf-8", newline="")


def write_private(path: Path, text: str) -> None:
    with open_private(path) as file:
        file.write(text)


def _is_ours(directory: Path, own: set[Path]) -> bool:
    found = directory.stat()
    is_public = found.st_mode & stat.S_ISVTX  # As /tmp is.
    if found.st_uid != os.geteuid() or is_public or directory.samefile(Path()):
        return False
    return directory.name == DEFAULT_DIRECTORY.name or all(
        entry in own or _is_lock(entry) for entry in directory.iterdir()
    )


def _is_lock(path: Path) -> bool:
    """Ours are empty, unlike a package manager's."""
    return path.suffix == ".lock" and not path.lstat().st_size
