"""Queries for a client that asks about one saga, and for a run that asks about deadlines."""

import json
import sqlite3
from collections.abc import Sequence

from ....shared.wire.envelope import data_in, fingerprint
from ....shared.wire.labels import read_labels
from ....shared.wire.messages import asks_for_start
from ...core.instance import BUSINESS_KEY
from ...core.state import FIELDS, LABELS
from ...steps.calls import COURSE
from ...workflows.function import RESULT
from ...workflows.mailbox import EARLIER_MESSAGES, MESSAGES
from .. import history
from . import merging
from .answers import AnswerReport, CurrentSaga, Sending, Sendings
from .declaring import query, read
from .details import sagas
from .parking import parked
from .workflows import kept_in, progress_in, workflow_type

# The record that set the intent to cancel or, for a saga that has no such thing, the one that
# ended it.
_CAUSE = """
    SELECT iif(note = '', event, note) FROM history
    WHERE saga = ? AND (facts ->> 'intent' = 'to cancel' OR instance ->> 'ended')
    ORDER BY facts ->> 'intent' IS 'to cancel' DESC, id LIMIT 1
"""
_ARRIVED = """
    SELECT message, verdict, note, iif(part, NULL, place) FROM (
        SELECT message, verdict, note, 0 AS part, id AS place
        FROM history INDEXED BY history_by_sending
        WHERE saga = :saga AND sending IN (SELECT value FROM json_each(:ids)) AND sending NOTNULL
        UNION ALL
        SELECT message, 'queued', saga || ' is parked: ' || error, 1, place
        FROM parked JOIN parked_records USING (saga) WHERE saga = :saga)
    WHERE EXISTS (SELECT 1 FROM json_each(:ids) WHERE instr(CAST(message AS TEXT), value))
    ORDER BY part, place
"""


@query(merging.summed)
def current(db: sqlite3.Connection, *, id: str) -> CurrentSaga | None:
    """A saga's row in the list, with its state and without its history."""
    found = read(db, sagas(ids=[id]))["sagas"]
    if not found:
        return None
    (saga,), state = found, history.state_of(db, id)
    pruned = "SELECT 1 FROM history WHERE saga = ? AND message IS NULL AND note = 'pruned'"
    is_pruned = not state.has_started and db.execute(pruned, (id,)).fetchone() is not None
    cause = None
    if saga["status"] in ("terminating", "terminated") and (course := COURSE.get(state.parts)):
        cause = course.reason
    elif saga["status"] in ("cancelling", "cancelled") and not is_pruned:
        course = COURSE.get(state.parts) if workflow_type(db, state) else None
        (cause,) = db.execute(_CAUSE, (id,)).fetchone() or (None,)
        cause = (course and course.reason) or cause
    return {
        **saga,
        "labels": read_labels(state.parts.get(LABELS)),
        "state": json.loads(state.parts.get(FIELDS, "null")),
        "progress": progress_in(state),
        "returned": RESULT.get(state.parts),
        "round": state.instance.round if state.instance else 1,
        "kept": kept_in(state),
        "pruned": is_pruned,
        "cause": cause,
    }


