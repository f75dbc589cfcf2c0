"""Queries about single sagas and their records."""

import json
import sqlite3
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from ....shared.database import rows_as_dicts
from ....shared.questions import validated
from ....shared.tracing.spans import SpanJson, now_us
from ....shared.values import Json
from ....shared.wire.envelope import data_in
from ....shared.wire.labels import read_labels
from ...core.instance import Standing
from ...core.state import FIELDS, LABELS
from ...steps.resending import INQUIRE_AFTER
from .. import history
from .. import spans as stored_spans
from ..metadata import steps_of
from ..parked import PARKED_IDS
from . import merging, parking, rounds, routine, workflows
from .answers import HistoryEntry, KnownFact, Publication, SagaPage, SagaRow, StoredSaga
from .declaring import query, read

_SORTED_MAX = 20_000


_SAGA = """
    SELECT id, status, archived, escalated, disputed, waiting_for, at_risk_cents,
        started_us / 1e6 AS started, updated_us / 1e6 AS updated,
        late, duplicate, rejected, conflict
"""


_WAITING_FOR = """
    (instr(',' || waiting_for || ',', ',' || :waiting_for || ',')
        OR id IN (SELECT value FROM json_each(:also_waiting)))
"""


_INQUIRING = f"archived AND id IN (SELECT saga FROM deadlines WHERE name = '{INQUIRE_AFTER}')"
_UNREAD = "(SELECT instance ->> '$.standing.unread' FROM history WHERE history.id = head)"


ORPHANS = f"""
    FROM history o WHERE verdict = 'orphan' AND NOT EXISTS (
        SELECT 1 FROM sagas s WHERE s.id = o.saga AND (s.archived OR {history.HAS_STARTED}))
"""


@query(merging.sagas)
def sagas(
    db: sqlite3.Connection,
    *,
    ids: Sequence[str] | None = None,
    search: str | None = None,
    labels: Mapping[str, str] | None = None,
    status: str | None = None,
    escalated: bool = False,
    disputed: bool = False,
    late: bool = False,
    duplicate: bool = False,
    parked: bool = False,
    at_risk: bool = False,
    inquiring: bool = False,
    unread: bool = False,
    waiting_for: str | None = None,
    older_than_s: float | None = None,
    open_during: Sequence[float] | None = None,
    limit: int = -1,
    offset: int = 0,
) -> SagaPage:
    """Newest first. `open_during` is the start and the end of a period."""
    since, until = open_during or (0, 0)
    cut = workflows.whole_waits(db) if waiting_for else {}
    are_workflows = routine.has_workflows(db)
    untroubled = routine.with_routine_duplicates_only(db) if duplicate and are_workflows else []
    labelled = _rarest_first(db, labels or {})
    filters = {
        _with_labels(len(labelled)): labelled,
        "id IN (SELECT value FROM json_each(:ids))": ids is not None,
        "instr(lower(id), lower(:search))": search,
        "(status = :status OR :status = iif(archived, 'settled', 'open'))": status,
        "escalated": escalated,
        "disputed": disputed,
        "at_risk_cents": at_risk,
        _INQUIRING: inquiring,
        _UNREAD: unread,
        "late": late,
        "duplicate AND id NOT IN (SELECT value FROM json_each(:untroubled))": duplicate,
        f"id IN {PARKED_IDS}": parked,
        _WAITING_FOR: waiting_for,
        "started_us <= :started_us": older_than_s,
        "started_us <= :until_us AND (NOT archived OR updated_us >= :since_us)": open_during,
    }
    where = " AND ".join(
        [
            f"FROM {parking.all_sagas(db)} WHERE true",
            *(sql for sql, wanted in filters.items() if wanted),
        ]
    )
    values = {
        **{f"label_{number}": label for number, label in enumerate(labelled)},
        "ids": json.dumps(ids),
        "untroubled": json.dumps(untroubled),
        "search": search,
        "status": status,
        "waiting_for": waiting_for,
        "also_waiting": json.dumps([saga for saga, names in cut.items() if waiting_for in names]),
        "started_us": now_us() - int(1e6 * (older_than_s or 0)),
        "since_us": round(1e6 * since),
        "until_us": round(1e6 * until),
        "limit": limit,
        "offset": offset,
    }
    total, at_risk_cents = db.execute(
        f"SELECT count(*), coalesce(sum(at_risk_cents), 0) {where}", values
    ).fetchone()
    # A plus sign turns the index off: a few matches are found faster by a scan.
    order = "+started_us" if total < _SORTED_MAX else "started_us"
    page = f"{_SAGA} {where} ORDER BY {order} DESC, id LIMIT :limit OFFSET :offset"
    rows = rows_as_dicts(db.execute(page, values))
    failures = parking.parked(db, ids=[row["id"] for row in rows])
    whole = workflows.whole_waits(
        db, [row["id"] for row in rows if fnmatchcase(row["waiting_for"], f"*,{workflows.MORE}*")]
    )
    for row in rows:
        row["parked"] = failures.get(row["id"])
        row["waiting_for"] = row["waiting_for"].split(",") if row["waiting_for"] else []
        row["waiting_for"] = whole.get(row["id"], row["waiting_for"])
        if are_workflows and (row["duplicate"] or row["rejected"]):
            for verdict, count in Counter(routine.routine_rows(db, row["id"]).values()).items():
                row[verdict] = max(0, row[verdict] - count)
    return {"total": total, "at_risk_cents": at_risk_cents, "sagas": validated(list[SagaRow], rows)}


