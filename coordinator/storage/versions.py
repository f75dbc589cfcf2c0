"""New saga code over a store: it carries every stored saga on correctly, or it is refused.

The node that takes the lease records its code's plans and message shapes as the store's
setup, which the lease repeats. Other code is compared with that record when it
starts, and again when it takes over, since the store may have changed in between.
"""

import sqlite3
from collections.abc import Iterator
from functools import cache

from ...shared.wire.envelope import Envelope, fingerprint
from ..core.definition import Definition
from ..core.instance import Instance
from ..core.saga import Saga, StateMismatch
from ..core.state import SagaState
from . import changes, compatibility
from .compatibility import describe_code, plan_changes, planned_steps
from .history import instance_of, last_id, parts_of_each
from .metadata import (
    Floor,
    RecordedCode,
    RecordedPlan,
    Setup,
    StoreMetadata,
    read_metadata,
)
from .queries.details import ORPHANS
from .schema import read_checkpoint

_WAITING_MESSAGES = f"""
    SELECT message {ORPHANS} UNION ALL SELECT message FROM publications WHERE status = 'pending'
"""


def check_against_holder(saga: type[Saga], theirs: Setup) -> None:
    """For a node with a store of its own, which may have to carry on what the holder starts."""
    definition = saga.definition
    if theirs.code is None or theirs.version > definition.version:
        return  # No node has driven yet, or this code is older and does not take over.
    compatibility.check_messages(definition, theirs.code, theirs.version)
    compatibility.check_result_shape(definition, theirs.code, theirs.version)
    if problem := _change_of_latest_plan(definition, theirs.code):
        raise StateMismatch(
            f"another node starts {definition.type} sagas under version {theirs.version}, "
            f"and they must keep their plan, but {problem}"
        )


def check_stored_states(db: sqlite3.Connection, saga: type[Saga], metadata: StoreMetadata) -> None:
    """Refuse now what would otherwise stall, or go wrong, later."""
    definition = saga.definition
    setup = metadata.setup
    if setup.version > definition.version:
        raise StateMismatch(
            f"the store of {definition.type} was written by version "
            f"{setup.version}, and this code is version {definition.version}"
        )
    if setup.code is None:
        return  # No node has driven this store, so it has no sagas.
    compatibility.check_messages(definition, setup.code, setup.version)
    if metadata.checked_code != code_fingerprint(saga):
        code = setup.code
        stored = (
            (id, state, (code.plan_of(instance.plan_version, started_us) or metadata).steps)
            for id, started_us, instance, state in stored_sagas(db)
        )
        compatibility.check_sagas(saga, code, setup.version, stored)
        check_waiting_messages(db, definition, setup.version)
    is_replaying = read_checkpoint(db).position < metadata.replay_until
    if is_replaying and _changes_steps(definition, setup.code):
        raise StateMismatch(
            f"{definition.type} is replaying after a reset, and this code would give other steps "
            "to the sagas that it starts again. Let the replay finish under the old steps first"
        )


def adoption(db: sqlite3.Connection, saga: type[Saga], node: str) -> list[changes.Change]:
    """Check the code that drives this store from here on. Returns the changes that record it."""
    definition, metadata = saga.definition, read_metadata(db)
    check_stored_states(db, saga, metadata)
    current, checkpoint, version = metadata.setup, read_checkpoint(db), definition.version
    code, made = describe_code(definition), []
    if current.code:
        code.plans = _plans_with_ours(db, definition, current.code)
        if _changes_steps(definition, current.code):
            # A reset would run earlier starts again, and so give those sagas the new plan.
            why = "the steps were changed"
            floor = Floor(checkpoint=checkpoint, history_id=last_id(db), why=why)
            made.append(changes.metadata(floor=floor))
    if current.version not in (0, version):
        what = f"from version {current.version} to {version}"
        made.append(changes.action("upgrade", checkpoint, node, what))
    (store_id,) = db.execute("SELECT store_id FROM control").fetchone()
    checked = changes.metadata(checked_code=code_fingerprint(saga), driver=store_id)
    return [*made, changes.setup(version=version, code=code), checked]


@cache
def state_schema(saga: type[Saga]) -> str:
    return fingerprint({"version": saga.definition.version, "schema": saga.model_json_schema()})


def code_fingerprint(saga: type[Saga]) -> str:
    """Of all that the check of stored sagas depends on. While it stays, they are not read."""
    definition = saga.definition
    return fingerprint(
        {
            "state": state_schema(saga),
            "code": describe_code(definition).model_dump(),
            "plans": [
                [
                    version,
                    {n: s.model_dump() for n, s in planned_steps(definition, version).items()},
                ]
                for version in definition.plans
            ],
            "children": {
                name: describe_code(child.definition).model_dump(include={"result"})
                for name, child in definition.children.items()
            },
            "operations": [[op.name, op.participant, op.undo] for op in definition.operations],
            "upgrades": sorted(definition.upgrades),
            "result_upgrades": definition.result
            and [upgrade.from_version for upgrade in definition.result.upgrades],
        }
    )


def stored_sagas(db: sqlite3.Connection) -> Iterator[tuple[str, int, Instance, SagaState]]:
    for saga_id, started_us, text in db.execute(
        "SELECT s.id, s.started_us, h.instance FROM sagas s JOIN history h ON h.id = s.head"
    ):
        instance, parts = instance_of(text), dict(parts_of_each(db, "saga = ?", saga_id))
        yield saga_id, started_us, instance, SagaState(instance, parts.get(saga_id, {}))


def check_waiting_messages(db: sqlite3.Connection, definition: Definition, version: int) -> None:
    for (body,) in db.execute(_WAITING_MESSAGES):
        try:
            message = Envelope.model_validate_json(body)
        except ValueError:
            continue  # No code could read it. Handling it will report that.
        compatibility.check_waiting_message(
            definition, message.subject, message.type, message.data, version
        )


def _change_of_latest_plan(definition: Definition, code: RecordedCode) -> str | None:
    """How this code would change the plan under which sagas were last being started."""
    latest = code.plans[-1]
    ours = planned_steps(definition, latest.version)
    return next(plan_changes(latest.steps, ours, latest.version, definition.version), None)


def _changes_steps(definition: Definition, code: RecordedCode) -> bool:
    """Whether new sagas get another plan than they got under the code that last drove."""
    version = definition.version
    new = planned_steps(definition, version)
    return any(plan_changes(code.plans[-1].steps, new, version, version))


def _plans_with_ours(
    db: sqlite3.Connection, definition: Definition, code: RecordedCode
) -> list[RecordedPlan]:
    version = definition.version
    if code.plans[-1].version == version and not _change_of_latest_plan(definition, code):
        return code.plans
    after_us = read_checkpoint(db).time_us
    steps = planned_steps(definition, version)
    return [*code.plans, RecordedPlan(version=version, after_us=after_us, steps=steps)]
