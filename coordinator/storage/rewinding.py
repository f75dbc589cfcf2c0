"""Takes sagas back to an earlier place in their history, for a reset."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pydantic_core import from_json

from ...shared.database import execute_rows
from ...shared.values import Json
from ..core.instance import ROOT
from ..core.records import LoadedSagas
from ..core.state import TIMERS, SagaState, changes_in
from . import history, spans
from .due_times import DueTimes
from .history import IDS, KeptDueTimes, as_json, instance_of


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
    touched = _touched_after(db, cut)
    query = "SELECT DISTINCT saga FROM parked_records WHERE position > ?"
    sagas = {*touched, *(saga for (saga,) in db.execute(query, (cut.position,)))}
    known = LoadedSagas()
    for saga in sorted(sagas):
        if (state := _as_of(db, saga, cut)[0]).instance:
            known.states[saga] = state
    history.load_orphans(db, known, sagas, f"NOT {cut.later}")
    history.load_versions(db, known, sagas)
    known.versions |= _versions_after(db, cut)
    return known


def _versions_after(db: sqlite3.Connection, cut: Cut) -> dict[str, list[tuple[int, int]]]:
    """See `LoadedSagas.versions`. A round's last row is never from before the saga's start."""
    last_rounds = defaultdict[str, dict[int, int]](dict)
    for saga, text, _ in db.execute(
        "SELECT saga, instance, max(history.id) AS last FROM history JOIN sagas s ON s.id = saga"
        f" WHERE {cut.later} AND instance IS NOT NULL AND {history.HAS_STARTED}"
        " GROUP BY saga, instance ->> 'round' ORDER BY last"
    ):
        instance = instance_of(text)
        last_rounds[saga][instance.plan_version] = instance.round
    return {saga: [*its.items()] for saga, its in last_rounds.items()}


def due_before_reset(db: sqlite3.Connection, sagas: Collection[str]) -> KeptDueTimes:
    query = f"SELECT saga, deadlines FROM rewound WHERE saga IN {IDS}"
    rows = db.execute(query, (as_json([*sagas]),))
    return {(saga, name, n): due for saga, its in rows for name, n, due in from_json(its)}


def plan(db: sqlite3.Connection, cut: Cut, due_times: DueTimes) -> Json:
    """Only the holder calls this. A deadline that is still armed keeps its due time."""
    touched = _touched_after(db, cut)
    kept = dict(due_before_reset(db, touched))
    query = f"SELECT saga, name, arming, due_us FROM deadlines WHERE saga IN {IDS} AND firings = 0"
    kept |= {(saga, name, n): due for saga, name, n, due in db.execute(query, (as_json(touched),))}
    armed = []
    for saga in touched:
        state, armed_us = _as_of(db, saga, cut)
        root = state.instance and state.instance.marks.get(ROOT)
        for name, (times, arming, _) in state.deadlines().items():
            if (due_us := due_times.due_us(saga, name, times, armed_us[name])) is not None:
                armed.append((saga, name, arming, kept.get((saga, name, arming), due_us), root))
    deadlines: dict[str, list[object]] = {saga: [] for saga in touched}
    for (saga, *deadline), due_us in kept.items():
        deadlines[saga].append((*deadline, due_us))
    versions = load_as_of(db, cut).versions
    rewound = [(s, as_json(versions.get(s, ())), as_json(its)) for s, its in deadlines.items()]
    return {"cut": cut, "armed": armed, "rewound": rewound}


def rewind(db: sqlite3.Connection, planned: Json) -> None:
    """Take sagas, deadlines, orphans and archive back to what they were at the cut."""
    cut = Cut(*planned["cut"])
    touched = (as_json(_touched_after(db, cut)),)
    # A folded history no longer begins with the start.
    started = dict(db.execute(f"SELECT id, started_us FROM sagas WHERE id IN {IDS}", touched))
    spans.keep(db, cut.later)
    db.execute(f"DELETE FROM history WHERE {cut.later}")
    for table, column in history.DERIVED_TABLES.items():
        db.execute(f"DELETE FROM {table} WHERE {column} IN {IDS}", touched)
    db.execute(history.APPLY_CHANGES.format(rows=f"saga IN {IDS}"), touched)
    counts = ", ".join(f"sum(verdict = '{verdict}')" for verdict in history.COUNTED)
    sagas = []
    for text, saga, head, *rest in db.execute(
        f"SELECT instance, kept.* FROM (SELECT saga, max(id) AS head,"
        f" max(committed_us), {counts} FROM history WHERE saga IN {IDS} AND instance IS NOT NULL"
        " GROUP BY saga) kept JOIN history ON id = head",
        touched,
    ).fetchall():
        instance = instance_of(text)
        sagas.append((saga, head, *history.summary_of(instance), started[saga], *rest))
        if instance.failure:
            history.note_failure(db, saga, instance.failure)
    execute_rows(db, history.UPSERT_SAGAS, sagas)
    execute_rows(db, history.ARM, planned["armed"])
    execute_rows(db, "REPLACE INTO rewound VALUES {rows}", planned["rewound"])


def _touched_after(db: sqlite3.Connection, cut: Cut) -> list[str]:
    return sorted({saga for (saga,) in db.execute(f"SELECT saga FROM history WHERE {cut.later}")})


def _as_of(db: sqlite3.Connection, saga: str, cut: Cut) -> tuple[SagaState, dict[str, int]]:
    """The saga, and the time of the record that last armed each of its deadlines."""
    state, armed_us = SagaState(), dict[str, int]()
    for time_us, text, stored_changes in db.execute(
        "SELECT time_us, instance, changes FROM history"
        f" WHERE saga = ? AND instance IS NOT NULL AND NOT {cut.later} ORDER BY id",
        (saga,),
    ):
        instance, changes = instance_of(text), changes_in(stored_changes)
        armings = state.instance.armings if state.instance else {}
        armed = [name for name, number in instance.armings.items() if number != armings.get(name)]
        armed += [
            name.removeprefix(TIMERS.prefix) for name in changes if name.startswith(TIMERS.prefix)
        ]
        armed_us |= dict.fromkeys(armed, time_us)
        state.apply(instance, changes)
    return state, armed_us
