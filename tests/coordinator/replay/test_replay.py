"""The replay with its real worker processes: as a function, and as a command."""

import os
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import pytest
from apps import baskets
from apps.baskets import Added, Basket, Closed
from harness import TESTS
from stores import to, write_store

from sagalab.coordinator.storage.queries import histories
from sagalab.coordinator.testing import replay
from sagalab.shared import SagalabError

APPS = {"PYTHONPATH": os.pathsep.join([str(TESTS / "apps"), *sys.path])}


def closed_baskets(*cents):
    return [to(f"b-{n}", m) for n, c in enumerate(cents, 1) for m in (Added(cents=c), Closed())]


def test_workers_share_the_histories_and_tell_a_sets_order_from_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(histories, "PAGE_ROWS", 3)
    write_store(tmp_path, baskets.IteratesASet, closed_baskets(*[1] * 8))
    write_store(tmp_path, baskets.KeepsASet, [to("z", Added())])
    with closing(sqlite3.connect(tmp_path / "basket.saga.db")) as db, db:
        db.execute(
            "UPDATE history SET changes = json_object('fields',"
            " '' || json_set(changes ->> 'fields', '$.total', 7)) WHERE saga = 'z'"
        )
    report = replay(baskets.IteratesASet, tmp_path, seeds=2)
    assert (report.sagas, report.records) == (9, 17)
    assert {one.saga: one.findings[0].kind for one in report.differences if one.saga != "z"} == {
        f"b-{number}": "nondeterministic" for number in range(1, 9)
    }
    with pytest.raises(AssertionError, match=r"z: record 1, Added.*\n  state: total was 7, would"):
        report.check()


def test_hung_handlers_are_named_and_the_third_stops_the_replay(tmp_path):
    path = write_store(tmp_path, Basket, closed_baskets(200, 1, 200, 200, 200))
    report = replay(baskets.Hangs, path, handler_timeout="1s", seeds=1)
    assert [one.saga for one in report.differences] == ["b-1", "b-3", "b-4"]
    assert "hung: the handler did not return in 1s (in bill, " in str(report.differences[0])
    assert report.problems() == ["The replay stopped early: handlers hung for 3 sagas."]


def test_what_cannot_be_checked_is_never_a_pass(tmp_path):
    class Local(Basket):
        pass

    with pytest.raises(SagalabError, match="there is no store of basket"):
        replay(Basket, tmp_path)
    path = write_store(tmp_path, Basket, closed_baskets(1))
    with pytest.raises(SagalabError, match="top level of a module"):
        replay(Local, path)
    with pytest.raises(SagalabError, match="cannot ignore 'error'"):
        replay(Basket, path, ignore=["error"])
    with pytest.raises(SagalabError, match="a handler has ended it"):
        replay(baskets.Dies, path, seeds=1)
    with pytest.raises(AssertionError, match="Nothing was checked"):
        replay(Basket, path, only_open=True, seeds=1).check()


async def test_the_command_names_every_saga_but_spells_out_only_a_few_alike(cli, tmp_path):
    write_store(tmp_path, Basket, closed_baskets(*range(200, 208)))
    flags = ("--seeds", 1, "--app", "baskets:surcharge", "--dir", tmp_path)
    ran = await cli("replay", "basket", *flags, env=APPS)
    assert (ran.out.count(": record 2, Closed"), ran.out.count("commands: bill.cents")) == (8, 3)
    assert "--json has the findings of the 5 sagas" in ran.out


async def test_the_command_reads_a_running_holder_or_its_directory_and_changes_nothing(lab, cli):
    running = await lab(app="baskets:app", start=[{"type": "basket", "count": 0}])

    async def buy(saga_id, cents):
        await running.client.start(Basket, Added(cents=cents), id=saga_id)
        await running.client.send("basket", saga_id, Closed())
        await running.saga(saga_id, archived=True)

    await buy("pruned", 0)  # There is no till, and a saga with an unsent bill is not pruned.
    await running.client.checkpoints("basket").prune(timedelta(0), reason="test")
    await buy("cheap", 100)
    await buy("dear", 200)
    with closing(sqlite3.connect(running.dir / "basket.saga.db")) as db:
        stored = db.execute("SELECT * FROM history").fetchall()
        command = ("replay", "basket", "--seeds", 1, "--app")

        settings = running.running.settings
        token = {"SAGALAB_NATS_TOKEN": settings.nats_token.get_secret_value()}
        remote = ("--nats-url", settings.nats_url, "--json")
        ran = await cli(*command, "baskets:surcharge", *remote, env=APPS | token)
        assert (ran.code, ran.json["sagas"], ran.json["pruned"]) == (1, 2, 1)
        (found,) = ran.json["differences"]
        assert (found["saga"], found["record"], found["event"]) == ("dear", 2, "Closed")
        assert found["findings"] == [
            {"kind": "commands", "detail": "bill.cents was 200, would be 201"}
        ]

        # The lab's directory names the deployed app, and --app wins over it.
        ran = await cli(*command, "baskets:surcharge", "--dir", running.dir, env=APPS)
        assert ran.code == 1 and ran.out.startswith("dear: record 2, Closed at position ")
        ran = await cli(*command, "baskets:app", "--dir", running.dir, env=APPS)
        assert ran.code == 0 and "0 of 2 basket sagas would differ" in ran.out
        assert "Not checked: sagas whose records have been pruned (1)." in ran.out
        assert db.execute("SELECT * FROM history").fetchall() == stored
