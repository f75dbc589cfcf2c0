"""The history, and the tables that follow from it: `sagas`, `parts` and `deadlines`.

A row has a record, what came of it, the saga's small instance, and the parts that it changed.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from ...shared.database import execute_rows, fetch_rows
from ...shared.tracing.spans import now_us
from ...shared.values import Json
from ..core.instance import Instance, Verdict
from ..core.records import Entry, Item, LoadedSagas, Record
from ..core.saga import Saga
from ..core.state import EARLIER, FIELDS, SagaState, changes_text
from .due_times import DueTimes
from .table_rows import export_rows, import_rows

COUNTED = (Verdict.LATE, Verdict.DUPLICATE, Verdict.REJECTED, Verdict.CONFLICT)
UPSERT_SAGAS = """
    INSERT INTO sagas VALUES {rows} ON CONFLICT DO UPDATE SET
        head = excluded.head, status = excluded.status, archived = excluded.archived,
        escalated = excluded.escalated, disputed = excluded.disputed,
        waiting_for = excluded.waiting_for, at_risk_cents = excluded.at_risk_cents,
        updated_us = iif(archived AND excluded.archived, updated_us, excluded.updated_us),
        late = late + excluded.late, duplicate = duplicate + excluded.duplicate,
        rejected = rejected + excluded.rejected, conflict = conflict + excluded.conflict
"""
ARM = "REPLACE INTO deadlines (saga, name, arming, due_us, traceparent) VALUES {rows}"
_DISARM = "DELETE FROM deadlines WHERE (saga, name) IN (SELECT * FROM (VALUES {rows}))"
# A trigger deletes each part that this sets to NULL.
APPLY_CHANGES = """
    REPLACE INTO parts SELECT saga, key, value FROM history, json_each(changes)
    WHERE {rows} ORDER BY history.id
"""
IDS = "(SELECT value FROM json_each(?))"
# Of the row `s` of `sagas`.
HAS_STARTED = f"EXISTS (SELECT 1 FROM parts WHERE saga = s.id AND name = '{FIELDS}')"
# Each table that follows from the history, with the column that names a saga.
DERIVED_TABLES = {"sagas": "id", "parts": "saga", "deadlines": "saga", "parked_functions": "saga"}
_TABLES = {"history": "saga", **DERIVED_TABLES, "rewound": "saga"}

# By saga, deadline and arming.
KeptDueTimes = Mapping[tuple[str, str, int], int]

_INSTANCE = TypeAdapter(Instance)
_read_instance, _write_instance = _INSTANCE.validator.validate_json, _INSTANCE.serializer.to_json


def as_json(value: object) -> str:
    return to_json(value).decode()


def instance_of(text: str) -> Instance:
    instance: Instance = _read_instance(text)
    return instance


def instance_text(instance: Instance) -> str:
    return _write_instance(instance, exclude_defaults=True).decode()


def load(db: sqlite3.Connection, sagas: Collection[str]) -> LoadedSagas:
    known = LoadedSagas()
    if not sagas:
        return known
    query = f"SELECT s.id, instance FROM sagas s JOIN history h ON h.id = head WHERE s.id IN {IDS}"
    if instances := {saga: text for saga, text in fetch_rows(db, 2, query, as_json([*sagas]))}:
        parts: dict[str, dict[str, str]] = {saga: {} for saga in instances}
        query = f"SELECT saga, name, value FROM parts WHERE saga IN {IDS} AND name < '{EARLIER}'"
        for saga, name, text in fetch_rows(db, 3, query, as_json([*instances])):
            parts[saga][name] = text
        for saga, text in instances.items():
            known.states[saga] = SagaState(instance_of(text), parts[saga])
    load_orphans(db, known, sagas)
    return known


def load_earlier(
    db: sqlite3.Connection, saga: type[Saga], known: LoadedSagas, items: Sequence[Item]
) -> None:
    """Add the parts of finished rounds that these records may be about."""
    for _, saga_id, message, _ in items:
        state = known.states.get(saga_id)
        if message and state and state.instance and state.instance.round > 1:
            names = as_json([*saga._earlier_parts_for(message)])
            query = f"SELECT name, value FROM parts WHERE saga = ? AND name IN {IDS}"
            state.earlier |= db.execute(query, (saga_id, names))


def state_of(db: sqlite3.Connection, saga: str) -> SagaState:
    return load(db, [saga]).states.get(saga) or SagaState()


def parts_of_each(
    db: sqlite3.Connection, condition: str, *values: object, with_earlier: bool = False
) -> Iterator[tuple[str, dict[str, str]]]:
    """One saga at a time, in the order of their ids."""
    wanted = condition if with_earlier else f"{condition} AND name < '{EARLIER}'"
    rows = db.execute(f"SELECT saga, name, value FROM parts WHERE {wanted} ORDER BY saga", values)
    for saga, its in groupby(rows, itemgetter(0)):
        yield saga, {name: text for _, name, text in its}


def last_id(db: sqlite3.Connection) -> int:
    found: int = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()[0]
    return found


def heads(db: sqlite3.Connection, sagas: Collection[str]) -> dict[str, int]:
    """Each saga's latest row, which changes with every record that it handles."""
    return dict(db.execute(f"SELECT id, head FROM sagas WHERE id IN {IDS}", (as_json([*sagas]),)))


