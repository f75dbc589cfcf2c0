"""Writes a saga store with the coordinator's own code, but with no broker, and replays it here."""

import sqlite3
from contextlib import closing
from functools import partial

from sagalab.coordinator.core.records import Checkpoint, Record
from sagalab.coordinator.processing import offline
from sagalab.coordinator.processing.batch import Batch, decode
from sagalab.coordinator.replay.checker import Checker
from sagalab.coordinator.replay.driver import whole_histories
from sagalab.coordinator.replay.rows import Row
from sagalab.coordinator.replay.start_check import StartCheck
from sagalab.coordinator.storage import changes, history, queries
from sagalab.coordinator.storage.due_times import DueTimes
from sagalab.coordinator.storage.schema import SCHEMA, store_path
from sagalab.coordinator.storage.versions import adoption
from sagalab.shared.database import prepare
from sagalab.shared.wire.data import to_data


def to(saga_id, message):
    return offline.envelope(message.message_type, saga_id, to_data(message))


def write_store(directory, saga, messages, *, skip=()):
    """Append these envelopes, or raw records, as `saga` handles them. `skip` holds indexes."""
    path = store_path(directory, saga.definition.type)
    prepare(path, SCHEMA, create=True)
    with closing(sqlite3.connect(path)) as db, db:
        changes.apply(db, adoption(db, saga, "test"))
        (last,) = db.execute("SELECT coalesce(max(position), 0) FROM history").fetchone()
        records = [
            Record(at, offline.EPOCH_US + at, one if isinstance(one, bytes) else one.encode())
            for at, one in enumerate(messages, last + 1)
        ]
        items = [decode(saga.definition, record) for record in records]
        skips = {Checkpoint(*records[index][:2]) for index in skip}
        known = history.load(db, {item.saga for item in items})
        history.load_versions(db, known, {item.saga for item in items})
        history.load_earlier(db, saga, known, items)
        batch = Batch(saga, items, known, skips)
        batch.run()
        entries = [entry for entries in batch.done for entry in entries]
        due_times = DueTimes(saga.definition, {})
        history.append(db, history.handled_of(entries, due_times, lambda entry: offline.EPOCH_US))
    return path


def write_fixture(directory, fixture):
    """The stores of all that a `SagaFixture` has handled, by saga type."""
    sagas = fixture._sagas
    return {
        name: write_store(
            directory, saga, [e.item.message for at, e, _ in sagas.handled if at.type == name]
        )
        for name, saga in sagas.classes.items()
    }


def pages(path, **arguments):
    generation = queries.run(path, queries.history_totals())["generation"]
    for chunk in whole_histories(partial(queries.run, path), generation, **arguments):
        yield [Row._make(row) for row in chunk]


def differences(path, saga, ignore=()):
    replaying = Checker(saga, ignore)
    return [one for page in pages(path) for one in replaying.check(page).differences]


def refusal(path, saga):
    with closing(StartCheck(saga, queries.run(path, queries.history_totals())["control"])) as check:
        return next(filter(None, map(check.refusal_of, pages(path))), None)
