"""Compares the stores that several coordinators keep of one partition."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import from_json

from ...coordinator import Workflow
from ...coordinator.storage.history import Cut, instance_of, whole_state
from ...coordinator.storage.metadata import read_metadata
from ...coordinator.storage.schema import inspecting, read_checkpoint
from ...shared.values import Json
from ..directory import LabDirectory

_DEFAULTS = {
    name: field.get_default(call_default_factory=True)
    for name, field in Workflow.model_fields.items()
}


def differences(directory: LabDirectory) -> Iterator[tuple[str, str]]:
    """Each saga that two stores do not agree on, as far as both have read the log, and how."""
    copies = defaultdict[str, list[Path]](list)
    for path in sorted(directory.stores()):
        copies[path.name].append(path)
    for first, *others in copies.values():
        for other in others:
            with inspecting(first) as ours, inspecting(other) as theirs:
                for saga, part in _compare(ours, theirs):
                    yield saga, f"{first.parent.name} and {other.parent.name} differ in {part}"


def _compare(*stores: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    ours, theirs = map(read_metadata, stores)
    if ours.generation.name != theirs.generation.name:
        return  # The node that is behind loads a snapshot in place of its store.
    cut = Cut(ours.floor.history_id, min(read_checkpoint(db).position for db in stores))
    # A node may hold back a parked saga's records for longer than another.
    parked = {saga for db in stores for (saga,) in db.execute("SELECT saga FROM parked")}
    one, other = (_sagas_at(db, cut) for db in stores)
    for saga in sorted((one.keys() | other.keys()) - parked):
        if saga not in one or saga not in other:
            yield saga, "whether it exists"
        elif parts := [part for part, value in one[saga].items() if other[saga][part] != value]:
            yield saga, f"its {' and '.join(parts)}"


def _sagas_at(db: sqlite3.Connection, cut: Cut) -> dict[str, dict[str, object]]:
    sagas: dict[str, dict[str, object]] = {}
    for saga, head, stored, text in db.execute(
        "SELECT saga, max(id), state, instance FROM history"
        f" WHERE NOT {cut.later} AND instance IS NOT NULL GROUP BY saga"
    ):
        instance = instance_of(whole_state(db, saga, head, stored), text)
        sagas[saga] = {
            "state": instance.state and _without_defaults(from_json(instance.state)),
            "status": instance.standing.status,
            "deadlines": instance.deadlines,
        }
    return sagas


def _without_defaults(state: Json) -> Json:
    """A workflow's patch spells out a field that is back at its default. A whole state does not."""
    return {name: value for name, value in state.items() if (name, value) not in _DEFAULTS.items()}