@query(merging.summed)
def sendings(
    db: sqlite3.Connection, *, id: str, messages: Sequence[str], identity: str = ""
) -> Sendings:
    """Each arrival at a saga of a message that has one of these ids, or had it when first sent.

    With the message's `identity`, a workflow also says whether it is still in the inbox, and a
    business key to which claim it has last passed it on.
    """
    arrived, rows = [], db.execute(_ARRIVED, {"saga": id, "ids": json.dumps(messages)}).fetchall()
    for body, verdict, note, _ in rows:
        message = json.loads(body)
        # A start that goes through a service arrives as that service's answer to it.
        is_answer = asks_for_start(message.get("operationid"))
        sending = message.get("causationid") if is_answer else message["id"]
        if sending in messages or message.get("original") in messages:
            content = fingerprint({"type": message["type"], "data": data_in(message)})
            arrived.append(Sending(sending, verdict, note, content))
    status = db.execute("SELECT status FROM sagas WHERE id = ?", (id,)).fetchone()
    forward = db.execute(
        "SELECT sent ->> '$[0].operation_id' FROM history"
        " WHERE saga = ?1 AND id >= ?3 AND ?2 != '' AND instr(sent, ?2) ORDER BY id DESC LIMIT 1",
        (id, identity, rows[0][-1] if rows and status == (BUSINESS_KEY,) else None),
    ).fetchone()
    query = "SELECT name, value FROM parts WHERE saga = ? AND name IN (?, ?)"
    parts = dict(db.execute(query, (id, FIELDS, MESSAGES.prefix + identity)))
    kept = MESSAGES.get(parts, identity)
    return Sendings(
        arrived,
        status=status and status[0],
        forwarded_to=forward and forward[0],
        is_in_inbox=bool(kept and kept.is_waiting),
        has_state=FIELDS in parts,
    )


@query(merging.summed)
def answer(db: sqlite3.Connection, *, id: str, identity: str) -> AnswerReport | None:
    """What has come of a question. None if there is no such saga here."""
    row = db.execute("SELECT status, archived FROM sagas WHERE id = ?", (id,)).fetchone()
    if row is None:
        return None
    names = (MESSAGES.prefix + identity, EARLIER_MESSAGES.prefix + identity)
    query = "SELECT name, value FROM parts WHERE saga = ? AND name IN (?, ?, ?, ?)"
    parts = dict(db.execute(query, (id, *names, COURSE.prefix, RESULT.prefix)))
    question = MESSAGES.get(parts, identity) or EARLIER_MESSAGES.get(parts, identity)
    failure = parked(db, ids=[id]).get(id)
    report = AnswerReport(
        answer=question.answer if question else None,
        never=None,
        obstacle=f"it is parked: {failure['error']}" if failure else "it has not answered yet",
    )
    if report["answer"] is None:
        status, has_ended = row
        # A cancelling one goes on if its point of no return succeeds, so only its end is final.
        if has_ended or status == "terminating":
            report["never"] = f"it is {status}"
        elif RESULT.prefix in parts:
            report["never"] = "its function has returned"
        elif question and question.round:
            report["never"] = f"round {question.round} took it, and continued without an answer"
    return report


@query(merging.summed)
def taken_earlier(db: sqlite3.Connection, *, id: str) -> int:
    """How many messages the finished rounds of a workflow have taken, as far as they are stored."""
    query = (
        "SELECT count(*) FROM parts WHERE saga = ? AND (name GLOB ? OR name GLOB ?)"
        " AND value ->> 'round'"
    )
    (count,) = db.execute(
        query, (id, f"{MESSAGES.prefix}*", f"{EARLIER_MESSAGES.prefix}*")
    ).fetchone()
    return int(count)


@query(merging.summed)
def armed(db: sqlite3.Connection, *, name: str) -> bool:
    """Whether any saga has this deadline armed."""
    return db.execute("SELECT 1 FROM deadlines WHERE name = ?", (name,)).fetchone() is not None


@query(merging.earliest)
def next_due(db: sqlite3.Connection, *, with_fired: bool = True) -> float | None:
    """When the next deadline of a saga that is not parked is due, on the broker's clock.

    One that has fired is due again, in case its record is lost.
    """
    query = """
        SELECT min(due_us) / 1e6 FROM deadlines
        WHERE saga NOT IN (SELECT saga FROM parked) AND (? OR firings = 0)
    """
    due: float | None = db.execute(query, (with_fired,)).fetchone()[0]
    return due


@query(merging.summed)
def deadlines_ever_armed(db: sqlite3.Connection) -> list[str]:
    query = """
        SELECT key FROM history, json_each(instance, '$.deadlines')
        UNION SELECT substr(key, 10) FROM history, json_each(changes) WHERE key GLOB 'deadline *'
    """
    return [name for (name,) in db.execute(query)]