def _rarest_first(db: sqlite3.Connection, labels: Mapping[str, str]) -> list[str]:
    count = f"SELECT count(*) FROM (SELECT 1 FROM labels WHERE label = ? LIMIT {_SORTED_MAX})"
    indexed = [f"{name}={value}" for name, value in labels.items()]
    return sorted(indexed, key=lambda label: db.execute(count, (label,)).fetchone()[0])


def _with_labels(count: int) -> str:
    """Only the first label's sagas are read, so a common label beside it costs nothing."""
    others = "".join(
        f" AND EXISTS (SELECT 1 FROM labels WHERE label = :label_{number} AND saga = first.saga)"
        for number in range(1, count)
    )
    return f"id IN (SELECT saga FROM labels first WHERE label = :label_0{others})"


def not_started(id: str) -> StoredSaga:
    """A saga of which no record has been handled."""
    return validated(
        StoredSaga,
        {
            **{"id": id, "status": "not started", "waiting_for": ["start"]},
            **{"steps": {}, "progress": {}, "labels": {}, "kept": []},
            **dict.fromkeys(("round", "first_round", "shown_round"), 1),
            **dict.fromkeys(("archived", "escalated", "disputed", "skipped"), False),
            **dict.fromkeys(("at_risk_cents", "late", "duplicate", "rejected", "conflict"), 0),
            **dict.fromkeys(("parked", "version", "started_under", "state", "workflow")),
            **dict.fromkeys(("unknown", "due", "disputes", "known", "deadlines", "history"), ()),
            "parked_records": (),
        },
    )


