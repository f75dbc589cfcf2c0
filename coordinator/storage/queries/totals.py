"""Queries about a saga type as a whole."""

import json
import sqlite3
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ....shared.database import rows_as_dicts
from ....shared.questions import validated
from ...steps.calls import CALLS
from .. import history
from ..marks import read_mark
from ..metadata import count_actions, read_metadata
from ..schema import read_checkpoint
from . import merging
from .answers import Handled, RecordedAction, StallReport, StoreProgress, Summary
from .declaring import query
from .details import ORPHANS
from .parking import all_sagas, parked_count
from .routine import has_workflows
from .workflows import MORE, whole_standing, whole_waits

# When a saga settled. A reset commits records anew, so for a saga that was started before one,
# only the log still has that time: it is that of the first record since which the saga has ended.
# A saga that has moved here may have been through a reset in its earlier partition.
_SETTLED_US = """
    iif(started_us > (SELECT coalesce(max(done_us), 0) FROM actions WHERE kind = 'reset')
            AND (SELECT min(id) FROM history WHERE saga = sagas.id) > ?2,
        updated_us,
        min(updated_us, (
            SELECT min(time_us) FROM history WHERE saga = sagas.id AND instance ->> 'ended'
            AND id > (SELECT coalesce(max(id), 0) FROM history
                WHERE saga = sagas.id AND instance IS NOT NULL AND instance ->> 'ended' IS NOT 1))))
"""


@query(merging.progress)
def progress(db: sqlite3.Connection) -> StoreProgress:
    """How far the store has got. The holder's `status` adds what only it knows."""
    metadata, checkpoint = read_metadata(db), read_checkpoint(db)
    live = dict(
        db.execute("SELECT status, count(*) FROM publications WHERE status != 'done' GROUP BY 1")
    )
    return {
        "checkpoint": checkpoint.position,
        "checkpoint_time": checkpoint.time_us / 1e6,
        "generation": count_actions(db),
        "entry": read_mark(db).sequence,
        "version": metadata.setup.version,
        "floor": metadata.floor.checkpoint.position,
        "replaying": checkpoint.position < metadata.replay_until,
        "replay_until": metadata.replay_until,
        "stall": validated(StallReport, dict(metadata.stall)) if metadata.stall else None,
        "parked": parked_count(db),
        "live_pending": live.get("pending", 0),
        "live_failed": live.get("failed", 0),
        "counts": metadata.setup.announced_counts,
        "repartitioning": metadata.setup.is_changing,
    }


@query(merging.summary)
def summary(db: sqlite3.Connection) -> Summary:
    sagas = all_sagas(db)
    statuses = dict(db.execute(f"SELECT status, count(*) FROM {sagas} GROUP BY status"))
    flags = ("escalated", "disputed", "at_risk_cents")
    events = ("late", "duplicate", "rejected", "conflict")
    # Most sagas are archived with nothing to add, and passing over them is the quick part.
    (sums,) = rows_as_dicts(
        db.execute(
            "SELECT count(*) FILTER (WHERE NOT archived) AS open,"
            " min(started_us) FILTER (WHERE NOT archived) / 1e6 AS oldest_open,"
            f" {', '.join(f'coalesce(sum({key}), 0) AS {key}' for key in (*flags, *events))}"
            f" FROM {sagas} WHERE NOT archived OR {' OR '.join((*flags, *events))}"
        )
    )
    found = {
        "started": sum(statuses.values()),
        "statuses": statuses,
        **{key: sums[key] for key in ("open", "oldest_open", *flags)},
        "events": {key: sums[key] for key in events},
        "parked": parked_count(db),
        "orphans": db.execute(f"SELECT count(*) {ORPHANS}").fetchone()[0],
    }
    return validated(Summary, found)


