"""Writes a batch's entries, and keeps the `sagas` and `deadlines` tables in step with them."""

import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from ...shared.database import execute_rows, fetch_rows
from ...shared.tracing.spans import now_us
from ...shared.values import Json
from ..core.instance import BUSINESS_KEY, ROOT, Instance, Verdict
from ..core.records import Entry, LoadedSagas, Record
from ..core.state_patches import SEPARATOR, is_patch, whole
from . import spans
from .due_times import DueTimes
from .packing import pack, pack_message
from .table_rows import export_rows, import_rows

_COUNTED = (Verdict.LATE, Verdict.DUPLICATE, Verdict.REJECTED, Verdict.CONFLICT)
_UPSERT_SAGAS = """
    INSERT INTO sagas VALUES {rows} ON CONFLICT DO UPDATE SET
        head = excluded.head, status = excluded.status, archived = excluded.archived,
        escalated = excluded.escalated, disputed = excluded.disputed,
        waiting_for = excluded.waiting_for, at_risk_cents = excluded.at_risk_cents,
        updated_us = iif(archived AND excluded.archived, updated_us, excluded.updated_us),
        late = late + excluded.late, duplicate = duplicate + excluded.duplicate,
        rejected = rejected + excluded.rejected, conflict = conflict + excluded.conflict
"""
_ARM = "REPLACE INTO deadlines (saga, name, arming, due_us, traceparent) VALUES {rows}"
_DISARM = "DELETE FROM deadlines WHERE (saga, name) IN (SELECT * FROM (VALUES {rows}))"
_ARMED_BY = """
    SELECT time_us FROM history, json_each(instance, '$.armings') arming
    WHERE saga = ? AND arming.key = ? AND arming.value = ? ORDER BY history.id LIMIT 1
"""
_IDS = "(SELECT value FROM json_each(?))"
# Each table that follows from the history, with the column that names a saga.
_TABLES = {
    "history": "saga",
    "sagas": "id",
    "deadlines": "saga",
    "parked_functions": "saga",
    "rewound": "saga",
}

# By saga, deadline and arming.
KeptDueTimes = Mapping[tuple[str, str, int], int]

_INSTANCE = TypeAdapter(Instance)
_read_instance, _write_instance = _INSTANCE.validator.validate_json, _INSTANCE.serializer.to_json


def _json(value: object) -> str:
    return to_json(value).decode()


def whole_state(db: sqlite3.Connection, saga: str, row_id: int, stored: str | None) -> str | None:
    """A saga's state after a row. The row itself may have only a patch to the rows before it."""
    if stored is None or not is_patch(stored):
        return stored
    parts = []
    for (part,) in db.execute(
        "SELECT state FROM history WHERE saga = ? AND id <= ? AND state IS NOT NULL"
        " ORDER BY id DESC",
        (saga, row_id),
    ):
        parts.append(part)
        if not is_patch(part):
            return whole("".join(reversed(parts)))
    raise sqlite3.DatabaseError(f"the history of {saga} has only patches, and no whole state")


def instance_of(state: str | None, instance: str) -> Instance:
    restored: Instance = _read_instance(instance)
    restored.state = state
    return restored


def instance_text(instance: Instance) -> str:
    return _write_instance(instance, exclude_defaults=True).decode()


def load(db: sqlite3.Connection, sagas: Collection[str]) -> LoadedSagas:
    known = LoadedSagas()
    if not sagas:
        return known
    query = "SELECT s.id, s.head, h.state, h.instance FROM sagas s JOIN history h ON h.id = s.head"
    for saga, head, state, instance in fetch_rows(
        db, 4, f"{query} WHERE s.id IN {_IDS}", _json([*sagas])
    ):
        known.instances[saga] = instance_of(whole_state(db, saga, head, state), instance)
    _load_orphans(db, known, sagas)
    return known


def last_id(db: sqlite3.Connection) -> int:
    found: int = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()[0]
    return found


