"""Writes a batch's entries, and keeps the `sagas` and `deadlines` tables in step with them."""

import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from ...shared.database import execute_rows, fetch_rows
from ...shared.tracing.spans import now_us
from ..core.instance import ROOT, Instance, Verdict
from ..core.records import Entry, LoadedSagas, Record
from ..core.state_patches import SEPARATOR, is_patch, whole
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


def append(
    db: sqlite3.Connection,
    entries: Sequence[Entry],
    due_times: DueTimes,
    armed_at: Callable[[Entry], int],
) -> int | None:
    """Returns when the first deadline that the entries armed is due."""
    (last_id,) = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
    committed_us = now_us()
    rows, by_saga = [], dict[str, list[Entry]]()
    latest: dict[str, int] = {}
    for row_id, entry in enumerate(entries, last_id + 1):
        rows.append(_history_row(row_id, entry, committed_us))
        if entry.decision.instance:
            by_saga.setdefault(entry.item.saga, []).append(entry)
            latest[entry.item.saga] = row_id
    execute_rows(db, "INSERT INTO history VALUES {rows}", rows)
    execute_rows(db, "INSERT INTO resumed_functions VALUES {rows}", [*zip(resumed_in(entries))])

    sagas, armed, disarmed = [], [], []
    for saga, its in by_saga.items():
        before, after = its[0].before, its[-1].decision.instance
        assert after
        verdicts = [entry.decision.verdict for entry in its]
        counts = map(verdicts.count, _COUNTED)
        sagas.append(
            _saga_row(saga, latest[saga], after, its[0].item.record.time_us, committed_us, *counts)
        )
        if before:
            disarmed += [(saga, name) for name in before.deadlines if name not in after.deadlines]
        armers = {name: entry for entry in its for name in entry.decision.armed}
        for name in armers.keys() & after.deadlines.keys():
            due_us = due_times.due_us(saga, name, after.deadlines[name], armed_at(armers[name]))
            if due_us is not None:
                armed.append((saga, name, after.armings[name], due_us, armers[name].traceparent))
            elif before and name in before.deadlines:  # It may have had a duration before.
                disarmed.append((saga, name))
        if after.failure != (before and before.failure):
            _note_failures(db, {saga: after})
    execute_rows(db, _UPSERT_SAGAS, sagas)
    execute_rows(db, _ARM, armed)
    execute_rows(
        db, "DELETE FROM deadlines WHERE (saga, name) IN (SELECT * FROM (VALUES {rows}))", disarmed
    )
    return min((row[3] for row in armed), default=None)


def rewind(db: sqlite3.Connection, cut: Cut, due_times: DueTimes) -> None:
    """Take sagas, deadlines, orphans and archive back to what they were at the cut."""
    touched = _json(_touched_after(db, cut))
    instances = load_as_of(db, cut).instances
    db.execute(f"DELETE FROM history WHERE {cut.later}")
    db.execute(f"DELETE FROM sagas WHERE id IN {_IDS}", (touched,))
    db.execute(f"DELETE FROM deadlines WHERE saga IN {_IDS}", (touched,))
    db.execute(f"DELETE FROM parked_functions WHERE saga IN {_IDS}", (touched,))
    _note_failures(db, {saga: one for saga, one in instances.items() if one.failure})
    counts = ", ".join(f"sum(verdict = '{verdict}')" for verdict in _COUNTED)
    sagas = [
        _saga_row(saga, head, instances[saga], *rest)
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


def _history_row(row_id: int, entry: Entry, committed_us: int) -> tuple[Any, ...]:
    (record, saga, message, _), decision, after = (
        entry.item,
        entry.decision,
        entry.decision.instance,
    )
    state = after and _new_part_of_state(entry.before, after)
    sent = [
        {"type": c.type, "to": c.participant, "operation_id": c.operation_id, "data": c.data}
        for c in decision.commands
    ]
    return (
        row_id,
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
        pack_message(record.body) if message else record.body,
        state and pack("state", state),
        after and pack("instance", instance_text(after)),
    )


def _new_part_of_state(before: Instance | None, after: Instance) -> str | None:
    is_patched = after.state and (SEPARATOR in after.state or after.in_memory)
    if is_patched and after.state and before and before.state:
        return after.state.removeprefix(before.state)
    return after.state


def resumed_in(entries: Sequence[Entry]) -> list[int]:
    """For each function that these entries take out of parking, the time at which it had failed."""
    return [
        before.failure.time_us
        for _, before, decision, *_ in entries
        if before and before.failure and decision.instance and not decision.instance.failure
    ]


def _note_failures(db: sqlite3.Connection, instances: Mapping[str, Instance]) -> None:
    for saga, instance in instances.items():
        if instance.failure:
            db.execute(
                "REPLACE INTO parked_functions VALUES (?, ?, ?, ?)", (saga, *instance.failure)
            )
        else:
            db.execute("DELETE FROM parked_functions WHERE saga = ?", (saga,))


def _saga_row(saga: str, head: int, instance: Instance, *times_and_counts: int) -> tuple[Any, ...]:
    standing = instance.standing
    # A saga that says nothing more is at least waiting for its deadlines.
    waiting_for = standing.waiting_for or (() if instance.ended else instance.deadlines)
    return (
        saga,
        head,
        standing.status,
        int(instance.ended),
        int(instance.escalated),
        int(bool(standing.disputed)),
        ",".join([*waiting_for, "operator"] if instance.skipped else waiting_for),
        standing.at_risk_cents,
        *times_and_counts,
    )