@query(merging.saga)
def saga(db: sqlite3.Connection, *, id: str, round: int | None = None) -> StoredSaga | None:
    """All about one round of a saga: by default its current one, and else the nearest stored.

    An id that has only orphans has the status `not started`.
    """
    shown = rounds.find(db, id, round)
    routine_ids = routine.routine_rows(db, id, shown.rows) if routine.has_workflows(db) else {}
    source = "FROM history WHERE saga = ? AND id BETWEEN ? AND ?"
    rows = _history(db, source, id, *shown.rows, routine_ids=routine_ids)
    found = read(db, sagas(ids=[id]))["sagas"]
    if not (rows or found):
        return None
    state = now = history.state_of(db, id)
    standing = workflows.whole_standing(now) if now.instance else Standing(status="not started")
    if shown.rows.first:
        _, rows[0]["facts"] = rounds.split_facts(rows[0]["facts"])
    if is_finished := shown.number < shown.current:
        rows[-1]["facts"], _ = rounds.split_facts(rows[-1]["facts"])
        state, standing = rounds.finished_state(db, id, shown, now), Standing(status="finished")
    instance = state.instance
    started = db.execute("SELECT started_us FROM sagas WHERE id = ?", (id,)).fetchone()
    known = {
        fact: KnownFact(
            fact=fact, value=value, event=row["event"], position=row["position"], note=row["note"]
        )
        for row in rows
        for fact, value in row["facts"].items()
    }
    deadlines = db.execute(
        "SELECT name, due_us / 1e6 AS due, firings > 0 AS fired FROM deadlines WHERE saga = ?",
        (id,),
    )
    parked_records = db.execute(
        "SELECT event, arrived_position AS position FROM parked_records WHERE saga = ?"
        " ORDER BY place",
        (id,),
    )
    workflow = workflows.workflow_type(db, state)
    details = {
        **(found[0] if found else not_started(id)),
        "unknown": standing.unknown,
        "due": standing.due,
        "disputes": standing.disputed,
        "skipped": bool(instance and instance.skipped),
        "version": instance and instance.version,
        "started_under": instance and instance.plan_version,
        "labels": read_labels(state.parts.get(LABELS)),
        "round": shown.current,
        "first_round": shown.earliest,
        "shown_round": shown.number,
        "kept": workflows.kept_in(now),
        "state": json.loads(state.parts.get(FIELDS, "null")),
        "progress": workflows.progress_in(state),
        "steps": steps_of(db, state, started[0] if started else 0, id),
        "workflow": workflow and workflows.describe(workflow, id, state, is_finished=is_finished),
        "known": list(known.values()),
        "deadlines": [] if is_finished else rows_as_dicts(deadlines),
        "parked_records": rows_as_dicts(parked_records),
        "history": rows,
    }
    return validated(StoredSaga, details)


@query(merging.in_time_order)
def orphans(db: sqlite3.Connection) -> list[HistoryEntry]:
    return _history(db, ORPHANS)


@query(merging.summed)
def spans(
    db: sqlite3.Connection, *, id: str, round: int = rounds.ALL_ROUNDS, during: Sequence[float] = ()
) -> list[SpanJson]:
    """`during` has the first and the last moment at which their records were committed."""
    during_us = [int(1e6 * moment) + slack for moment, slack in zip(during, (-1, 1), strict=False)]
    found = stored_spans.of_saga(db, id, rounds.find(db, id, round).rows, during_us)
    return [span.as_json() for span in found]


@query(merging.summed)
def publications(db: sqlite3.Connection, *, everything: bool = False) -> list[Publication]:
    rows = rows_as_dicts(
        db.execute(
            "SELECT id, time_us / 1e6 AS time, status, error, message FROM publications"
            " WHERE ? OR status != 'done' ORDER BY id",
            (everything,),
        )
    )
    for row in rows:
        message = _decoded(row.pop("message"))
        row |= {"event": message.get("type"), "subject": message.get("subject")}
    return validated(list[Publication], rows)


def _history(
    db: sqlite3.Connection, source: str, *values: object, routine_ids: Container[int] = ()
) -> list[HistoryEntry]:
    rows = db.execute(
        "SELECT id, saga, position, time_us / 1e6 AS time, committed_us / 1e6 AS committed, event,"
        f" message_id, verdict, note, facts, sent, message, instance {source} ORDER BY id",
        values,
    )
    entries = [
        {"routine": row.pop("id") in routine_ids, **_history_entry(row)}
        for row in rows_as_dicts(rows)
    ]
    return validated(list[HistoryEntry], entries)


def _history_entry(row: Json) -> Json:
    standing = json.loads(row.pop("instance") or "{}").get("standing", {})
    message = _decoded(row.pop("message"))
    with suppress(ValueError):  # A record that was skipped need not be readable.
        message["data"] = data_in(message) if message else None
    return {
        **row,
        "source": message.get("source"),
        "operation_id": message.get("operationid"),
        "data": message.get("data"),
        "facts": json.loads(row["facts"] or "{}"),
        "sent": json.loads(row["sent"] or "[]"),
        "status": standing.get("status"),
        **{key: standing.get(key, []) for key in ("unknown", "due", "disputed")},
    }


def _decoded(body: bytes | None) -> Json:
    """Empty for a pruned record, and for one that was never a message."""
    try:
        message = json.loads(body or b"{}")
    except ValueError:
        return {}
    return message if isinstance(message, dict) else {}
