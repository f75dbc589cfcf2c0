import pytest


async def test_with_no_flags_the_purchase_is_a_traced_workflow(cli):
    figures = (await cli("bench", "--sagas", 5, "--json")).json
    assert (figures["system"], figures["policy"]) == ("sagalab", "workflow")
    assert figures["audit"] == "pass"
    assert {"coordinator-1", "payment", "reservation", "broker", "client"} == set(
        figures["cpu_us_a_saga"]
    )


async def test_a_follower_is_measured_against_its_holder(cli):
    flags = ("--sagas", 20, "--no-sync-each-write", "--json")
    figures = (await cli("bench", "--measure", "follower", *flags)).json
    assert figures["audit"] == "pass" and figures["broker_bytes_a_saga"]["journal"] > 0


async def test_timers_that_fall_due_together_all_fire(cli):
    flags = ("--sagas", 30, "--no-sync-each-write", "--json")
    figures = (await cli("bench", "--measure", "timers", *flags)).json
    assert (figures["fired"], figures["audit"]) == (30, "pass")


async def test_a_late_round_stores_as_much_as_an_early_one(cli):
    flags = ("--sagas", 30, "--no-sync-each-write", "--json")
    figures = (await cli("bench", "--measure", "rounds", *flags)).json
    assert 0.5 < figures["bytes_a_round"]["times"] < 2 and figures["loaded_bytes"]["times"] < 1.2


async def test_a_limit_holds_at_the_participant(cli):
    flags = ("--sagas", 50, "--no-sync-each-write", "--json")
    figures = (await cli("bench", "--measure", "payouts", *flags)).json
    assert figures["limit=20"]["most_under_way"] <= 20 < figures["limit=None"]["most_under_way"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "measure", ["restart", "takeover", "steps", "waiting", "snapshot", "labels", "retention"]
)
async def test_the_other_measures_run(cli, measure):
    flags = ("--sagas", 20, "--no-sync-each-write", "--json")
    retention = ("--retention", "1s") if measure == "retention" else ()
    assert (await cli("bench", "--measure", measure, *flags, *retention)).code == 0