def heads(db: sqlite3.Connection, sagas: Collection[str]) -> dict[str, int]:
    """Each saga's latest row, which changes with every record that it handles."""
    return dict(db.execute(f"SELECT id, head FROM sagas WHERE id IN {_IDS}", (_json([*sagas]),)))


class Cut(NamedTuple):
    """A position in the history. Row ids cannot say it, since a parked saga's rows come late."""

    # Rows up to this id are before any cut. Their positions may be those of an earlier log.
    floor_id: int
    position: int

    @property
    def later(self) -> str:
        """The SQL condition for the rows after it."""
        return f"(history.id > {self.floor_id:d} AND position > {self.position:d})"


def load_as_of(db: sqlite3.Connection, cut: Cut) -> LoadedSagas:
    """The sagas that later records are about, as they were at the cut."""
    known, sagas = LoadedSagas(), _touched_after(db, cut)
    query = "SELECT DISTINCT saga FROM parked_records WHERE position > ?"
    sagas += [saga for (saga,) in db.execute(query, (cut.position,))]
    for saga, head, state, instance in db.execute(
        f"SELECT saga, max(id), state, instance FROM history WHERE saga IN {_IDS}"
        f" AND NOT {cut.later} AND instance IS NOT NULL GROUP BY saga",
        (_json(sagas),),
    ):
        known.instances[saga] = instance_of(whole_state(db, saga, head, state), instance)
    _load_orphans(db, known, sagas, f"NOT {cut.later}")
    known.versions |= _versions_after(db, cut)
    return known


def _load_orphans(
    db: sqlite3.Connection, known: LoadedSagas, sagas: Collection[str], condition: str = "true"
) -> None:
    instances = known.instances
    if unstarted := [s for s in sagas if s not in instances or instances[s].state is None]:
        for saga, body, position, time_us in db.execute(
            "SELECT saga, message, position, time_us FROM history INDEXED BY orphans_by_saga"
            f" WHERE verdict = 'orphan' AND saga IN {_IDS} AND {condition} ORDER BY id",
            (_json(unstarted),),
        ):
            known.orphans.setdefault(saga, []).append(Record(position, time_us, body))
        query = f"SELECT saga, version FROM rewound WHERE saga IN {_IDS} AND version IS NOT NULL"
        known.versions |= db.execute(query, (_json(unstarted),))


def _versions_after(db: sqlite3.Connection, cut: Cut) -> dict[str, int]:
    """The version that each saga with rows after the cut started under."""
    instances = load(db, _touched_after(db, cut)).instances
    return {saga: one.plan_version for saga, one in instances.items() if one.state is not None}


def due_before_reset(db: sqlite3.Connection, sagas: Collection[str]) -> KeptDueTimes:
    rows = db.execute(
        f"SELECT saga, deadlines FROM rewound WHERE saga IN {_IDS}", (_json([*sagas]),)
    )
    return {(saga, name, n): due for saga, its in rows for name, n, due in from_json(its)}


def _touched_after(db: sqlite3.Connection, cut: Cut) -> list[str]:
    return list({saga for (saga,) in db.execute(f"SELECT saga FROM history WHERE {cut.later}")})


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
    state: str | None
    instance: str | None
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


def to_journal(handled: Sequence[Handled]) -> Sequence[Any]:
    return handled


def from_journal(stored: Sequence[Any]) -> list[Handled]:
    return [*map(Handled._make, stored)]


def first_due_us(handled: Sequence[Handled]) -> int | None:
    """When the first deadline that these records armed is due."""
    return min((due_us for one in handled for _, _, due_us, _ in one.armed), default=None)


