"""Every way in which a store changes. An entry of the journal is a list of these.

Calling one changes nothing yet: it gives the change as plain data, which the holder commits. Each
store then applies it. So a change reads no clock and runs no user code, and its arguments are JSON.
Bytes travel as Latin-1 text. The names and arguments are stored data: see CONTRIBUTING.md.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec

from pydantic_core import from_json, to_json, to_jsonable_python

from ...shared.database import execute_rows
from ...shared.tracing import spans
from ...shared.values import Json
from ..core.records import Checkpoint
from . import history, moved_sagas, parked, pruning, rewinding
from .metadata import Floor, change_metadata, read_metadata
from .parked import Rows
from .schema import read_checkpoint, write_checkpoint

P = ParamSpec("P")

# Its name, and then its arguments.
Change = Sequence[Any]

_BY_NAME: dict[str, Callable[..., object]] = {}


def apply(db: sqlite3.Connection, changes: Iterable[Change]) -> None:
    for name, *arguments in changes:
        _BY_NAME[name](db, *arguments)


def are_known(changes: Iterable[Change]) -> bool:
    return all(change[0] in _BY_NAME for change in changes)


def _change(function: Callable[Concatenate[sqlite3.Connection, P], object]) -> Callable[P, Change]:
    _BY_NAME[function.__name__] = function

    def describe(*arguments: P.args, **keywords: P.kwargs) -> Change:
        assert not keywords, "a change's arguments are positional"
        return (function.__name__, *arguments)

    return describe


@_change
def move_checkpoint(db: sqlite3.Connection, position: int, time_us: int, /) -> None:
    write_checkpoint(db, Checkpoint(position, time_us))


@_change
def append_history(db: sqlite3.Connection, handled: Sequence[Any], /) -> None:
    history.append(db, [*map(history.Handled._make, handled)])


@_change
def add_spans(db: sqlite3.Connection, new: Rows, /) -> None:
    spans.store_spans(db, [*map(spans.Span._make, new)])


@_change
def add_outgoing(db: sqlite3.Connection, rows: Rows, /) -> None:
    insert = "INSERT INTO outbox (id, key, subject, message_id, traceparent, body) VALUES {rows}"
    execute_rows(db, insert, [(*row[:-1], row[-1].encode("latin-1")) for row in rows])


@_change
def delete_outgoing(db: sqlite3.Connection, ids: Sequence[int], /) -> None:
    listed = to_json(ids).decode()
    db.execute("DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))", (listed,))


@_change
def note_firings(db: sqlite3.Connection, rows: Rows, /) -> None:
    """A deadline that was disarmed or armed anew meanwhile stays as it is."""
    execute_rows(
        db,
        "UPDATE deadlines SET due_us = column4, firings = column5, message_id = column6"
        " FROM (VALUES {rows}) WHERE saga = column1 AND name = column2 AND arming = column3",
        rows,
    )


@_change
def add_waiting(db: sqlite3.Connection, waiting: Rows, now_us: int, /) -> None:
    parked.add(db, waiting, now_us)


@_change
def replace_waiting(
    db: sqlite3.Connection, saga: str, count: int, left: Rows, now_us: int, /
) -> None:
    parked.replace_first(db, saga, count, left, now_us)


@_change
def wake_functions(db: sqlite3.Connection, now_us: int, /) -> None:
    parked.wake_functions(db, now_us)


@_change
def add_publications(db: sqlite3.Connection, rows: Rows, /) -> None:
    insert = "INSERT OR IGNORE INTO publications (sequence, time_us, message) VALUES {rows}"
    execute_rows(db, insert, [(*row[:-1], row[-1].encode("latin-1")) for row in rows])


@_change
def mark_publications(
    db: sqlite3.Connection, ids: Sequence[int | None], status: str, error: str | None, /
) -> None:
    update = "UPDATE publications SET status = ?, error = ? WHERE id = ?"
    db.executemany(update, [(status, error, one) for one in ids])


@_change
def delete_publications(db: sqlite3.Connection, before_us: int, /) -> None:
    db.execute("DELETE FROM publications WHERE status = 'done' AND time_us < ?", (before_us,))
    pruning.count_prune(db)


@_change
def add_action(db: sqlite3.Connection, row: Sequence[Any], /) -> None:
    columns = "kind, position, time_us, who, reason, done_us, saga, event"
    execute_rows(db, f"INSERT INTO actions ({columns}) VALUES {{rows}}", [row])


def action(
    kind: str,
    at: Checkpoint,
    who: str,
    reason: str,
    saga: str | None = None,
    event: str | None = None,
) -> Change:
    """A skip names its saga and event, since the history may be pruned or moved."""
    return add_action((kind, *at, who, reason, spans.now_us(), saga, event))


@_change
def merge_metadata(db: sqlite3.Connection, fields: Json, /) -> None:
    stored = from_json(db.execute("SELECT details FROM control").fetchone()[0])
    setup = stored.get("setup", {}) | fields.get("setup", {})
    merged = to_json(stored | fields | {"setup": setup}).decode()
    db.execute("UPDATE control SET details = ?", (merged,))


def metadata(**fields: object) -> Change:
    return merge_metadata(to_jsonable_python(fields))


def setup(**fields: object) -> Change:
    return metadata(setup=fields)


@_change
def raise_floor(db: sqlite3.Connection, why: str, /) -> None:
    """No reset goes back past the present checkpoint."""
    floor = Floor(checkpoint=read_checkpoint(db), history_id=history.last_id(db), why=why)
    change_metadata(db, floor=floor, replay_until=0, replay_until_us=0, undone_by_hand=set())


@_change
def rewind(db: sqlite3.Connection, position: int, plan: Json, /) -> None:
    parked.rewind(db, position)
    rewinding.rewind(db, plan)


@_change
def rebase_waiting(db: sqlite3.Connection, /) -> None:
    parked.rebase(db, read_checkpoint(db).position)


@_change
def prune_sagas(db: sqlite3.Connection, settled: Sequence[pruning.SagaRow], /) -> None:
    pruning.prune(db, settled)


@_change
def fold_histories(db: sqlite3.Connection, through: Sequence[pruning.SagaRow], /) -> None:
    pruning.fold(db, through)


@_change
def delete_strays(db: sqlite3.Connection, rows: Sequence[int], /) -> None:
    pruning.delete_strays(db, rows)


@_change
def keep_resets_after(db: sqlite3.Connection, position: int, time_us: int, /) -> None:
    pruning.keep_resets_after(db, Checkpoint(position, time_us))


@_change
def recount_money(db: sqlite3.Connection, rows: Rows, /) -> None:
    history.recount(db, rows)


@_change
def take_sagas(db: sqlite3.Connection, exported: Json, /) -> None:
    moved_sagas.take(db, exported)


@_change
def keep_own_sagas(db: sqlite3.Connection, partition: int, count: int, /) -> None:
    moved_sagas.drop_others(db, partition, count)


@_change
def finish_move(db: sqlite3.Connection, /) -> None:
    apply(db, [rebase_waiting(), raise_floor("the number of partitions was changed")])
    change_metadata(db, moved_through=read_metadata(db).floor.history_id)
