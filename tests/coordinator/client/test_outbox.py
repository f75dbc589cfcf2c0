"""Messages that an application writes in its own transaction, and the participant's relay."""

import asyncio
import inspect
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest
import sqlalchemy
from gym import Membership, SignedUp, Trial, Turnstile, Visit, members, outbox
from harness import TESTS, shorten_duplicate_window, until
from psycopg.rows import dict_row
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from sagalab.coordinator import Client, Key, Outbox, SagaCancelled
from sagalab.coordinator.client import outbox_relay
from sagalab.coordinator.sagas import Transfer
from sagalab.lab.status.status import status
from sagalab.services import Participant, run_participant
from sagalab.shared import SagalabError
from sagalab.shared.contracts.transfer import TransferRequested
from sagalab.shared.outbox.application import ApplicationTable


@contextmanager
def transaction(lab):
    with closing(sqlite3.connect(lab.dir / "members.db", timeout=30)) as db, db:
        yield db


async def relayed(lab):
    async def is_done():
        report = (await status(lab.view))["participants"]["members"]["outbox"]
        return report and not report["waiting"]

    await until(is_done)


def engine_for(url, **options):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)


CONNECTIONS = {
    "sqlite3": ("sqlite", lambda url: sqlite3.connect(url.removeprefix("sqlite:///"))),
    "psycopg": ("postgres", lambda url: psycopg.connect(url, row_factory=dict_row)),
    "session-sqlite": ("sqlite", lambda url: Session(engine_for(url))),
    "session-postgres": ("postgres", lambda url: scoped_session(sessionmaker(engine_for(url)))),
    "core-sqlite": ("sqlite", lambda url: engine_for(url).connect()),
    "core-postgres": ("postgres", lambda url: engine_for(url).connect()),
}


@pytest.fixture
def url_of(request, tmp_path):
    def url(database):
        if database == "sqlite":
            return f"sqlite:///{tmp_path}/members.db"
        return request.getfixturevalue("postgres").new_database()

    return url


@pytest.mark.parametrize("kind", CONNECTIONS)
def test_a_message_is_stored_only_if_the_transaction_commits(kind, url_of):
    database, connect = CONNECTIONS[kind]
    url = url_of(database)
    with closing(connect(url)) as tx, closing(connect(url)) as other:
        with pytest.raises(SagalabError, match="start the participant members on it once"):
            outbox.start(tx, Membership, SignedUp())
        tx.rollback()
        outbox.create_table(tx)
        tx.commit()
        outbox.start(tx, Membership, SignedUp(name="lost"), id="m")
        tx.rollback()
        outbox.start(tx, Membership, SignedUp(name="100% 'ü' ? \0"), id="m")
        outbox.cancel(tx, Membership, "m", "moved")
        assert outbox.entries(other, Membership, "m") == []
        tx.commit()
        entries = outbox.entries(other, Membership, "m")
    assert [(one["data"], one["verdict"]) for one in entries] == [
        ({"name": "100% 'ü' ? \0"}, None),
        ({"reason": "moved", "by": ""}, None),
    ]


DJANGO = """
import sys, contextlib, django.conf
from psycopg.conninfo import conninfo_to_dict
if sys.argv[1].startswith("sqlite"):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1][10:]}
else:
    options = conninfo_to_dict(sys.argv[1])
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    database["OPTIONS"] = options
django.conf.settings.configure(DATABASES={"default": database}, DEBUG=True)
from django.db import connection, transaction
from gym import *
from sagalab.shared import SagalabError

def start(name):
    try:
        outbox.start(connection, Membership, SignedUp(name=name), id="m")
    except SagalabError as error:
        print(error)

with transaction.atomic():
    start("no table")
outbox.create_table(connection)
start("outside")
with transaction.atomic():
    start("100% kept")
    with contextlib.suppress(ZeroDivisionError), transaction.atomic():
        start("savepoint")
        1 / 0
with contextlib.suppress(ZeroDivisionError), transaction.atomic():
    start("rolled back")
    1 / 0
print([one["data"]["name"] for one in outbox.entries(connection, Membership, "m")])
"""


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_message_is_part_of_djangos_atomic(database, url_of):
    command = [sys.executable, "-c", DJANGO, url_of(database)]
    no_table, outside, kept = subprocess.check_output(
        command, cwd=TESTS / "apps", text=True
    ).splitlines()
    assert "has no table" in no_table
    assert "no open transaction" in outside
    assert kept == "['100% kept']"