def append(db: sqlite3.Connection, handled: Sequence[Handled]) -> None:
    rows, by_saga, heads = [], dict[str, list[Handled]](), dict[str, int]()
    # By saga and name: the deadline's row, or None if it is disarmed in the end.
    deadlines: dict[tuple[str, str], tuple[Any, ...] | None] = {}
    for row_id, one in enumerate(handled, last_id(db) + 1):
        rows.append((row_id, *one[:10], one.message.encode("latin-1"), *one[11:14]))
        if one.summary:
            by_saga.setdefault(one.saga, []).append(one)
            heads[one.saga] = row_id
        for name in one.disarmed:
            deadlines[one.saga, name] = None
        for armed in one.armed:
            deadlines[one.saga, armed[0]] = (one.saga, *armed)
        if one.failure is not None:
            _note_failure(db, one.saga, one.failure)
    execute_rows(db, "INSERT INTO history VALUES {rows}", rows)

    sagas = []
    for saga, its in by_saga.items():
        counts = map([one.verdict for one in its].count, _COUNTED)
        times = its[0].time_us, its[-1].committed_us
        sagas.append((saga, heads[saga], *(its[-1].summary or ()), *times, *counts))
    execute_rows(db, _UPSERT_SAGAS, sagas)
    execute_rows(db, _ARM, [row for row in deadlines.values() if row])
    execute_rows(db, _DISARM, [key for key, row in deadlines.items() if not row])


def plan_rewind(db: sqlite3.Connection, cut: Cut, due_times: DueTimes) -> Json:
    """Only the holder calls this. A deadline that is still armed keeps its due time."""
    touched = _touched_after(db, cut)
    kept = dict(due_before_reset(db, touched))
    query = f"SELECT saga, name, arming, due_us FROM deadlines WHERE saga IN {_IDS} AND firings = 0"
    kept |= {(saga, name, n): due for saga, name, n, due in db.execute(query, (_json(touched),))}
    armed, known = [], load_as_of(db, cut)
    for saga, instance in known.instances.items():
        for name, times in instance.deadlines.items():
            arming = instance.armings[name]
            (from_us,) = db.execute(_ARMED_BY, (saga, name, arming)).fetchone()
            if (due_us := due_times.due_us(saga, name, times, from_us)) is not None:
                due_us = kept.get((saga, name, arming), due_us)
                armed.append((saga, name, arming, due_us, instance.marks.get(ROOT)))
    deadlines: dict[str, list[object]] = {saga: [] for saga in sorted(touched)}
    for (saga, *deadline), due_us in kept.items():
        deadlines[saga].append((*deadline, due_us))
    rewound = [(saga, known.versions.get(saga), _json(its)) for saga, its in deadlines.items()]
    return {"cut": cut, "armed": armed, "rewound": rewound}


def rewind(db: sqlite3.Connection, plan: Json) -> None:
    """Take sagas, deadlines, orphans and archive back to what they were at the cut."""
    cut = Cut(*plan["cut"])
    touched = _json(_touched_after(db, cut))
    instances = load_as_of(db, cut).instances
    spans.keep(db, cut.later)
    db.execute(f"DELETE FROM history WHERE {cut.later}")
    db.execute(f"DELETE FROM sagas WHERE id IN {_IDS}", (touched,))
    db.execute(f"DELETE FROM deadlines WHERE saga IN {_IDS}", (touched,))
    db.execute(f"DELETE FROM parked_functions WHERE saga IN {_IDS}", (touched,))
    for saga, instance in instances.items():
        if instance.failure:
            _note_failure(db, saga, instance.failure)
    counts = ", ".join(f"sum(verdict = '{verdict}')" for verdict in _COUNTED)
    sagas = [
        (saga, head, *_summary(instances[saga]), *rest)
        for saga, head, *rest in db.execute(
            f"SELECT saga, max(id), min(time_us), max(committed_us), {counts} FROM history"
            f" WHERE saga IN {_IDS} AND instance IS NOT NULL GROUP BY saga",
            (touched,),
        )
    ]
    execute_rows(db, _UPSERT_SAGAS, sagas)
    execute_rows(db, _ARM, plan["armed"])
    execute_rows(db, "REPLACE INTO rewound VALUES {rows}", plan["rewound"])


