"""What the migrations make of rows that the recorded labs lack, and of being interrupted."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from tables import rows

from sagalab.coordinator.storage import queries
from sagalab.coordinator.storage.schema import SCHEMA, inspecting
from sagalab.services import Participant
from sagalab.services.migrations import postgres as postgres_scripts
from sagalab.services.storage import open_reader, open_store
from sagalab.shared import SagalabError, Settings
from sagalab.shared.database import migrate, prepare


def recorded(release, name, folder, script=""):
    path = folder / name
    with closing(sqlite3.connect(path)) as db:
        db.executescript((Path(__file__).parent / release / f"{name}.sql").read_text() + script)
    return path


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_migration_that_is_cut_off_anywhere_is_finished_by_the_next(tmp_path, release):
    whole = recorded(release, "purchase.saga.db", tmp_path)
    original = whole.read_bytes()
    prepare(whole, SCHEMA, create=True)
    cut_off, cuts = tmp_path / "cut.db", 0
    while True:
        cut_off.write_bytes(original)
        with closing(sqlite3.connect(cut_off, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            steps = iter(range(cuts, -(10**9), -1))
            db.set_progress_handler(lambda steps=steps: next(steps) == 0, 60)
            try:
                migrate(db, "the store", SCHEMA, may_migrate=True)
                break
            except sqlite3.OperationalError:
                cuts += 1
        with closing(sqlite3.connect(cut_off, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            migrate(db, "the store", SCHEMA, may_migrate=True)
        assert dump(cut_off) == dump(whole)
    assert cuts > 5


# It commits and reports after each saga, and kills itself amid the transaction of the third.
KILLED_HALFWAY = """
import os, pathlib, sys
from sagalab.coordinator.migrations import whole_states
from sagalab.coordinator.storage.schema import SCHEMA
from sagalab.shared.database import prepare

def insert_and_die(db, sql, rows, inserted=[], insert=whole_states.execute_rows):
    insert(db, sql, rows)
    inserted.append(sql)
    if len(inserted) == 5:
        os.kill(os.getpid(), 9)

