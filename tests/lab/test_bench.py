async def test_with_no_flags_the_purchase_is_a_traced_workflow(cli):
    figures = (await cli("bench", "--sagas", 5, "--json")).json
    assert (figures["system"], figures["policy"]) == ("sagalab", "workflow")
    assert figures["audit"] == "pass"
    assert {"coordinator-1", "payment", "reservation", "broker", "client"} == set(
        figures["cpu_us_a_saga"]
    )
