"""The purchase as a workflow passes the scenarios that were written for the `StepSaga`."""

import pytest


@pytest.mark.parametrize("name", ["late-payment", "inquiry-overtakes-charge"])
async def test_a_shipped_scenario_ends_as_it_expects(cli, name):
    ran = await cli("run", name, "--policy", "workflow", "--simulate", "--json")
    assert (ran.json["unmet"], ran.json["never_fired"], ran.code) == ([], [], 0)
    assert ran.json["audit"]["verdict"] == "pass"
