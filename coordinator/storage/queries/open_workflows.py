"""The open workflows on which a new program's function is tried."""

import sqlite3

from .. import history
from ..metadata import read_metadata
from .declaring import query

# A saga type's partitions share the first figure, but each takes at least the second.
SAMPLE_MAX, PARTITION_SAMPLE_MIN = 1000, 100
# The time that a function takes to run again grows with its stored state.
SAMPLE_BYTES_MAX = 16_000_000

# Sagas that began under one version and wait for the same things have most likely made the same
# calls. So each such group gives its oldest before any gives its second.
_SAMPLE = """
    SELECT id, instance FROM (
        SELECT s.id, h.instance, s.started_us, row_number() OVER (
            PARTITION BY s.status, s.waiting_for, coalesce(
                json_extract(h.instance, '$.started_under'), json_extract(h.instance, '$.version'))
            ORDER BY s.started_us, s.id) AS place
        FROM sagas s JOIN history h ON h.id = s.head
        WHERE NOT s.archived AND s.id IS NOT ?
            AND s.id NOT IN (SELECT saga FROM parked UNION ALL SELECT saga FROM parked_functions))
    ORDER BY place, started_us, id LIMIT ?
"""


@query(None)
def open_functions(db: sqlite3.Connection) -> list[tuple[str, str, dict[str, str]]]:
    """The id, instance and parts of each, without those that are parked or stalled already."""
    metadata = read_metadata(db)
    count = max(SAMPLE_MAX // metadata.setup.counts[-1], PARTITION_SAMPLE_MIN)
    stalled = metadata.stall and metadata.stall.saga
    sample, size = [], 0
    for saga_id, instance in db.execute(_SAMPLE, (stalled, count)).fetchall():
        if parts := history.state_of(db, saga_id).parts:
            sample.append((saga_id, instance, parts))
            size += sum(map(len, parts.values()))
        if size >= SAMPLE_BYTES_MAX:
            break
    return sample
