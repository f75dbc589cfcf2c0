"""New saga code over a store with sagas in it: a declared upgrade, or a refusal."""

import sqlite3

from ...shared.tracing.spans import now_us
from ...shared.wire.envelope import fingerprint
from ..core.saga import Saga, StateMismatch
from .generations import begin_generation, record_action
from .history import instance_of
from .metadata import Generation, PlannedStep, change_metadata, read_metadata
from .schema import read_checkpoint


def _state_schema(saga: type[Saga]) -> str:
    return fingerprint({"version": saga.definition.version, "schema": saga.model_json_schema()})


def check_stored_states(db: sqlite3.Connection, saga: type[Saga]) -> None:
    """Refuse at start what would otherwise stall later. Archived sagas still answer events."""
    metadata, definition = read_metadata(db), saga.definition
    if metadata.generation.version > definition.version:
        raise StateMismatch(
            f"the store of {definition.type} was written by version "
            f"{metadata.generation.version}, and this code is version {definition.version}"
        )
    if metadata.state_schema != _state_schema(saga):
        for saga_id, state, instance in db.execute(
            "SELECT s.id, h.state, h.instance FROM sagas s JOIN history h ON h.id = s.head"
            " WHERE h.state IS NOT NULL"
        ):
            saga.restore(saga_id, state, instance_of(state, instance).version)


def adopt(db: sqlite3.Connection, saga: type[Saga], node: str, *, ordered: bool) -> None:
    """Note whose code drives from here on. A new version, or path, starts a generation."""
    definition, metadata = saga.definition, read_metadata(db)
    version, takes_live = definition.version, bool(definition.live_events(ordered=ordered))
    current = metadata.generation
    if not current.version:
        change_metadata(db, generation=Generation(version=version, takes_live=takes_live))
    elif (current.version, current.takes_live) != (version, takes_live):
        if current.version != version:
            reason = f"from version {current.version} to {version}"
            record_action(db, "upgrade", read_checkpoint(db), node, reason)
        begin_generation(db, version=version, takes_live=takes_live)
    added_us = now_us() if metadata.steps else 0
    steps = {
        name: PlannedStep(
            participant=step.operation.participant,
            command=step.operation.name,
            undo=step.operation.undo,
            harmless=step.harmless,
            since_us=metadata.steps[name].since_us if name in metadata.steps else added_us,
        )
        for name, step in definition.steps.items()
    }
    change_metadata(db, state_schema=_state_schema(saga), steps=steps, has_followed=False)