whole_states._ROWS_A_COMMIT, whole_states._REPORT_S = 1, 0
whole_states.execute_rows = insert_and_die
prepare(pathlib.Path(sys.argv[1]), SCHEMA, create=True)
"""


def test_a_migration_shows_its_progress_and_goes_on_after_kill_9(tmp_path):
    whole = recorded("0.1.0", "purchase.saga.db", tmp_path)
    killed = tmp_path / "killed.db"
    killed.write_bytes(whole.read_bytes())
    prepare(whole, SCHEMA, create=True)

    command = [sys.executable, "-P", "-c", KILLED_HALFWAY, killed]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == -signal.SIGKILL
    ((total,),), ((done,),) = (rows(one, "SELECT count(*) FROM history") for one in (whole, killed))
    assert 0 < done < total
    assert ran.stderr.endswith(f"migrating the history: {done} of {total} records\n")
    prepare(killed, SCHEMA, create=True)
    assert dump(killed) == dump(whole)


@pytest.mark.parametrize(
    ("column", "damaged", "cause"),
    [
        ("state", '{"request":', "EOF while parsing"),
        ("instance", "[]", "TypeError"),
        ("sent", None, "its history has no command for the step 'reservation'"),
    ],
)
def test_a_row_that_cannot_be_converted_is_named_and_kept(tmp_path, column, damaged, cause):
    whole = recorded("0.1.0", "purchase.saga.db", tmp_path)
    ((row, value),) = rows(whole, f"SELECT min(id), {column} FROM history WHERE saga = 'p-2'")
    path = tmp_path / "damaged.db"
    path.write_bytes(whole.read_bytes())
    prepare(whole, SCHEMA, create=True)

    def write(statement, value):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(f"{statement} = ? WHERE id = ?", (value, row))

    write(f"UPDATE history SET {column}", damaged)
    error = rf"damaged.db: row {row} of the saga p-2 cannot be migrated \(.*{cause}"
    with pytest.raises(SagalabError, match=error), inspecting(path):
        pass
    with pytest.raises(SagalabError, match=error):
        prepare(path, SCHEMA, create=True)
    write(f"UPDATE whole_history SET {column}", value)
    prepare(path, SCHEMA, create=True)
    assert dump(path) == dump(whole)


def test_inspection_leaves_an_old_file_as_it_is_and_sees_its_changes(tmp_path):
    path = recorded("0.1.0", "purchase.saga.db", tmp_path)
    before = path.read_bytes()
    assert list(queries.run(path, queries.saga(id="p-1"))["steps"]) == ["reservation", "payment"]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA journal_mode = WAL; DELETE FROM sagas WHERE id > 'p-1'")
        with inspecting(path) as copy:
            assert copy.execute("SELECT id FROM sagas").fetchall() == [("p-1",)]
        db.executescript("UPDATE schema_versions SET version = 99")
    with pytest.raises(SagalabError, match="has schema 99"), inspecting(path):
        pass


def test_skipped_records_keep_their_names(tmp_path):
    named = json.dumps({"77": ["pruned-1", "remark"]})
    script = f"""
        INSERT INTO actions SELECT 1, 'skip', position, time_us, '', '', 0
        FROM history WHERE id = 1;
        INSERT INTO actions VALUES (2, 'skip', 900, 77, '', '', 0), (3, 'trim', 900, 77, '', '', 0);
        UPDATE control SET details = json_set(details, '$.skipped', json('{named}'));
    """
    with inspecting(recorded("0.2.0", "purchase.saga.db", tmp_path, script)) as db:
        first = db.execute("SELECT saga, event FROM history WHERE id = 1").fetchone()
        names = db.execute("SELECT saga, event FROM actions").fetchall()
    assert names == [first, ("pruned-1", "remark"), (None, None)]


# A compensation that release 0.2.0 fenced, and one that ran.
OPERATIONS = """
    DELETE FROM {0}operations;
    INSERT INTO {0}operations (id, name, action, undo, command, outcome, received_us, undone_us)
    VALUES ('a', 'charge', 'succeeded', 'done', '{{}}', '{{}}', 1, NULL),
        ('b', 'charge', 'succeeded', 'done', '{{}}', '{{}}', 1, 2);
"""


def undo_states(participant, settings):
    with open_reader(participant, settings) as reader:
        return sorted((record.id, record.undo) for record in reader.operations(""))


async def test_a_fenced_compensation_stays_fenced_in_sqlite(tmp_path):
    recorded("0.2.0", "payment.db", tmp_path, OPERATIONS.format(""))
    payment, settings = Participant("payment"), Settings(dir=tmp_path)
    assert undo_states(payment, settings) == [("a", "fenced"), ("b", "done")]
    async with open_store(payment, settings):
        assert undo_states(payment, settings) == [("a", "fenced"), ("b", "done")]


async def test_postgres_keeps_its_fences_and_sends_events_that_had_no_owner(postgres, tmp_path):
    import psycopg

    url, ours = postgres.new_database(), "sagalab_payment"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"CREATE SCHEMA {ours}")
        db.execute(f"CREATE TABLE {ours}.versions AS SELECT 'participant' AS part, 1 AS version")
        db.execute(postgres_scripts.RECORDS[0].format(ours=ours))
        db.execute(OPERATIONS.format(f"{ours}."))
        db.execute(f"INSERT INTO {ours}.outbox VALUES ('#events', 'log', 'e-1', NULL, '')")
    payment = Participant("payment", postgres=[])
    settings = Settings(dir=tmp_path, database_url=url)
    with pytest.raises(SagalabError, match="awaits a migration"):
        undo_states(payment, settings)
    async with open_store(payment, settings) as store:
        _, unsent = await store.transaction(lambda transaction: transaction.adopt())
    assert [message.message_id for message in unsent] == ["e-1"]
    assert undo_states(payment, settings) == [("a", "fenced"), ("b", "done")]
