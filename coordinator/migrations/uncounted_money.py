"""Counts the money at risk in the histories of plain sagas, which release 0.1.0 did not do."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pydantic_core import from_json

from ...shared.values import Json
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import is_undo_id
from ..core import money
from ..core.decide import open_engine
from ..core.definition import Definition
from ..core.instance import Verdict
from ..core.saga import Saga
from ..core.state import FIELDS, SagaState, changes_in, changes_text
from ..storage.history import HAS_STARTED, instance_of, instance_text

# A history row's verdict, message, sent, changes and instance.
Columns = tuple[str, str | None, str | None, str | None, str | None]

_UNCOUNTED = f"""
    SELECT s.id FROM sagas s JOIN history h ON h.id = head
    WHERE {HAS_STARTED} AND instance ->> '$.at_stake_cents' IS NULL
"""
_HISTORY = """
    SELECT id, verdict, CAST(message AS TEXT), sent, changes, instance FROM history
    WHERE saga = ? AND instance IS NOT NULL ORDER BY id
"""


def is_counted(definition: Definition) -> bool:
    return not (definition.plans or definition.is_workflow)


def recounted(db: sqlite3.Connection, saga: type[Saga]) -> list[tuple[object, ...]]:
    """Every row is converted, since a reset can make any of them a saga's latest."""
    found: list[tuple[object, ...]] = []
    for (saga_id,) in db.execute(_UNCOUNTED).fetchall() if is_counted(saga.definition) else ():
        rows = db.execute(_HISTORY, (saga_id,)).fetchall()
        counted = with_money_counted(saga, saga_id, [row[1:] for row in rows])
        found += [(row[0], saga_id, *new) for row, new in zip(rows, counted, strict=True)]
    return found


def with_money_counted(
    saga: type[Saga], saga_id: str, history: Sequence[Columns]
) -> Iterator[tuple[str | None, str | None]]:
    """The `instance` and the `changes` of each row of a plain saga's history."""
    state = SagaState()
    for verdict, body, sent, stored_changes, stored in history:
        instance, changes = instance_of(stored) if stored else None, changes_in(stored_changes)
        has_started = state.has_started or FIELDS in changes
        if not (body and instance and has_started) or instance.at_stake_cents is not None:
            state.apply(instance, changes)
            yield stored, stored_changes
            continue
        cents = (state.instance and state.instance.at_stake_cents) or 0
        if verdict not in (Verdict.ORPHAN, Verdict.SKIPPED):
            amounts = {
                command["operation_id"]: _amount_of(saga.definition, command)
                for command in reversed(from_json(sent or "[]"))
                if command["type"] != "inquire" and not is_undo_id(command["operation_id"])
            }
            message = Envelope.model_validate_json(body)
            cents = money.count(saga.definition, state, message, amounts, changes)
        instance.at_stake_cents = cents
        state.apply(instance, changes)
        if not (instance.ended or instance.standing.at_risk_cents):
            # Only the code can tell a figure of its own that is 0 from none. It may be unable to
            # read an early state, but then it could not go on from that row either.
            with suppress(Exception):
                if not money.has_own_figure(open_engine(saga, saga_id, state).view().standing()):
                    instance.standing.at_risk_cents = money.bounded(cents)
        yield instance_text(instance), changes_text(changes) if changes else None


def _amount_of(definition: Definition, command: Json) -> int:
    name = "amount_cents"
    for operation in definition.operations:
        field = operation.command.model_fields.get(name)
        if (
            operation.name == command["type"]
            and field
            and field.serialization_alias in command["data"]
        ):
            name = field.serialization_alias
    amount = command["data"].get(name)
    return amount if type(amount) is int else 0
