"""Writes a batch's entries, and keeps the `sagas` and `deadlines` tables in step with them."""

import sqlite3
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from ...shared.database import execute_rows, fetch_rows
from ...shared.tracing.spans import now_us
from ..core.instance import ROOT, Instance, Verdict
from ..core.records import Entry, LoadedSagas, Record
from ..core.state_patches import SEPARATOR, is_patch, whole
from . import spans
from .due_times import DueTimes
from .metadata import read_metadata
from .packing import pack, pack_message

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
    SELECT history.id, position, time_us, sent FROM history, json_each(instance, '$.armings') arming
    WHERE saga = ? AND arming.key = ? AND arming.value = ? ORDER BY history.id LIMIT 1
"""
_IDS = "(SELECT value FROM json_each(?))"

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
    entries: Sequence[Entry], due_times: DueTimes, armed_at: Callable[[Entry], int]
) -> list[Handled]:
    """Only the holder calls this. Every store then appends the same result."""
    committed_us = now_us()
    return [_handled(entry, committed_us, due_times, armed_at(entry)) for entry in entries]


def to_journal(handled: Sequence[Handled]) -> Sequence[Any]:
    return handled


def from_journal(stored: Sequence[Any]) -> list[Handled]:
    return [*map(Handled._make, stored)]


def first_due_us(handled: Sequence[Handled]) -> int | None:
    """When the first deadline that these records armed is due."""
    return min((due_us for one in handled for _, _, due_us, _ in one.armed), default=None)


def append(db: sqlite3.Connection, handled: Sequence[Handled]) -> None:
    (last_id,) = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
    rows, by_saga, heads = [], dict[str, list[Handled]](), dict[str, int]()
    # By saga and name: the deadline's row, or None if it is disarmed in the end.
    deadlines: dict[tuple[str, str], tuple[Any, ...] | None] = {}
    for row_id, one in enumerate(handled, last_id + 1):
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


def rewind(db: sqlite3.Connection, cut: Cut, due_times: DueTimes) -> None:
    """Take sagas, deadlines, orphans and archive back to what they were at the cut."""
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
    armed, moved_through = [], read_metadata(db).moved_through
    for saga, instance in instances.items():
        for name, times in instance.deadlines.items():
            arming = instance.armings[name]
            row, position, from_us, sent = db.execute(_ARMED_BY, (saga, name, arming)).fetchone()
            if sent and row > moved_through:  # An earlier row's position may be another log's.
                from_us = due_times.sent_us(position, from_us)
            if (due_us := due_times.due_us(saga, name, times, from_us)) is not None:
                armed.append((saga, name, arming, due_us, instance.marks.get(ROOT)))
    execute_rows(db, _ARM, armed)


def _handled(entry: Entry, committed_us: int, due_times: DueTimes, armed_at_us: int) -> Handled:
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
                armed.append((name, after.armings[name], due_us, entry.traceparent))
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
        db.execute(
            "INSERT INTO resumed_functions SELECT since_us FROM parked_functions WHERE saga = ?",
            (saga,),
        )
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
