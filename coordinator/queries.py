"""What can be read from a saga type's store, from its file or through its holder.

Each query takes a connection and keywords and returns JSON. None needs the saga's code.
Times are seconds since 1970.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..shared.database import reading, rows_as_dicts
from ..shared.errors import SagalabError
from ..shared.spans import load_spans, now_us
from . import history
from .schema import read_checkpoint, read_details

Json = dict[str, Any]

_SORTED_MAX = 20_000
_SAGA = """
    SELECT id, status, archived, escalated, disputed, waiting_for, at_risk_cents,
        started_us / 1e6 AS started, updated_us / 1e6 AS updated,
        late, duplicate, rejected, conflict FROM sagas
"""
_ORPHANS = """
    FROM history o WHERE verdict = 'orphan' AND NOT EXISTS (
        SELECT 1 FROM sagas s JOIN history h ON h.id = s.head
        WHERE s.id = o.saga AND (h.state IS NOT NULL OR s.archived))
"""


def progress(db: sqlite3.Connection) -> Json:
    """How far the store has got. The holder's `status` adds what only it knows."""
    details, checkpoint = read_details(db), read_checkpoint(db)
    live = dict(
        db.execute("SELECT status, count(*) FROM publications WHERE status != 'done' GROUP BY 1")
    )
    return {
        "checkpoint": checkpoint.position,
        "checkpoint_time": checkpoint.time_us / 1e6,
        "generation": details.generation.number,
        "version": details.generation.version,
        "floor": details.floor.checkpoint.position,
        "replaying": checkpoint.position < details.replay_until,
        "stall": details.stall and details.stall.model_dump(),
        "live_pending": live.get("pending", 0),
        "live_failed": live.get("failed", 0),
    }


def summary(db: sqlite3.Connection) -> Json:
    statuses = dict(db.execute("SELECT status, count(*) FROM sagas GROUP BY status"))
    flags = ("escalated", "disputed", "at_risk_cents")
    events = ("late", "duplicate", "rejected", "conflict")
    # Most sagas are archived with nothing to add, and passing over them is the quick part.
    (sums,) = rows_as_dicts(
        db.execute(
            "SELECT count(*) FILTER (WHERE NOT archived) AS open,"
            " min(started_us) FILTER (WHERE NOT archived) / 1e6 AS oldest_open,"
            f" {', '.join(f'coalesce(sum({key}), 0) AS {key}' for key in (*flags, *events))}"
            f" FROM sagas WHERE NOT archived OR {' OR '.join((*flags, *events))}"
        )
    )
    return {
        "started": sum(statuses.values()),
        "statuses": statuses,
        **{key: sums[key] for key in ("open", "oldest_open", *flags)},
        "events": {key: sums[key] for key in events},
        "orphans": db.execute(f"SELECT count(*) {_ORPHANS}").fetchone()[0],
    }


def names(db: sqlite3.Connection) -> Json:
    """The values that the filters of `sagas` can meet."""
    statuses = {"open", "settled", "pending", "cancelling", "completed", "cancelled"}
    waits = {"operator"}
    for name, step in read_details(db).steps.items():
        waits |= {name, step.undo or name}
    for status, waiting_for in db.execute("SELECT DISTINCT status, waiting_for FROM sagas"):
        statuses.add(status)
        waits.update(filter(None, waiting_for.split(",")))
    return {"status": sorted(statuses), "waiting_for": sorted(waits)}


