"""The trip example, as a user runs it."""

import asyncio

from harness import REPOSITORY, until

from sagalab.lab.simulation import simulate
from sagalab.lab.traces.trace import load_trace
from sagalab.services.runtime import queries as participant_queries

EXAMPLES = REPOSITORY / "examples"


async def test_the_trip_scenario_completes_one_trip_and_undoes_two(cli):
    ran = await cli("run", EXAMPLES / "trip.toml", "--json")

    assert (ran.code, ran.json["unmet"]) == (0, [])
    assert ran.json["audit"]["verdict"] == "pass"
    ledgers = ran.json["ledgers"]
    assert (ledgers["hold_seat"], ledgers["release_seat"]) == (3, 2)
    assert (ledgers["book_room"], ledgers["cancel_room"]) == (2, 1)


CARDS = ("charges-then-500", "charges-then-hangs", "busy", "webhook")


async def test_whatever_the_provider_does_there_is_one_charge_and_no_failure(lab):
    lab = await lab(
        {"app_dir": EXAMPLES},
        app="trip:app",
        start=[{"type": "trip", "count": 0}],
        timing={"timeout": "2m", "inquire_after": "200ms"},
    )
    trip = lab.view.app.sagas["trip"]
    request = trip.model_fields["request"].annotation
    await lab.fault("hold", on="payments.*", saga="refunded-*", until="cancel")

    async def kept(card):
        return await lab.client.run(trip, request(card=card), id=f"kept-{card}")

    async def refunded(card):
        saga = f"refunded-{card}"
        await lab.client.start(trip, request(card=card), id=saga, timeout_s=None)

        async def is_asked():
            books = await lab.view.ask_participant(
                "payments", participant_queries.books(prefix=f"trip/{saga}/")
            )
            return books["operations"]

        await until(is_asked)
        await lab.client.cancel(trip, saga)
        return await lab.client.wait(trip, saga)

    endings = await asyncio.gather(*map(kept, CARDS), *map(refunded, CARDS), kept("stolen"))
    assert endings == 4 * ["completed"] + 5 * ["cancelled"]
    assert (await lab.settle())["verdict"] == "pass"

    for card in CARDS:
        for saga, kinds in [(f"kept-{card}", ["pay"]), (f"refunded-{card}", ["pay", "pay_back"])]:
            if saga == "refunded-busy":
                continue  # Its call is fenced if the cancel comes between two 429s.
            books = await lab.view.ask_participant(
                "payments", participant_queries.books(prefix=f"trip/{saga}/")
            )
            assert [(e.kind, e.amount_cents) for e in books["effects"]] == [
                (kind, 570_00) for kind in kinds
            ]
            handled = {span["name"] for span in (await load_trace(lab.view, saga))["spans"]}
            assert "process payments.succeeded" in handled
            assert "process payments.failed" not in handled
    notes = await lab.view.ask_participant(
        "payments", participant_queries.spans(id="kept-charges-then-500")
    )
    assert any("error.type" in span["attributes"] for span in notes)
    hooked = await lab.view.ask_participant(
        "payments", participant_queries.spans(id="kept-webhook")
    )
    assert [span["name"] for span in hooked].count("webhook pay") == 1


def test_a_story_reaches_the_provider_in_process_and_the_hotels_in_postgres(postgres, monkeypatch):
    import psycopg

    monkeypatch.syspath_prepend(EXAMPLES)
    from trip import Trip, app
    from trip.contracts import TripRequested

    async def story(lab):
        trips = (TripRequested(city="Lisbon", card=card) for card in CARDS[:3])
        endings = [await lab.client.run(Trip, trip, id=trip.card) for trip in trips]
        await lab.crash("hotels")
        endings.append(await lab.client.run(Trip, TripRequested(card="webhook"), id="webhook"))
        return endings, (await lab.audit())["verdict"]

    url = postgres.new_database()
    settings = {"database_url": url, "deadlines": {"timeout": "30s"}}
    assert simulate(app, story, settings=settings) == (4 * ["completed"], "pass")
    with psycopg.connect(url) as db:
        assert db.execute("SELECT sum(built - free) FROM rooms").fetchone() == (4,)