@query(merging.summed)
def names(db: sqlite3.Connection) -> dict[str, list[str]]:
    """By filter of `sagas`: the values that it can meet.

    Under `open_ended` are the filters that can meet others too, which only the saga's code knows.
    """
    statuses = {"open", "settled", "pending", "cancelling", "completed", "cancelled", "unstarted"}
    statuses |= {"terminating", "terminated"}
    waits, steps = {"operator"}, read_metadata(db).steps
    open_ended = (
        ["waiting_for"] if has_workflows(db) else [] if steps else ["status", "waiting_for"]
    )
    for name, step in steps.items():
        waits |= {name, step.undo or name}
    for status, waiting_for in db.execute(
        f"SELECT DISTINCT status, waiting_for FROM {all_sagas(db)}"
    ):
        statuses.add(status)
        waits.update(filter(None, waiting_for.split(",")))
    waits = {name for name in waits if not fnmatchcase(name, MORE)}
    waits.update(*whole_waits(db).values())
    return {"status": sorted(statuses), "waiting_for": sorted(waits), "open_ended": open_ended}


@query(merging.in_time_order)
def actions(db: sqlite3.Connection) -> list[RecordedAction]:
    columns = "kind, position, who, reason, done_us / 1e6 AS time, saga, event"
    rows = db.execute(f"SELECT {columns} FROM actions")
    return validated(list[RecordedAction], rows_as_dicts(rows))


@query(merging.summed)
def handled(db: sqlite3.Connection, *, after: int | None = None, last: int = 0) -> Handled:
    """For plots and metrics: the history after a row, or else its `last` rows."""
    (until,) = db.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
    moved_through = read_metadata(db).moved_through
    since = (until - last if after is None else max(after, moved_through),)
    settled = db.execute(
        f"WITH settled AS MATERIALIZED (SELECT {_SETTLED_US} AS settled_us, started_us, status"
        f" FROM {all_sagas(db)} sagas"
        " WHERE archived AND id IN (SELECT saga FROM history WHERE id > ?1) AND EXISTS"
        " (SELECT 1 FROM history WHERE saga = sagas.id AND id > ?1 AND committed_us = updated_us))"
        " SELECT settled_us / 1e6, (settled_us - started_us) / 1e6, status FROM settled",
        (*since, moved_through),
    ).fetchall()
    verdicts = db.execute("SELECT verdict, count(*) FROM history WHERE id > ? GROUP BY 1", since)
    return {"until": until, "settled": settled, "verdicts": dict(verdicts)}


@query(merging.earliest)
def oldest_unknown(db: sqlite3.Connection) -> float | None:
    """When the longest unanswered step of an open saga was first sent."""
    # CROSS JOIN fixes the order, so that only open sagas' history is read.
    (since_us,) = db.execute(
        """
        SELECT min(h.committed_us) FROM sagas s
        CROSS JOIN history head CROSS JOIN json_each(head.instance, '$.standing.unknown') step
        CROSS JOIN history h CROSS JOIN json_each(h.instance, '$.standing.unknown') earlier
        WHERE NOT s.archived AND head.id = s.head AND h.saga = s.id AND earlier.value = step.value
            AND step.value NOT GLOB ?
        """,
        (MORE,),
    ).fetchone()
    times_us = list(filter(None, [since_us, *_first_sent_in_large_workflows(db)]))
    return min(times_us) / 1e6 if times_us else None


def _first_sent_in_large_workflows(db: sqlite3.Connection) -> Iterator[int | None]:
    """Their lists of unknown steps are cut short, so this goes by the rows that made the calls."""
    large = db.execute(
        """
        SELECT s.id FROM sagas s CROSS JOIN history head
        WHERE NOT s.archived AND head.id = s.head AND head.instance -> '$.standing.unknown' NOTNULL
            AND EXISTS (SELECT 1 FROM history
                WHERE saga = s.id AND instance ->> '$.standing.unknown[#-1]' GLOB ?)
        """,
        (MORE,),
    )
    for (saga,) in large.fetchall():
        calls = [CALLS.prefix + key for key in whole_standing(history.state_of(db, saga)).unknown]
        yield db.execute(
            "SELECT min(committed_us) FROM history, json_each(changes)"
            " WHERE saga = ? AND key IN (SELECT value FROM json_each(?))",
            (saga, json.dumps(calls)),
        ).fetchone()[0]
