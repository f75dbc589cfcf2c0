"""Gives a figure for money at risk to the open plain sagas that release 0.1.0 last handled."""

import sqlite3

from pydantic_core import from_json, to_json

from ...shared.wire.envelope import Envelope
from ..core import money
from ..core.context import Command
from ..core.definition import Definition
from ..core.instance import Stake
from ..core.saga import Saga
from .history import instance_of

_UNCOUNTED = """
    SELECT s.id, s.head, h.state, h.instance FROM sagas s JOIN history h ON h.id = s.head
    WHERE NOT s.archived AND h.state IS NOT NULL AND json_type(h.instance, '$.stakes') IS NULL
"""
_SET_STAKES = """
    UPDATE history
    SET packed_instance = json_set(instance, '$.stakes', json(?), '$.standing.at_risk_cents', ?)
    WHERE id = ?
"""


def count_money_at_risk(db: sqlite3.Connection, saga: type[Saga]) -> None:
    """Their histories have every command and reply. Only each saga's latest row is changed."""
    if not money.is_counted(saga.definition):
        return
    for saga_id, head, state, stored in db.execute(_UNCOUNTED).fetchall():
        stakes = _stakes_in_history(db, saga.definition, saga_id)
        standing = saga._from_instance(saga_id, instance_of(state, stored)).standing()
        cents = money.with_money(standing, stakes).at_risk_cents
        db.execute(_SET_STAKES, (to_json(stakes).decode(), cents, head))
        db.execute("UPDATE sagas SET at_risk_cents = ? WHERE id = ?", (cents, saga_id))


def _stakes_in_history(
    db: sqlite3.Connection, definition: Definition, saga_id: str
) -> dict[str, Stake]:
    stakes: dict[str, Stake] = {}
    for body, sent in db.execute(
        "SELECT message, sent FROM history"
        " WHERE saga = ? AND verdict NOT IN ('orphan', 'skipped') ORDER BY id",
        (saga_id,),
    ):
        commands = [
            Command(one["type"], one["to"], one["operation_id"], one["data"])
            for one in from_json(sent or "[]")
        ]
        message = Envelope.model_validate_json(body)
        stakes = money.stakes_after(definition, stakes, message, commands)
    return stakes
