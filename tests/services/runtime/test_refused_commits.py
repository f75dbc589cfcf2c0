"""A command for which the database refuses the whole transaction fails alone."""

import sqlite3

import pytest
from harness import until

from sagalab.services import Participant
from sagalab.services.storage import open_store
from sagalab.shared import SagalabError, Settings


async def test_the_rest_of_its_batch_is_committed_once(depot):
    await depot.supervisor.stop(["depot"])
    sagas = {f"s-{n}": "shelve" if n in (2, 7) else "well" for n in range(9)}
    asked = {saga: await depot.send("store", saga, how=how) for saga, how in sagas.items()}
    await depot.start()
    for saga in sagas.keys() - {"s-2", "s-7"}:
        assert (await depot.reply_to(asked[saga])).type == "depot.succeeded"
        assert depot.effects(saga) == ["store"]

    def complaints():
        found = {c["saga"]: c["reason"] for c in depot.query("activity")["complaints"]}
        return found if len(found) > 1 else None

    found = await until(complaints)
    assert found.keys() == {"s-2", "s-7"} and "constraint" in found["s-2"]
    assert depot.effects("s-2") == depot.effects("s-7") == []
    assert await depot.ask("inquire", "s-7") == ("depot.failed", {"reason": "never received"})

    (depot.dir / "mended").touch()
    assert (await depot.reply_to(asked["s-2"])).type == "depot.succeeded"
    assert depot.supervisor.children["depot"].restarts == 0


async def test_sqlite_that_enforces_foreign_keys_refuses_the_commit_likewise(tmp_path, monkeypatch):
    """Only a build of SQLite can turn them on, since the pragma does nothing in a transaction."""
    connect = sqlite3.connect

    def enforcing(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA foreign_keys = ON")
        return db

    monkeypatch.setattr(sqlite3, "connect", enforcing)
    tables = """
        CREATE TABLE shelves (id INTEGER PRIMARY KEY);
        CREATE TABLE places (shelf REFERENCES shelves DEFERRABLE INITIALLY DEFERRED);
    """
    async with open_store(Participant("shop", sqlite=[tables]), Settings(dir=tmp_path)) as store:
        with pytest.raises(SagalabError, match="refuses the transaction: FOREIGN KEY"):
            await store.transaction(lambda t: t.tx.execute("INSERT INTO places VALUES (1)"))
        assert not await store.transaction(
            lambda t: t.tx.execute("SELECT * FROM places").fetchall()
        )
