"""The deadlines that a scenario gives to classes, and that a lab without one leaves alone."""

import json

import pytest
from harness import TESTS

from sagalab.lab.app import load_app
from sagalab.lab.chaos.schedule import schedule
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import Settings

APPS = {"SAGALAB_APP_DIR": str(TESTS / "apps")}
LOST_CHARGES = """
app = "patient:app"
start = [{ type = "plain" }, { type = "patient" }]
timing = { remind_after = "3s", run_for = "30s" }
fault = [
    { do = "drop", on = "charge", saga = "plain-1" },
    { do = "drop", on = "charge", saga = "patient-1", times = 1 },
]
"""


def spec_of(scenario, **settings):
    return build_spec(scenario, Settings(app="patient:app", app_dir=TESTS / "apps", **settings))


def wait_s(spec, saga_type, deadline, times=1):
    definition = spec.app.sagas[saga_type].definition
    return definition.wait_s("a", deadline, times, spec.settings.deadlines)


async def test_a_run_times_out_only_the_class_that_declares_no_timeout(cli, tmp_path):
    (tmp_path / "lost.toml").write_text(LOST_CHARGES)
    result = (await cli("run", "lost.toml", "--simulate", "--json", env=APPS)).json
    assert (result["statuses"], result["unmet"]) == ({"cancelled": 1, "completed": 1}, [])
    assert result["never_armed"] == []


@pytest.mark.parametrize(
    ("timing", "settings", "expected"),
    [
        ({}, {}, [2, 3600]),
        ({"timeout": "5s"}, {}, [5, 5]),
        ({"plain.timeout": "5s"}, {}, [5, 3600]),
        ({}, {"timeout": "7s"}, [7, 7]),
    ],
)
def test_a_timeout_that_is_given_replaces_that_of_any_class(timing, settings, expected):
    scenario = Scenario.parse({"start": [{"type": "plain"}], "timing": timing})
    spec = spec_of(scenario, deadlines=settings)
    assert [wait_s(spec, name, "timeout") for name in ("plain", "patient")] == expected


@pytest.mark.parametrize("has_scenario", [False, True])
async def test_up_changes_deadlines_only_for_a_scenario(cli, tmp_path, has_scenario):
    (tmp_path / "empty.toml").touch()
    flags = ["--app", "patient:app", *(["--scenario", "empty.toml"] if has_scenario else [])]
    try:
        assert (await cli("up", "--detach", "--no-inspector", *flags, env=APPS)).code == 0
    finally:
        await cli("down")
    deadlines = json.loads((tmp_path / ".sagalab" / "settings.json").read_text())["deadlines"]
    assert deadlines == ({"plain.timeout": "2s", "backoff_max": "4s"} if has_scenario else {})


def test_after_any_outage_a_run_soon_tries_again():
    plain = spec_of(Scenario.parse({"start": [{"type": "plain"}]}))
    own, shipped = (
        spec_of(schedule(plain.app, 1)),
        build_spec(schedule(load_app(Settings()), 1, purchases=20), Settings()),
    )
    for spec, saga_type, at_most_s in (
        (plain, "plain", 10),
        (own, "plain", 2),
        (shipped, "purchase", 2),
    ):
        for deadline in spec.app.sagas[saga_type].definition.backing_off:
            assert wait_s(spec, saga_type, deadline, times=600) <= at_most_s, deadline
