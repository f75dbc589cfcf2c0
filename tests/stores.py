"""Writes a saga store with the coordinator's own code, but with no broker."""

import sqlite3
from contextlib import closing

from sagalab.coordinator.core.records import Checkpoint, Record
from sagalab.coordinator.processing import offline
from sagalab.coordinator.processing.batch import Batch, decode
from sagalab.coordinator.storage import history
from sagalab.coordinator.storage.due_times import DueTimes
from sagalab.coordinator.storage.schema import SCHEMA, store_path
from sagalab.coordinator.storage.versions import adopt
from sagalab.shared.database import prepare


def to(saga_id, message):
    return offline.envelope(message.message_type, saga_id, offline.dump(message))


def write_store(directory, saga, messages, *, skip=()):
    """Append these envelopes, or raw records, as `saga` handles them. `skip` holds indexes."""
    path = store_path(directory, saga.definition.type)
    prepare(path, SCHEMA, create=True)
    with closing(sqlite3.connect(path)) as db, db:
        adopt(db, saga, "test", ordered=True)
        (last,) = db.execute("SELECT coalesce(max(position), 0) FROM history").fetchone()
        records = [
            Record(at, offline.EPOCH_US + at, one if isinstance(one, bytes) else one.encode())
            for at, one in enumerate(messages, last + 1)
        ]
        items = [decode(saga.definition, record) for record in records]
        skips = {Checkpoint(*records[index][:2]) for index in skip}
        batch = Batch(saga, items, history.load(db, {item.saga for item in items}), skips)
        batch.run()
        entries = [entry for entries in batch.done for entry in entries]
        history.append(db, entries, DueTimes(saga.definition, {}), lambda entry: offline.EPOCH_US)
    return path
