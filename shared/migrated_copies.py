"""Reads a SQLite file that awaits migrations, through a migrated copy. The file is not changed."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from .database import Migration, Schema, check_version, migrate, reading

_COPIES_MAX = 256

# The size and the time of the last change of a file, and of its write-ahead log.
_Stamp = tuple[tuple[int, int], ...]


@contextmanager
def reading_migrated(path: Path, schema: Schema) -> Iterator[sqlite3.Connection]:
    """One consistent view of a file, as it would be after its migrations."""
    with reading(path) as db:
        if _is_behind(db, path, schema):
            parts = tuple((part, tuple(scripts)) for part, scripts in schema.items())
            yield _migrated_copy(path.resolve(), _stamp(path), parts)
        else:
            yield db


def _is_behind(db: sqlite3.Connection, path: Path, schema: Schema) -> bool:
    versions = dict(db.execute("SELECT part, version FROM schema_versions"))
    for part, scripts in schema.items():
        check_version(f"{path} ({part})", versions.get(part, 0), len(scripts), may_migrate=True)
    # A file with no version is still being created, and must not pass for an empty store.
    return bool(versions) and any(versions.get(part, 0) < len(schema[part]) for part in schema)


def _stamp(path: Path) -> _Stamp:
    files = [path.stat()]
    with suppress(FileNotFoundError):
        files.append(path.with_name(f"{path.name}-wal").stat())
    return tuple((file.st_size, file.st_mtime_ns) for file in files if file.st_size)


@lru_cache(maxsize=_COPIES_MAX)
def _migrated_copy(
    path: Path, stamp: _Stamp, parts: tuple[tuple[str, tuple[Migration, ...]], ...]
) -> sqlite3.Connection:
    """It serves every query until the file's `stamp` changes, since copying can take long."""
    # A database without a name is a temporary file that nobody else can open, and that goes with
    # the process. Threads share the connection, so they must not share prepared statements.
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False, cached_statements=0)
    with reading(path) as original:
        original.backup(copy)
    migrate(copy, str(path), dict(parts), may_migrate=True)
    return copy
