"""Compares the stores that several coordinators keep of one partition."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from ...coordinator.storage.history import last_id
from ...coordinator.storage.marks import has_applied, read_mark
from ...coordinator.storage.metadata import count_actions, read_metadata
from ...coordinator.storage.schema import inspecting, read_checkpoint
from ..directory import LabDirectory

# Each store has its own id, and expires its spans by itself.
_TABLES = """
    SELECT name FROM sqlite_schema WHERE type = 'table'
    AND name NOT IN ('control', 'spans', 'schema_versions') ORDER BY name
"""


def differences(directory: LabDirectory) -> Iterator[tuple[str, str]]:
    """Each saga or table that two stores do not agree on, as far as both have the journal."""
    copies = defaultdict[str, list[Path]](list)
    for path in sorted(directory.stores()):
        copies[path.name].append(path)
    for first, *others in copies.values():
        for other in others:
            with inspecting(first) as ours, inspecting(other) as theirs:
                for subject, part in _compare(ours, theirs):
                    yield subject, f"{first.parent.name} and {other.parent.name} differ in {part}"


def _compare(ours: sqlite3.Connection, theirs: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    stores = ours, theirs
    if read_mark(ours) == read_mark(theirs):
        if _summary(ours) != _summary(theirs):
            yield "", "their checkpoint or metadata"
        tables = {table: "true" for (table,) in ours.execute(_TABLES)}
    elif _is_prefix(ours, theirs) or _is_prefix(theirs, ours):
        tables = {"history": f"id <= {min(map(last_id, stores))}"}
    else:
        return
    for table, condition in tables.items():
        columns = [column[1] for column in ours.execute(f"PRAGMA table_info({table})")]
        order = ", ".join(columns[:2])
        query = f"SELECT {', '.join(columns)} FROM {table} WHERE {condition} ORDER BY {order}"
        for one, other in zip_longest(*(db.execute(query) for db in stores)):
            if one != other:
                row = dict(zip(columns, one or other, strict=False))
                yield str(row.get("saga", row.get("id", ""))), f"the table {table}"
                break


def _summary(db: sqlite3.Connection) -> object:
    return read_checkpoint(db), read_metadata(db)


def _is_prefix(behind: sqlite3.Connection, ahead: sqlite3.Connection) -> bool:
    """Whether the history has only grown since the entry that one store has stopped at."""
    metadata = {db: read_metadata(db) for db in (behind, ahead)}
    rewrites = [(count_actions(db), its.floor, its.prunes) for db, its in metadata.items()]
    return has_applied(ahead, read_mark(behind)) and rewrites[0] == rewrites[1]
