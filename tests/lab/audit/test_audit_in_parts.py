"""The audit reads in parts, and must find what it would find in whole answers."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from sagalab.coordinator.storage import queries
from sagalab.lab.audit import reading as audit_reading
from sagalab.lab.audit.rules import Ledgers, audit, judge
from sagalab.lab.reading.view import open_view
from sagalab.services.runtime import books
from sagalab.services.runtime import queries as participant_queries
from sagalab.shared import SagalabError, Settings
from sagalab.shared.jetstream.rpc import answering, ask
from sagalab.shared.questions import Question

IDS = [f"p-{number}" for number in range(11)]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(audit_reading, "PAGE_SAGAS", 3)
    monkeypatch.setattr(books, "PART_ROWS", 4)


def view_of(*partitions, generation=lambda after: 0):
    """Unites the answers of partitions, each of which has these ids and a plan of its own."""

    async def ask_saga(saga_type, question):
        return claims(**question.arguments)

    def claims(*, with_commands=True, after="", through="~", limit=None):
        sagas = {
            id: {"plan": number} if with_commands else {}
            for number, ids in enumerate(partitions)
            for id in sorted(id for id in ids if after < id <= through)[:limit]
        }
        plans = [{"of": ids[0]} for ids in partitions]
        return {"sagas": sagas, "plans": plans, "replaying": False, "generation": generation(after)}

    return SimpleNamespace(ask_saga=ask_saga)


@pytest.mark.parametrize("with_commands", [True, False])
@pytest.mark.parametrize("partitions", [[IDS[:6]], [IDS[:2], IDS[2:]], [IDS[1::2], IDS[::2]]])
async def test_pages_of_partitions_have_each_saga_once(partitions, with_commands):
    read = await audit_reading.read_claims(view_of(*partitions), "p", with_commands=with_commands)
    assert sorted(read["sagas"]) == sorted(id for ids in partitions for id in ids)
    for ids in partitions if with_commands else ():
        assert {read["plans"][read["sagas"][id]["plan"]]["of"] for id in ids} == {ids[0]}


async def test_a_page_has_fewer_sagas_if_they_have_many_rounds():
    rounds, pages = {"a": 900, "b": 900, "c": 900, "d": 5000, "e": 1}, []

    async def ask_saga(saga_type, question):
        after, through = question.arguments["after"], question.arguments.get("through")
        ids = [id for id in rounds if after < id <= (through or "~")][:3]
        pages.extend(["".join(ids)] if through else [])
        sagas = {id: {"round": rounds[id]} for id in ids}
        return {"sagas": sagas, "plans": [], "replaying": False, "generation": 0}

    view = SimpleNamespace(ask_saga=ask_saga)
    read = await audit_reading.read_claims(view, "p", with_commands=True)
    assert (pages, [*read["sagas"]]) == (["ab", "c", "d", "e"], [*rounds])


@pytest.mark.parametrize("during", ["before", "after"])
async def test_a_reset_between_two_pages_leaves_the_type_undecided(during):
    reset = view_of(IDS, generation=lambda after: int(after > "p-3"))
    views = {"before": view_of(IDS), "after": view_of(IDS), during: reset}
    before, after = [
        {"p": await audit_reading.read_claims(view, "p", with_commands=when == "before")}
        for when, view in views.items()
    ]
    findings = judge(before, Ledgers({}), after, set(), {})
    assert (findings["verdict"], findings["open"]) == ("undecided", len(IDS))


async def test_parts_from_files_from_processes_and_from_one_that_fails_halfway_agree(lab):
    lab = await lab()
    await lab.purchase(10)
    assert (await lab.settle())["verdict"] == "pass"
    with closing(sqlite3.connect(lab.dir / "gateway.db")) as db, db:
        db.execute("DELETE FROM entries WHERE reference = 'purchase/p-9/payment'")
        # The participant has no record of the second one's operation.
        for operation in ("purchase/p-4/payment", "purchase/p-44/payment"):
            db.execute("INSERT INTO entries VALUES (?, 'x', 'charge', 2500, 0)", (operation,))
    lab.view.directory.note_accepted("purchase", ["z", "a", "z"])

    claims = {"purchase": await lab.view.ask_saga("purchase", queries.claims())}
    whole = {
        name: await lab.view.ask_participant(name, participant_queries.books())
        for name in lab.view.participants
    }
    expected = judge(claims, Ledgers(whole), claims, lab.view.directory.accepted(), {})
    assert [one["saga"] for one in expected["violations"]] == ["p-4", "p-9", "p-44", "a", "z"]
    assert await audit(lab.view) == expected

    del expected["violations"][-2:]  # Only the lab's directory knows what was accepted.
    settings = lab.running.settings
    elsewhere = Settings(nats_url=settings.nats_url, nats_token=settings.nats_token)
    async with open_view(elsewhere) as remote:
        remote.ask_participant = None  # It must need no whole books.
        assert await audit(remote) == expected
        del remote.ask_participant

        async def fails_halfway(question, arguments):
            if question == "books":
                return whole["payment"]
            await ask(lab.broker, arguments["to"], Question("take", object, whole["payment"]))
            raise SagalabError("it cannot go on")

        await lab.stop("payment")
        async with answering(
            lab.broker, lab.broker.names.ask_participant("payment"), fails_halfway
        ):
            await lab.broker.client.flush()
            assert await audit(remote) == expected
