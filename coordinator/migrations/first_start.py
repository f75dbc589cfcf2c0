"""The conversions that need the saga's code, and so wait for a node to take the lease.

scripts.py notes them in the store's metadata, as `unconverted`. They are written to the store
before its journal begins, and reach the other nodes in its first snapshot.
"""

import sqlite3
from functools import cache, partial

from ...shared.tracing.spans import now_us
from ..core.definition import Definition
from ..core.saga import Saga, StateMismatch
from ..core.state import SagaState
from ..storage import changes, compatibility, versions
from ..storage.compatibility import Steps, planned_steps
from ..storage.metadata import (
    PlannedStep,
    RecordedCode,
    RecordedPlan,
    StoreMetadata,
    change_metadata,
    read_metadata,
)
from .uncounted_money import recounted


def convert(db: sqlite3.Connection, saga: type[Saga]) -> list[changes.Change]:
    """Raises `StateMismatch` if this code cannot carry the stored sagas on.

    A store that has a journal is left as it is, and what it needs is returned.
    """
    stored, converted = read_metadata(db), converted_metadata(db, saga)
    if converted != stored:
        change_metadata(db, setup=converted.setup, checked_code=converted.checked_code)
    if stored.unconverted:
        changes.apply(db, [changes.recount_money(recounted(db, saga))])
        change_metadata(db, unconverted={})
    # Sagas of steps count their own money, so a plain saga that takes their place has no count.
    rows = recounted(db, saga) if stored.steps else []
    return [changes.recount_money(rows)] if rows else []


def converted_metadata(db: sqlite3.Connection, saga: type[Saga]) -> StoreMetadata:
    """What `convert` would store. A node checks its code against this before it has the lease.

    Release 0.1.0 recorded no code. Its sagas take on the plans that this code has for their
    versions, if those explain what they have sent.
    """
    metadata, definition = read_metadata(db), saga.definition
    setup = metadata.setup
    is_recorded = setup.code and setup.code.starters
    if is_recorded or not 0 < setup.version <= definition.version:
        return metadata
    last_steps = metadata.unconverted.get("steps", {})
    known = {name: PlannedStep.model_validate(step) for name, step in last_steps.items()}
    # That release let a model ignore a stored field, so the model that it last ran still may.
    is_same_model = metadata.unconverted.get("state_schema") == versions.state_schema(saga)
    plan_under = cache(partial(planned_steps, definition))
    plan_versions = {setup.version}
    for saga_id, _, instance, state in versions.stored_sagas(db):
        plan_versions.add(instance.plan_version)
        if state.has_started and definition.plans:
            _check_plan(definition, saga_id, state, known, plan_under(instance.plan_version))
        if state.has_started and is_same_model:
            compatibility.restore(saga, saga_id, state)
    if is_same_model:
        versions.check_waiting_messages(db, definition, setup.version)
        metadata.checked_code = versions.code_fingerprint(saga)
    setup.code = _recorded_code(definition, plan_versions, known)
    return metadata


def _recorded_code(definition: Definition, plan_versions: set[int], known: Steps) -> RecordedCode:
    code = compatibility.describe_code(definition)
    code.plans = [
        RecordedPlan(version=version, steps=planned_steps(definition, version))
        for version in sorted(plan_versions)
    ]
    # The audit must not expect a step in the sagas that settled before the code had it.
    added_us = now_us() if known else 0
    for plan in code.plans:
        for name, step in plan.steps.items():
            step.since_us = known[name].since_us if name in known else added_us
    return code


def _check_plan(
    definition: Definition, saga_id: str, state: SagaState, known: Steps, new: Steps
) -> None:
    """`known` are the steps of the code that last ran, which need not be this saga's own."""
    compatibility.check_sent_steps(definition, saga_id, state, known, new)
    if (instance := state.instance) is None or instance.ended:
        return
    sent = compatibility.sent_steps(state)
    version = compatibility.version_for_change(instance.plan_version, definition.version)
    for name in sent:
        if name not in new:
            problem = compatibility.step_is_gone(name, version)
        elif missed := [earlier for earlier in new[name].after if earlier not in sent]:
            remedy = compatibility.since_remedy(version)
            problem = f"this code puts {missed[0]!r}, which it never sent, before that. {remedy}"
        else:
            continue
        raise StateMismatch(
            f"{definition.type} {saga_id} has sent the step {name!r}, but {problem}"
        )