def prunable(db: sqlite3.Connection, sagas: Sequence[str], before_us: int) -> list[str]:
    """Those of them that settled before that time, and have nothing left to do."""
    rows = db.execute(
        f"SELECT s.id FROM archive s JOIN history h ON h.id = s.head WHERE s.id IN {_IDS}"
        " AND s.updated_us < ? AND NOT s.escalated AND h.state IS NOT NULL AND s.status != ?"
        " AND NOT EXISTS (SELECT 1 FROM deadlines WHERE saga = s.id)"
        " AND s.id NOT IN (SELECT saga FROM parked)",
        (_json(sagas), before_us, BUSINESS_KEY),
    )
    return [saga for (saga,) in rows]


def prune(db: sqlite3.Connection, sagas: Sequence[str]) -> None:
    """Keep only what stops them from starting again."""
    kept = heads(db, sagas).items()
    db.executemany("DELETE FROM history WHERE saga = ? AND id != ?", kept)
    db.executemany(
        "UPDATE history SET packed_state = NULL, packed_message = NULL, packed_sent = NULL,"
        " facts = NULL, note = 'pruned' WHERE saga = ? AND id = ?",
        kept,
    )
    db.executemany("DELETE FROM rewound WHERE saga = ?", zip(sagas))


def replace_instances(db: sqlite3.Connection, rows: Sequence[Sequence[Any]]) -> None:
    """Each row is a row's id, its saga, and its `instance` with the money at risk counted."""
    for row_id, saga, instance in rows:
        packed = pack("instance", instance)
        db.execute("UPDATE history SET packed_instance = ? WHERE id = ?", (packed, row_id))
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
        db.execute(f"DELETE FROM {table} WHERE {column} IN {_IDS}", (_json(sagas),))


def _handled(
    entry: Entry, committed_us: int, due_times: DueTimes, armed_at_us: int, kept: KeptDueTimes
) -> Handled:
    (record, saga, message, _), decision, after = (
        entry.item,
        entry.decision,
        entry.decision.instance,
    )
    state = _new_part_of_state(entry.before, after) if after else None
    sent = [
        {"type": c.type, "to": c.participant, "operation_id": c.operation_id, "data": c.data}
        for c in decision.commands
    ]
    before, armed, disarmed, failure = entry.before, [], [], None
    if after:
        was_armed = before.deadlines if before else {}
        disarmed = [name for name in was_armed if name not in after.deadlines]
        for name in sorted(after.deadlines.keys() & decision.armed):
            due_us = due_times.due_us(saga, name, after.deadlines[name], armed_at_us)
            if due_us is not None:
                arming = after.armings[name]
                due_us = kept.get((saga, name, arming), due_us)
                armed.append((name, arming, due_us, entry.traceparent))
            elif name in was_armed:  # It may have had a duration before.
                disarmed.append(name)
        if after.failure != (before and before.failure):
            failure = after.failure or ()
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
        pack("sent", _json(sent)) if sent else None,
        (pack_message(record.body) if message else record.body).decode("latin-1"),
        state and pack("state", state),
        pack("instance", instance_text(after)) if after else None,
        entry.span and _json(entry.span),
        _summary(after) if after else None,
        armed,
        disarmed,
        failure,
    )


def _new_part_of_state(before: Instance | None, after: Instance) -> str | None:
    is_patched = after.state and (SEPARATOR in after.state or after.in_memory)
    if is_patched and after.state and before and before.state:
        return after.state.removeprefix(before.state)
    return after.state


def _note_failure(db: sqlite3.Connection, saga: str, failure: Sequence[Any]) -> None:
    if failure:
        db.execute("REPLACE INTO parked_functions VALUES (?, ?, ?, ?)", (saga, *failure))
    else:
        db.execute("DELETE FROM parked_functions WHERE saga = ?", (saga,))


def _summary(instance: Instance) -> tuple[Any, ...]:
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
