"""Finds the rows that are past their retention, and deletes them. cluster/retention.py says when.

A pruned saga keeps its row in `sagas`, and one emptied history row for its instance. An age counts
from the commit of a saga's last record. A saga that goes on for ever is folded instead: its first
row then has no message, and all of its state in `changes`.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from pydantic_core import from_json

from ...shared.values import Json
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import INQUIRE, OperationId, action_id, is_undo_id, saga_addressed
from ..core.instance import BUSINESS_KEY
from ..core.records import Checkpoint
from ..core.state import SagaState, changes_in, changes_text
from ..steps.calls import CALLS, COURSE
from ..workflows.business_keys import CLAIM
from ..workflows.rounds import earlier_parts_for
from .history import HAS_STARTED, IDS, as_json, heads, last_id, state_of
from .metadata import change_metadata, read_metadata
from .parked import PARKED_IDS

# Each old saga that has data, and why that must stay, if it must.
_OLD_SAGAS = f"""
    SELECT s.id, CASE
        WHEN disputed THEN 'disputed'
        WHEN escalated THEN 'escalated'
        WHEN s.id IN {PARKED_IDS} THEN 'parked'
        WHEN NOT archived THEN 'open'
        WHEN s.id IN (SELECT key FROM outbox) OR EXISTS (SELECT 1 FROM deadlines WHERE saga = s.id)
            THEN 'still sending'
    END
    FROM sagas s JOIN history h ON h.id = head
    WHERE iif(archived, committed_us, started_us) < ?
        AND (message IS NOT NULL OR changes IS NOT NULL) AND status != '{BUSINESS_KEY}'
"""
# Each saga that goes on for ever, and the row up to which it can be folded. For a business key or
# a schedule that is the last old one. For a workflow it is the last old one that began a round.
_OLD_ROWS = "FROM history WHERE saga = s.id AND instance IS NOT NULL AND committed_us < ?1"
_FOLDS = f"""
    SELECT s.id, last.id FROM sagas s JOIN history h ON h.id = head
    JOIN history last ON last.id = CASE
        WHEN status = '{BUSINESS_KEY}' THEN (SELECT max(id) {_OLD_ROWS})
        WHEN h.instance ->> 'round' THEN (
            SELECT id {_OLD_ROWS} AND instance ->> 'round'
            ORDER BY instance ->> 'round' DESC, id LIMIT 1)
    END
    WHERE last.message IS NOT NULL AND NOT (escalated OR disputed) AND s.id NOT IN {PARKED_IDS}
"""
# The records for which there is no saga.
_STRAYS = """
    FROM history WHERE instance IS NULL AND committed_us < ? AND saga NOT IN (SELECT id FROM sagas)