def sagas(
    db: sqlite3.Connection,
    *,
    ids: Sequence[str] | None = None,
    search: str | None = None,
    status: str | None = None,
    escalated: bool = False,
    disputed: bool = False,
    late: bool = False,
    duplicate: bool = False,
    waiting_for: str | None = None,
    older_than_s: float | None = None,
    limit: int = -1,
    offset: int = 0,
) -> Json:
    """Newest first. `total` and `at_risk_cents` cover all that match, whatever the `limit`."""
    filters = {
        "id IN (SELECT value FROM json_each(:ids))": ids is not None,
        "instr(id, :search)": search,
        "(status = :status OR :status = iif(archived, 'settled', 'open'))": status,
        "escalated": escalated,
        "disputed": disputed,
        "late": late,
        "duplicate": duplicate,
        "instr(',' || waiting_for || ',', ',' || :waiting_for || ',')": waiting_for,
        "started_us <= :started_us": older_than_s,
    }
    where = " AND ".join(["WHERE true", *(sql for sql, wanted in filters.items() if wanted)])
    values = {
        "ids": json.dumps(ids),
        "search": search,
        "status": status,
        "waiting_for": waiting_for,
        "started_us": now_us() - int(1e6 * (older_than_s or 0)),
        "limit": limit,
        "offset": offset,
    }
    total, at_risk = db.execute(
        f"SELECT count(*), coalesce(sum(at_risk_cents), 0) FROM sagas {where}", values
    ).fetchone()
    # A plus sign turns the index off: a few matches are found faster by a scan.
    order = "+started_us" if total < _SORTED_MAX else "started_us"
    page = f"{_SAGA} {where} ORDER BY {order} DESC, id LIMIT :limit OFFSET :offset"
    rows = rows_as_dicts(db.execute(page, values))
    for row in rows:
        row["waiting_for"] = row["waiting_for"].split(",") if row["waiting_for"] else []
        row |= {flag: bool(row[flag]) for flag in ("archived", "escalated", "disputed")}
    return {"total": total, "at_risk_cents": at_risk, "sagas": rows}


def saga(db: sqlite3.Connection, *, id: str) -> Json | None:
    """All about one saga. An id that has only orphans has the status `not started`."""
    rows = [_history_entry(row) for row in _history_rows(db, "FROM history WHERE saga = ?", id)]
    if not rows:
        return None
    found = sagas(db, ids=[id])["sagas"]
    instance = history.load(db, [id]).instances.get(id)
    known = {
        fact: {"fact": fact, "value": value, **{k: row[k] for k in ("event", "position", "note")}}
        for row in rows
        for fact, value in row["facts"].items()
    }
    deadlines = db.execute(
        "SELECT name, due_us / 1e6 AS due, firings > 0 AS fired FROM deadlines WHERE saga = ?",
        (id,),
    )
    return {
        **(found[0] if found else {"id": id, "status": "not started", "waiting_for": ["start"]}),
        "unknown": instance.standing.unknown if instance else [],
        "due": instance.standing.due if instance else [],
        "disputes": instance.standing.disputed if instance else [],
        "skipped": bool(instance and instance.skipped),
        "version": instance and instance.version,
        "state": json.loads(instance.state) if instance and instance.state else None,
        "steps": {name: step.model_dump() for name, step in read_details(db).steps.items()},
        "known": list(known.values()),
        "deadlines": rows_as_dicts(deadlines),
        "history": rows,
    }


def _history_rows(db: sqlite3.Connection, source: str, *values: object) -> list[Json]:
    return rows_as_dicts(
        db.execute(
            "SELECT saga, position, time_us / 1e6 AS time, committed_us / 1e6 AS committed, event,"
            f" message_id, verdict, note, facts, sent, message, instance {source} ORDER BY id",
            values,
        )
    )


def _history_entry(row: Json) -> Json:
    standing = json.loads(row.pop("instance") or "{}").get("standing", {})
    message = _decoded(row.pop("message"))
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


def orphans(db: sqlite3.Connection) -> list[Json]:
    return [_history_entry(row) for row in _history_rows(db, _ORPHANS)]


def spans(db: sqlite3.Connection, *, id: str) -> list[Json]:
    return [span.as_json() for span in load_spans(db, id)]


def publications(db: sqlite3.Connection, *, everything: bool = False) -> list[Json]:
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
    return rows


def actions(db: sqlite3.Connection) -> list[Json]:
    return rows_as_dicts(
        db.execute("SELECT kind, position, who, reason, done_us / 1e6 AS time FROM actions")
    )