def load_orphans(
    db: sqlite3.Connection, known: LoadedSagas, sagas: Collection[str], condition: str = "true"
) -> None:
    states = known.states
    if unstarted := [s for s in sagas if s not in states or not states[s].has_started]:
        ids = (as_json(unstarted),)
        for saga, body, position, time_us in db.execute(
            "SELECT saga, message, position, time_us FROM history INDEXED BY orphans_by_saga"
            f" WHERE verdict = 'orphan' AND saga IN {IDS} AND {condition} ORDER BY id",
            ids,
        ):
            known.orphans.setdefault(saga, []).append(Record(position, time_us, body))


def load_versions(db: sqlite3.Connection, known: LoadedSagas, sagas: Collection[str]) -> None:
    query = f"SELECT saga, versions FROM rewound WHERE saga IN {IDS}"
    for saga, versions in fetch_rows(db, 2, query, as_json([*sagas])):
        known.versions[saga] = from_json(versions)


class Handled(NamedTuple):
    """All that a store needs of one handled record, as plain data."""

    # The history's columns, without the id.
    position: int | None
    time_us: int
    committed_us: int
    saga: str
    event: str
    message_id: str
    verdict: str
    note: str
    facts: str | None
    sent: str | None
    # One character for each byte, since a record that does not decode may hold any.
    message: str
    instance: str | None
    changes: str | None
    span: str | None
    # What the table `sagas` shows of the saga after it. None if there is no saga.
    summary: Sequence[Any] | None
    # Each deadline's name, arming, due time and trace context.
    armed: Sequence[tuple[str, int, int, str | None]]
    disarmed: Sequence[str]
    # Why its function is parked from now on: empty if it no longer is, and None if nothing changes.
    failure: Sequence[Any] | None


def handled_of(
    entries: Sequence[Entry],
    due_times: DueTimes,
    armed_at: Callable[[Entry], int],
    kept: KeptDueTimes | None = None,
) -> list[Handled]:
    """Only the holder calls this. Every store then appends the same result.

    `kept` has the due times that a replay after a reset gives to the deadlines that it arms again.
    """
    committed_us = now_us()
    return [
        _handled(entry, committed_us, due_times, armed_at(entry), kept or {}) for entry in entries
    ]


def first_due_us(handled: Sequence[Handled]) -> int | None:
    """When the first deadline that these records armed is due."""
    return min((due_us for one in handled for _, _, due_us, _ in one.armed), default=None)


def append(db: sqlite3.Connection, handled: Sequence[Handled]) -> None:
    rows, by_saga, heads = [], dict[str, list[Handled]](), dict[str, int]()
    # By saga and name: the deadline's row, or None if it is disarmed in the end.
    deadlines: dict[tuple[str, str], tuple[Any, ...] | None] = {}
    before = last_id(db)
    for row_id, one in enumerate(handled, before + 1):
        rows.append((row_id, *one[:10], one.message.encode("latin-1"), *one[11:14]))
        if one.summary:
            by_saga.setdefault(one.saga, []).append(one)
            heads[one.saga] = row_id
        for name in one.disarmed:
            deadlines[one.saga, name] = None
        for armed in one.armed:
            deadlines[one.saga, armed[0]] = (one.saga, *armed)
        if one.failure is not None:
            note_failure(db, one.saga, one.failure)
    execute_rows(db, "INSERT INTO history VALUES {rows}", rows)
    db.execute(APPLY_CHANGES.format(rows="history.id > ?"), (before,))

    sagas = []
    for saga, its in by_saga.items():
        counts = map([one.verdict for one in its].count, COUNTED)
        times = its[0].time_us, its[-1].committed_us
        sagas.append((saga, heads[saga], *(its[-1].summary or ()), *times, *counts))
    execute_rows(db, UPSERT_SAGAS, sagas)
    execute_rows(db, ARM, [row for row in deadlines.values() if row])
    execute_rows(db, _DISARM, [key for key, row in deadlines.items() if not row])