def test_a_connection_that_could_not_roll_back_is_refused(url_of):
    url = url_of("postgres")
    for tx in (
        sqlite3.connect(":memory:", isolation_level=None),
        psycopg.connect(url, autocommit=True),
        Session(engine_for(url, isolation_level="AUTOCOMMIT")),
        Session(engine_for(url_of("sqlite"), isolation_level="AUTOCOMMIT")),
    ):
        with closing(tx), pytest.raises(SagalabError, match="no open transaction"):
            outbox.start(tx, Membership, SignedUp())
    with psycopg.connect(url, autocommit=True) as tx, tx.transaction():
        outbox.create_table(tx)
        assert outbox.entries(tx, Membership, outbox.start(tx, Membership, SignedUp()))


def test_mistakes_are_named_and_store_nothing():
    with closing(sqlite3.connect(":memory:")) as tx:
        outbox.create_table(tx)
        for mistake, error in [
            (lambda: outbox.start(engine_for("sqlite://"), Trial, SignedUp()), "not Engine"),
            (lambda: outbox.start(tx, Trial, Visit()), "starts with SignedUp"),
            (lambda: outbox.start(tx, Trial, SignedUp(), id="a/b"), "a/b"),
            (lambda: outbox.start(tx, Trial, SignedUp(name="a" * 300_000)), "256 KiB"),
            (lambda: outbox.send(tx, Turnstile, Key(name="a"), Visit()), "not a workflow"),
            (lambda: outbox.cancel(tx, "trial", "t"), "give a saga class"),
            (lambda: outbox.dismiss(tx, 7), "no rejected message number 7"),
            (lambda: Outbox().start(tx, Trial, SignedUp()), "no participant relays"),
            (lambda: Participant("rival", outbox=outbox), "already belongs to members"),
        ]:
            with pytest.raises(SagalabError, match=error):
                mistake()
        assert tx.execute("SELECT * FROM sagalab_outbox").fetchall() == []


@pytest.mark.parametrize("method", ["start", "send", "cancel"])
def test_the_outbox_takes_what_the_client_takes(method):
    def parameters(owner):
        given = inspect.signature(getattr(owner, method)).parameters.values()
        return [(p.name, p.kind, p.default) for p in given if p.name not in ("tx", "timeout_s")]

    assert parameters(Outbox) == parameters(Client)


async def test_messages_arrive_in_order_and_a_rejected_one_is_shown(lab):
    lab = await lab(app="gym:app")
    with suppress(ZeroDivisionError), transaction(lab) as tx:
        outbox.start(tx, Membership, SignedUp(), id="rolled-back")
        raise ZeroDivisionError
    with transaction(lab) as tx:
        outbox.start(tx, Turnstile, SignedUp(), id="door")
        for number in range(8):
            outbox.send(tx, Turnstile, "door", Visit(number=number), message_id=str(number % 6))
        outbox.send(tx, Turnstile, "door", Visit(number=0), message_id="0")
        outbox.send(tx, Trial, Key(name="bo"), Visit(number=7))
        outbox.start(tx, Trial, SignedUp(name="bo"), id="visited")
        outbox.start(tx, Trial, SignedUp(name="cy"), id="left")
        outbox.cancel(tx, Trial, "left", "moved")
        outbox.start(tx, Trial, SignedUp(name="<b>"), id="left")
        outbox.cancel(tx, Trial, "misspelt")
    await relayed(lab)

    assert (await lab.client.get(Turnstile, "door")).state["visits"] == [*range(6)]
    assert await lab.client.result(Trial, "visited") == 7
    with pytest.raises(SagaCancelled, match="moved"):
        await lab.client.result(Trial, "left")
    assert await lab.client.get(Membership, "rolled-back") is None
    with transaction(lab) as tx:
        orphan, other_data, *reused_ids = outbox.rejected(tx)
        assert outbox.entries(tx, Trial, "left") == [other_data]
    assert (orphan["id"], orphan["verdict"]) == ("misspelt", "orphan")
    assert other_data["note"] == "this id was already started with other data"
    assert [one["data"]["number"] for one in reused_ids] == [7, 6]
    assert "members: rejected from the outbox: 4" in (await lab.cli("status")).out
    assert "already started with other data" in lab.log("members")
    left = await lab.cli("outbox", "members", "--dismiss", orphan["number"], "--json")
    assert left.json["latest_rejected"] == [other_data, *reused_ids]
    assert "<b>" in (await lab.cli("outbox", "members")).out