"""
_EMPTIED = "message = NULL, facts = NULL, span = NULL, message_id = '', note = 'pruned'"

# A saga, and a row of its history.
SagaRow = tuple[str, int]


class Survey(NamedTuple):
    settled: list[str]
    to_fold: list[str]
    stray_rows: list[int]
    has_publications: bool
    # By reason: how many sagas are old enough, and stay.
    passed_over: dict[str, int]


def survey(db: sqlite3.Connection, before_us: int) -> Survey:
    """It reads the whole store. What it finds may have changed by the time that it is pruned."""
    settled, passed_over = [], Counter[str]()
    for saga, obstacle in db.execute(_OLD_SAGAS, (before_us,)):
        if obstacle:
            passed_over[obstacle] += 1
        else:
            settled.append(saga)
    strays = db.execute(f"SELECT id, saga, verdict = 'orphan' {_STRAYS}", (before_us,)).fetchall()
    if orphans := {saga for _, saga, is_orphan in strays if is_orphan}:
        passed_over["not started"] = len(orphans)
    done = "SELECT 1 FROM publications WHERE status = 'done' AND time_us < ? LIMIT 1"
    return Survey(
        settled,
        [saga for saga, _ in db.execute(_FOLDS, (before_us,))],
        [row for row, _, is_orphan in strays if not is_orphan],
        bool(db.execute(done, (before_us,)).fetchall()),
        dict(passed_over),
    )


def prunable(db: sqlite3.Connection, sagas: Sequence[str], before_us: int) -> list[SagaRow]:
    """Those of them that may be pruned now, each with its last row."""
    rows = db.execute(f"{_OLD_SAGAS} AND s.id IN {IDS}", (before_us, as_json(sagas)))
    return sorted(heads(db, [saga for saga, obstacle in rows if not obstacle]).items())


def foldable(db: sqlite3.Connection, sagas: Sequence[str], before_us: int) -> list[SagaRow]:
    query = f"{_FOLDS} AND s.id IN {IDS}"
    return db.execute(query, (before_us, as_json(sagas))).fetchall()


def strays_among(db: sqlite3.Connection, rows: Sequence[int], before_us: int) -> list[int]:
    query = f"SELECT id {_STRAYS} AND verdict != 'orphan' AND id IN {IDS}"
    return [row for (row,) in db.execute(query, (before_us, as_json(rows)))]


def started_among(db: sqlite3.Connection, sagas: Sequence[str]) -> list[str]:
    """The others have no state, as when a repeat has come for a saga that was pruned before."""
    query = f"SELECT id FROM sagas s WHERE id IN {IDS} AND {HAS_STARTED}"
    return [saga for (saga,) in db.execute(query, (as_json(sagas),))]


def finished_actions(
    db: sqlite3.Connection, through: Sequence[SagaRow], *, is_fold: bool
) -> dict[str, set[str]]:
    """By participant: the actions of these sagas, up to these rows, that nothing can ask about.

    A plain saga can end before its compensation is answered. That action is left out, since its
    participant may still need the record.
    """
    actions = defaultdict[str, set[str]](set)
    answers = "SELECT CAST(message AS TEXT) ->> 'operationid' FROM history WHERE saga = ?"
    for saga, row in through:
        sent = _sent_up_to(db, saga, row)
        undos = {c["operation_id"] for c in sent if c["type"] != INQUIRE}
        if undos := set(filter(is_undo_id, undos)):
            answered = db.execute(f"{answers} AND instance IS NOT NULL", (saga,))
            undos -= {one for (one,) in answered}
        live = _folded(db, saga, row).live if is_fold else []
        needed = {action_id(one) for one in (*undos, *(c["operation_id"] for c in live))}
        for command in sent:
            action = action_id(command["operation_id"])
            if not saga_addressed(command["to"]) and action not in needed:
                actions[command["to"]].add(action)
    return actions


def prune(db: sqlite3.Connection, settled: Sequence[SagaRow]) -> None:
    """Keep only what stops them from starting again."""
    _note_pruned(db, [row for _, row in settled])
    db.executemany(
        "UPDATE history SET instance = json_set(instance, '$.has_failed', json('true'))"
        " WHERE id = ? AND instance ->> '$.standing.status' = 'cancelled'",
        [(row,) for saga, row in settled if _is_child_without_result(db, saga)],
    )
    db.executemany(
        "UPDATE history SET instance = json_set(instance, '$.has_handwork', json('true'))"
        " WHERE id = ?2 AND EXISTS (SELECT 1 FROM history h, json_each(h.facts) fact"
        " WHERE h.saga = ?1 AND h.event = 'resolve' AND fact.value IN ('by hand', 'confirmed'))",
        settled,
    )
    # Emptying comes first, since only a deletion makes SQLite merge pages that are mostly empty.
    db.executemany(
        f"UPDATE history SET {_EMPTIED}, changes = NULL, sent = NULL,"
        " instance = json_remove(instance, '$.marks') WHERE saga = ? AND id = ?",
        settled,
    )
    db.executemany("DELETE FROM history WHERE saga = ? AND id < ?", settled)
    for table in ("parts", "rewound", "spans"):
        db.executemany(f"DELETE FROM {table} WHERE saga = ?", [(saga,) for saga, _ in settled])


def _is_child_without_result(db: sqlite3.Connection, saga: str) -> bool:
    query = "SELECT name, value FROM parts WHERE saga = ? AND name = ?"
    course = COURSE.get(dict(db.execute(query, (saga, COURSE.prefix))))
    return bool(course and course.parent and not course.has_given_result)


def fold(db: sqlite3.Connection, through: Sequence[SagaRow]) -> None:
    """Replace each saga's rows up to this one by a single row, with its whole state of then."""
    _note_pruned(db, [row for _, row in through])
    for saga, row in through:
        state, live = _folded(db, saga, row)
        # A reset or a replay decides the later records again, and must still know the repeats.
        named = _named_after(db, saga, row) if state.earlier else set()
        parts = state.parts | {name: text for name, text in state.earlier.items() if name in named}
        db.execute(
            f"UPDATE history SET {_EMPTIED}, changes = ?, sent = ? WHERE id = ?",
            (changes_text(parts), as_json(live) if live else None, row),
        )
        db.execute("DELETE FROM history WHERE saga = ? AND id < ?", (saga, row))
        gone = [(saga, name) for name in state.earlier if name not in named]
        db.executemany("DELETE FROM parts WHERE saga = ? AND name = ?", gone)
        db.execute(
            "DELETE FROM spans"
            " WHERE saga = ? AND start_us <= (SELECT committed_us FROM history WHERE id = ?)",
            (saga, row),
        )