def recount(db: sqlite3.Connection, rows: Sequence[Sequence[Any]]) -> None:
    """Each is a row's id and saga, and its `instance` and `changes` with the money counted."""
    for row_id, saga, instance, changes in rows:
        update = "UPDATE history SET instance = ?, changes = ? WHERE id = ?"
        db.execute(update, (instance, changes, row_id))
        db.execute(APPLY_CHANGES.format(rows="history.id = ?"), (row_id,))
        db.execute(
            "UPDATE sagas SET at_risk_cents = coalesce(? ->> '$.standing.at_risk_cents', 0)"
            " WHERE id = ? AND head = ?",
            (instance, saga, row_id),
        )


def export_sagas(db: sqlite3.Connection, sagas: Sequence[str]) -> Json:
    return {table: export_rows(db, table, column, sagas) for table, column in _TABLES.items()}


def import_sagas(db: sqlite3.Connection, exported: Json) -> None:
    """Their history's rows get new ids, in their old order."""
    before = last_id(db)
    for table, rows in exported.items():
        import_rows(db, table, rows)
    db.execute(
        "UPDATE sagas SET head = (SELECT max(id) FROM history"
        " WHERE saga = sagas.id AND instance IS NOT NULL)"
        " WHERE id IN (SELECT saga FROM history WHERE id > ?)",
        (before,),
    )


def delete_sagas(db: sqlite3.Connection, sagas: Sequence[str]) -> None:
    for table, column in _TABLES.items():
        db.execute(f"DELETE FROM {table} WHERE {column} IN {IDS}", (as_json(sagas),))


def _handled(
    entry: Entry, committed_us: int, due_times: DueTimes, armed_at_us: int, kept: KeptDueTimes
) -> Handled:
    (record, saga, message, _), before, decision = entry.item, entry.before, entry.decision
    after, armed, disarmed, failure = decision.instance, [], [], None
    for name, arming in decision.deadlines.items():
        from_us = record.time_us if arming and arming.is_until else armed_at_us
        due_us = arming and due_times.due_us(saga, name, arming.times, from_us)
        if arming and due_us is not None:
            due_us = kept.get((saga, name, arming.number), due_us)
            armed.append((name, arming.number, due_us, entry.traceparent))
        elif arming is None or (before and name in before.deadlines):
            disarmed.append(name)  # One with no duration may have had one before.
    if after and after.failure != (before and before.failure):
        failure = after.failure or ()
    sent = [
        {"type": c.type, "to": c.participant, "operation_id": c.operation_id, "data": c.data}
        for c in decision.commands
    ]
    return Handled(
        record.position,
        record.time_us,
        committed_us,
        saga,
        message.type if message else "?",
        message.id if message else "",
        str(decision.verdict),
        str(decision.note),
        to_json(decision.facts, fallback=str).decode() if decision.facts else None,
        as_json(sent) if sent else None,
        record.body.decode("latin-1"),
        instance_text(after) if after else None,
        changes_text(decision.changes) if decision.changes else None,
        as_json(entry.span) if entry.span else None,
        summary_of(after) if after else None,
        armed,
        disarmed,
        failure,
    )


def note_failure(db: sqlite3.Connection, saga: str, failure: Sequence[Any]) -> None:
    if failure:
        db.execute("REPLACE INTO parked_functions VALUES (?, ?, ?, ?)", (saga, *failure))
    else:
        db.execute("DELETE FROM parked_functions WHERE saga = ?", (saga,))


def summary_of(instance: Instance) -> tuple[Any, ...]:
    standing = instance.standing
    # A saga that says nothing more is at least waiting for its deadlines.
    waiting_for = standing.waiting_for or (() if instance.ended else instance.deadlines)
    return (
        standing.status,
        int(instance.ended),
        int(instance.escalated),
        int(bool(standing.disputed)),
        ",".join([*waiting_for, "operator"] if instance.skipped else waiting_for),
        standing.at_risk_cents,
    )