def claims(db: sqlite3.Connection, *, with_commands: bool = True) -> Json:
    """For the audit: what the coordinator says of each saga, and the actions that it sent."""
    details = read_details(db)
    found = {
        row[0]: {"head": row[1], "status": row[2], "settled": bool(row[3]), "commands": {}}
        for row in db.execute("SELECT id, head, status, archived FROM sagas")
    }
    if with_commands:
        for saga_id, sent in db.execute("SELECT saga, sent FROM history WHERE sent IS NOT NULL"):
            for command in json.loads(sent):
                if command["type"] != "inquire" and not command["operation_id"].endswith("/undo"):
                    found[saga_id]["commands"][command["operation_id"]] = command
    return {
        "sagas": found,
        "steps": {name: step.model_dump() for name, step in details.steps.items()},
        "replaying": read_checkpoint(db).position < details.replay_until,
        "generation": details.generation.number,
    }


def seen(db: sqlite3.Connection, *, sagas: Sequence[str], kind: str) -> list[str]:
    """For `hold`: the sagas that have committed this event, or had this command acknowledged."""
    rows = db.execute(
        """
        SELECT DISTINCT saga FROM history WHERE saga IN (SELECT value FROM json_each(:sagas))
        AND (event GLOB :kind OR (
            EXISTS (SELECT 1 FROM json_each(sent) WHERE json_extract(value, '$.type') GLOB :kind)
            AND saga NOT IN (
                SELECT key FROM outbox
                WHERE json_extract(CAST(body AS TEXT), '$.type') GLOB :kind)))
        """,
        {"sagas": json.dumps(sagas), "kind": kind},
    )
    return [saga_id for (saga_id,) in rows]


def receipts(db: sqlite3.Connection, *, sagas: Sequence[str], messages: Sequence[str]) -> Json:
    """For a client that has missed the news: how these sagas stand, and these messages fared."""
    rows = db.execute(
        "SELECT message_id, verdict, note FROM history"
        " WHERE saga IN (SELECT value FROM json_each(?))"
        " AND message_id IN (SELECT value FROM json_each(?))",
        (json.dumps(sagas), json.dumps(messages)),
    )
    return {
        "checkpoint": read_checkpoint(db).position,
        "messages": {message_id: (verdict, note) for message_id, verdict, note in rows},
        "sagas": {
            saga_id: {"status": i.standing.status, "ended": i.ended, "starts": i.starts}
            for saga_id, i in history.load(db, sagas).instances.items()
        },
    }


def handled(db: sqlite3.Connection, *, after: int | None = None, last: int = 0) -> Json:
    """For plots and metrics: the history after a row, or else its `last` rows.

    `settled` has the time, duration and status of each saga that ended in them.
    """
    (until,) = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
    since = (until - last if after is None else after,)
    settled = db.execute(
        "SELECT updated_us / 1e6, (updated_us - started_us) / 1e6, status FROM sagas"
        " WHERE archived AND id IN (SELECT saga FROM history WHERE id > ?1) AND EXISTS"
        " (SELECT 1 FROM history WHERE saga = sagas.id AND id > ?1 AND committed_us = updated_us)",
        since,
    ).fetchall()
    verdicts = db.execute("SELECT verdict, count(*) FROM history WHERE id > ? GROUP BY 1", since)
    return {"until": until, "settled": settled, "verdicts": dict(verdicts)}


def oldest_unknown(db: sqlite3.Connection) -> float | None:
    """When the longest unanswered step of an open saga was first sent."""
    # CROSS JOIN fixes the order, so that only open sagas' history is read.
    (since_us,) = db.execute(
        """
        SELECT min(h.committed_us) FROM sagas s
        CROSS JOIN history head CROSS JOIN json_each(head.instance, '$.standing.unknown') step
        CROSS JOIN history h CROSS JOIN json_each(h.instance, '$.standing.unknown') earlier
        WHERE NOT s.archived AND head.id = s.head AND h.saga = s.id AND earlier.value = step.value
        """
    ).fetchone()
    return since_us / 1e6 if since_us else None


QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query
    for query in (
        *(progress, summary, names, sagas, saga, orphans, spans, publications, actions),
        *(handled, oldest_unknown),
        *(claims, seen, receipts),
    )
}


def run(path: Path, query: str, arguments: Json) -> Any:
    if query not in QUERIES:
        raise SagalabError(f"this coordinator does not know the question {query!r}")
    with reading(path) as db:
        return QUERIES[query](db, **arguments)
