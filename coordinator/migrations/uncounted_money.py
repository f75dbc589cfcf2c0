"""Counts the money at risk in the histories of plain sagas, which release 0.1.0 did not do."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pydantic_core import from_json

from ...shared.wire.envelope import Envelope
from ..core import money
from ..core.context import Command
from ..core.instance import Stake, Verdict
from ..core.saga import Saga
from ..storage.history import instance_of, instance_text

# A history row's verdict, message, sent, state and instance.
Columns = tuple[str, str | None, str | None, str | None, str | None]

_UNCOUNTED = """
    SELECT DISTINCT saga FROM history
    WHERE packed_state IS NOT NULL AND json_type(instance, '$.stakes') IS NULL
"""
_HISTORY = """
    SELECT id, verdict, CAST(message AS TEXT), sent, state, instance FROM history
    WHERE saga = ? AND instance IS NOT NULL ORDER BY id
"""


def recounted(db: sqlite3.Connection, saga: type[Saga]) -> list[tuple[int, str, str]]:
    """Every row is converted, since a reset can make any of them a saga's latest."""
    if not money.is_counted(saga.definition):
        return []
    found = []
    for (saga_id,) in db.execute(_UNCOUNTED).fetchall():
        rows = db.execute(_HISTORY, (saga_id,)).fetchall()
        counted = counted_instances(saga, saga_id, [row[1:] for row in rows])
        found += [(row[0], saga_id, new) for row, new in zip(rows, counted, strict=True) if new]
    return found


def counted_instances(
    saga: type[Saga], saga_id: str, history: Sequence[Columns]
) -> Iterator[str | None]:
    """The `instance` of each row of a plain saga's history, with its money counted."""
    stakes: dict[str, Stake] = {}
    for verdict, body, sent, state, stored in history:
        if body is None or state is None or stored is None:
            yield stored
            continue
        instance = instance_of(state, stored)
        if instance.stakes is not None:
            stakes = instance.stakes
            yield stored
            continue
        if verdict not in (Verdict.ORPHAN, Verdict.SKIPPED):
            commands = [
                Command(one["type"], one["to"], one["operation_id"], one["data"])
                for one in from_json(sent or "[]")
            ]
            message = Envelope.model_validate_json(body)
            stakes = money.stakes_after(saga.definition, stakes, message, commands)
        instance.stakes = stakes
        if not (instance.ended or instance.standing.at_risk_cents):
            # Only the code can tell a figure of its own that is 0 from none. It may be unable to
            # read an early state, but then it could not go on from that row either.
            with suppress(Exception):
                if not money.has_own_figure(saga._from_instance(saga_id, instance).standing()):
                    instance.standing.at_risk_cents = money.total_cents(stakes)
        yield instance_text(instance)
