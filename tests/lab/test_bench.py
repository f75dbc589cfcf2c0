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