async def test_a_message_that_a_dead_relay_had_sent_does_not_arrive_twice(lab):
    lab = await lab(app="gym:app")
    log = lab.broker.names.log("turnstile")
    await shorten_duplicate_window(lab.broker, log.stream)
    await lab.client.start(Turnstile, SignedUp(), id="door")
    await lab.stop("members")
    with transaction(lab) as tx:
        outbox.send(tx, Turnstile, "door", Visit(number=1))
        ((body,),) = tx.execute("SELECT body FROM sagalab_outbox")
    await lab.stop("coordinator-1")
    await lab.broker.js.publish(log.subject, body.encode())  # As that relay had.
    await lab.start("members")

    def note():
        with transaction(lab) as tx:
            return outbox.entries(tx, Turnstile, "door")[0]["note"]

    assert await until(note) == "no process answers for turnstile"
    with transaction(lab) as tx:
        tx.execute("UPDATE sagalab_outbox SET time_us = time_us - 61000000")
    problems = (await status(lab.view))["problems"]
    assert any("in the outbox for over a minute" in problem for problem in problems)
    await lab.start("coordinator-1")
    await relayed(lab)
    assert (await lab.client.get(Turnstile, "door")).state["visits"] == [1]


async def test_of_two_processes_one_relays_and_the_other_takes_over(lab, postgres):
    url = postgres.new_database()
    lab = await lab({"database_url": url}, app="gym:app")
    await lab.client.start(Turnstile, SignedUp(), id="door")
    second = asyncio.create_task(run_participant(members, lab.running.settings))
    try:
        for first in (0, 15):
            with psycopg.connect(url) as tx:
                for number in range(first, first + 15):
                    outbox.send(tx, Turnstile, "door", Visit(number=number))
            await until(lambda n=first: visits_exceed(lab, n + 2))
            if not first:
                await lab.stop("members")
        await relayed(lab)
    finally:
        second.cancel()
        await asyncio.wait([second])
    assert (await lab.client.get(Turnstile, "door")).state["visits"] == [*range(30)]


@pytest.mark.parametrize("database", ["sqlite3", "psycopg"])
def test_the_relay_is_offered_the_oldest_row_of_each_saga(database, url_of):
    kind, connect = CONNECTIONS[database]
    with closing(connect(url_of(kind))) as tx:
        outbox.create_table(tx)
        for id in "bacbad":
            outbox.send(tx, Turnstile, id, Visit())
        outbox.start(tx, Trial, SignedUp(), id="a")
        table = ApplicationTable(tx, "sagalab", "members")

        def offered(after="", in_hand=(), limit=9):
            return [row.number for row in table.next_rows("turnstile", after, in_hand, limit)]

        assert table.waiting_types() == ["trial", "turnstile"]
        assert offered() == [2, 1, 3, 6]
        assert offered(in_hand=[2], limit=2) == [1, 3]
        assert offered(after="b") == [3, 6]
        table.annotate(2, "rejected", "no")
        table.delete([1])
        assert offered() == [5, 4, 3, 6]


@pytest.mark.simulated
async def test_a_backlog_larger_than_the_window_is_relayed_whole(lab, monkeypatch):
    monkeypatch.setattr(outbox_relay, "UNDER_WAY_MAX", 3)
    lab = await lab(app="gym:app", processes={"partitions": 2})
    ids = [f"door-{number}" for number in range(8)]
    with transaction(lab) as tx:
        for id in ids:
            outbox.start(tx, Turnstile, SignedUp(), id=id)
            for number in range(3):
                outbox.send(tx, Turnstile, id, Visit(number=number))
    await until(lambda: lab.client.get(Turnstile, ids[0]))
    lab.kill("members")
    await relayed(lab)
    for id in ids:
        assert (await lab.client.get(Turnstile, id)).state["visits"] == [0, 1, 2]


async def visits_exceed(lab, count):
    return len((await lab.client.get(Turnstile, "door")).state["visits"]) > count


@pytest.mark.broker
async def test_a_start_that_commits_while_the_broker_is_down_happens_once_it_is_back(lab):
    lab = await lab(app="gym:memberships")
    await lab.stop("broker")
    with transaction(lab) as tx:
        id = outbox.start(tx, Membership, SignedUp())
    await lab.start("broker")
    assert await lab.client.result(Membership, id) == "ada"
    assert (await lab.settle())["verdict"] == "pass"


@pytest.mark.simulated
async def test_a_start_goes_through_its_service_and_an_unserved_type_holds_up_no_other(lab):
    lab = await lab(app="gym:with_transfers")
    with transaction(lab) as tx:
        outbox.start(tx, Trial, SignedUp(), id="unserved")
        transfer = TransferRequested(transfer_id="t")
        outbox.start(tx, Transfer, transfer)
    assert await lab.client.wait(Transfer, "t") == "completed"

    async def oldest():
        report = (await status(lab.view))["participants"]["members"]["outbox"]
        return report["waiting"] == 1 and report["oldest_waiting"]["note"]

    assert "no coordinator has served trial" in await until(oldest)
