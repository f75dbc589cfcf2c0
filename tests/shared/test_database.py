import asyncio
import threading

import pytest
from tables import rows

from sagalab.shared import SagalabError
from sagalab.shared.database import execute_rows, open_database, prepare

FIRST = "CREATE TABLE things (name TEXT); INSERT INTO things VALUES ('kept');"
SECOND = "ALTER TABLE things ADD COLUMN size INTEGER DEFAULT 7;"


def test_migrations_run_once_each_and_keep_the_rows(tmp_path):
    path = tmp_path / "store.db"
    for migrations in ([FIRST], [FIRST], [FIRST, SECOND]):
        prepare(path, {"part": migrations}, create=True)
    assert rows(path, "SELECT * FROM things") == [("kept", 7)]
    with pytest.raises(SagalabError, match="has schema 2; this code knows up to 1"):
        prepare(path, {"part": [FIRST]}, create=True)


def test_a_migration_that_fails_leaves_nothing_of_itself(tmp_path):
    path = tmp_path / "store.db"
    with pytest.raises(SagalabError, match="no such table: nowhere"):
        prepare(path, {"part": [FIRST, f"{SECOND} DROP TABLE nowhere;"]}, create=True)
    assert rows(path, "SELECT * FROM things") == [("kept",)]
    assert rows(path, "SELECT * FROM schema_versions") == [("part", 1)]


def test_without_create_schema_nothing_is_created_or_migrated(tmp_path):
    path = tmp_path / "store.db"
    with pytest.raises(SagalabError, match="does not exist, and create_schema is off"):
        prepare(path, {"part": [FIRST]}, create=False)
    prepare(path, {"part": [FIRST]}, create=True)
    with pytest.raises(SagalabError, match="has schema 1, not 2, and create_schema is off"):
        prepare(path, {"part": [FIRST, SECOND]}, create=False)


async def test_a_cancelled_transaction_still_ends_and_commits_are_durable(tmp_path):
    began, go_on = threading.Event(), threading.Event()

    def insert_slowly(db):
        began.set()
        go_on.wait()
        execute_rows(db, "INSERT INTO things VALUES {rows}", [(str(n),) for n in range(99)])

    async with open_database(tmp_path / "store.db", {"part": [FIRST]}, create=True) as database:
        task = asyncio.create_task(database.transaction(insert_slowly))
        await asyncio.to_thread(began.wait)
        task.cancel()
        go_on.set()
        query = (
            "SELECT count(*), journal_mode, synchronous"
            " FROM things, pragma_journal_mode, pragma_synchronous"
        )
        assert await database.transaction(lambda db: db.execute(query).fetchone()) == (
            100,
            "wal",
            2,
        )