def _named_after(db: sqlite3.Connection, saga: str, row: int) -> set[str]:
    """The parts of finished rounds on which the decisions of a saga's later rows may rest."""
    rows = db.execute(
        "SELECT message FROM history WHERE saga = ? AND id > ? AND instance IS NOT NULL"
        " AND (verdict != 'applied' OR event = ?)",
        (saga, row, CLAIM.succeeded.message_type),
    )
    return {
        name for (body,) in rows for name in earlier_parts_for(Envelope.model_validate_json(body))
    }


class _Folded(NamedTuple):
    state: SagaState
    # The commands of this round, and those of earlier steps that it has carried along.
    live: list[Json]


def _folded(db: sqlite3.Connection, saga: str, row: int) -> _Folded:
    state = SagaState()
    query = "SELECT changes FROM history WHERE saga = ? AND id <= ? ORDER BY id"
    for (text,) in db.execute(query, (saga, row)):
        state.apply(None, changes_in(text))
    query = "SELECT instance ->> 'round' FROM history WHERE id = ?"
    if (number := db.execute(query, (row,)).fetchone()[0]) is None:
        return _Folded(state, [])  # A business key or a schedule has no rounds.
    # A late reply may have brought a step back since then.
    calls = chain(CALLS.all_in(state.parts), CALLS.all_in(state_of(db, saga).parts))
    carried = {call.step for _, call in calls}
    live = [
        command
        for command in _sent_up_to(db, saga, row)
        if (made := OperationId.parse(command["operation_id"])).round >= number
        or made.step in carried
    ]
    return _Folded(state, live)


def _sent_up_to(db: sqlite3.Connection, saga: str, row: int) -> list[Json]:
    query = "SELECT sent FROM history WHERE saga = ? AND id <= ? AND sent IS NOT NULL ORDER BY id"
    return [command for (sent,) in db.execute(query, (saga, row)) for command in from_json(sent)]


def delete_strays(db: sqlite3.Connection, rows: Sequence[int]) -> None:
    _note_pruned(db, rows)
    db.execute(f"DELETE FROM history WHERE id IN {IDS}", (as_json(rows),))
    # If the last rows have gone, their ids are used again, and must then count as later ones.
    metadata, last = read_metadata(db), last_id(db)
    floor = metadata.floor.model_copy(update={"history_id": min(metadata.floor.history_id, last)})
    change_metadata(db, floor=floor, moved_through=min(metadata.moved_through, last))


def keep_resets_after(db: sqlite3.Connection, record: Checkpoint) -> None:
    floor = read_metadata(db).floor
    if record.position > floor.checkpoint.position:
        raised = {"checkpoint": record, "why": "the archive was pruned"}
        change_metadata(db, floor=floor.model_copy(update=raised))


def count_prune(db: sqlite3.Connection) -> None:
    change_metadata(db, prunes=read_metadata(db).prunes + 1)


def _note_pruned(db: sqlite3.Connection, rows: Sequence[int]) -> None:
    """Rows up to the floor's may have the positions of an earlier log, or of another partition."""
    metadata = read_metadata(db)
    latest = db.execute(
        f"SELECT position, time_us FROM history WHERE id IN {IDS} AND id > ?"
        " AND position IS NOT NULL ORDER BY position DESC LIMIT 1",
        (as_json(rows), metadata.floor.history_id),
    ).fetchone()
    if latest:
        keep_resets_after(db, Checkpoint(*latest))
    count_prune(db)
