"""The trip example, as a user runs it."""

from harness import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


async def test_the_trip_scenario_completes_one_trip_and_undoes_two(cli):
    ran = await cli("run", EXAMPLES / "trip.toml", "--json")

    assert (ran.code, ran.json["unmet"]) == (0, [])
    assert ran.json["audit"]["verdict"] == "pass"
    ledgers = ran.json["ledgers"]
    assert (ledgers["hold_seat"], ledgers["release_seat"]) == (3, 2)
    assert (ledgers["book_room"], ledgers["cancel_room"]) == (2, 1)
