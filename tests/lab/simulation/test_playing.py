"""Scenarios with `--simulate`. None of these tests may need a nats-server."""

import pytest

from sagalab.lab.directory import LabDirectory
from sagalab.lab.scenarios.scenario import Scenario, load_scenario, shipped_scenarios
from sagalab.lab.scenarios.spec import build_spec
from sagalab.lab.simulation.playing import play_simulated
from sagalab.shared import Settings


@pytest.fixture(autouse=True)
def no_server(monkeypatch):
    monkeypatch.setenv("SAGALAB_NATS_SERVER", "/there/is/none")


def play(scenario, path, **settings):
    spec = build_spec(scenario, Settings(**settings), simulated=True)
    return play_simulated(spec, LabDirectory(path))


@pytest.mark.parametrize("name", shipped_scenarios())
def test_a_shipped_scenario_meets_its_expectations(name, tmp_path):
    result = play(load_scenario(name), tmp_path)
    assert result["unmet"] == []


def test_no_leap_passes_over_the_next_attempt_at_a_parked_saga(tmp_path):
    fault = {"do": "raise", "on": "payment.succeeded", "times": 5}
    tables = {"on_error": "park", "timing": {"run_for": "30d"}, "fault": [fault]}
    result = play(Scenario.parse(tables), tmp_path)
    assert (result["sagas"]["completed"], result["timed_out"]) == (1, False)
