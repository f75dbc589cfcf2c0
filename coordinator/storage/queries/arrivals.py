"""For the audit: which domain events have reached a saga type."""

import json
import sqlite3
from collections.abc import Sequence

from ..metadata import read_metadata
from ..schema import read_checkpoint
from . import merging
from .answers import Arrivals
from .declaring import query

_FIELD = "json_extract(CAST(message AS TEXT), '$.{}')"
_KINDS = "(SELECT value FROM json_each(?))"


@query(merging.arrivals)
def arrivals(db: sqlite3.Connection, *, kinds: Sequence[str]) -> Arrivals:
    """Each event of these types, and how far that list goes."""
    id, kind, operation = map(_FIELD.format, ("id", "type", "operationid"))
    handled = f"SELECT message_id, event, {operation} FROM history WHERE event IN {_KINDS}"
    # Whatever is published on the live path is stored, so a message here need not be JSON.
    waiting = (
        f"SELECT {id}, {kind}, {operation} FROM publications WHERE status != 'done'"
        f" AND iif(json_valid(CAST(message AS TEXT)), {kind}, NULL) IN {_KINDS}"
    )
    parked = f"SELECT message_id, event, {operation} FROM parked_records WHERE event IN {_KINDS}"
    (pruned_to,) = db.execute("SELECT max(position) FROM actions WHERE kind = 'prune'").fetchone()
    (first_live,) = db.execute(
        "SELECT min(sequence) FROM publications WHERE status = 'done'"
    ).fetchone()
    metadata = read_metadata(db)
    stall = metadata.stall
    if metadata.prunes:
        pruned_to = metadata.floor.checkpoint.position
    return {
        "events": db.execute(
            " UNION ALL ".join((handled, waiting, parked)), [json.dumps(kinds)] * 3
        ).fetchall(),
        # A checkpoint says nothing about a log that is not the one it was taken in.
        "read_to": 0 if stall and stall.kind == "log" else read_checkpoint(db).position,
        "pruned_to": pruned_to,
        "first_live": first_live,
        "counts": metadata.setup.counts,
    }
