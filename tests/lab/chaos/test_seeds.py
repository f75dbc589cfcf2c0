"""A few simulated seeds, and the scenarios that other seeds have been shrunk to."""

from pathlib import Path

import pytest
from harness import REPOSITORY, TESTS

from sagalab.lab.app import load_app
from sagalab.lab.chaos.reach import never_reached
from sagalab.lab.chaos.schedule import schedule
from sagalab.lab.directory import LabDirectory
from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.lab.simulation.playing import play_simulated
from sagalab.shared import Settings

FOUND = Path(__file__).parent / "found"
STUDIOS = Settings(app="studios:app", app_dir=TESTS / "apps")
ALLOTMENTS = Settings(app="allotments:app", app_dir=TESTS / "apps")
KILNS = Settings(app="kilns:app", app_dir=TESTS / "apps")
CHECKOUT = Settings(app="checkout:app", app_dir=REPOSITORY / "examples")


def play(scenario, settings, path):
    return play_simulated(build_spec(scenario, settings, simulated=True), LabDirectory(path))


@pytest.mark.parametrize(
    ("settings", "seeds", "drawn"),
    [
        (Settings(), (1, 2, 3), {"purchases": 6}),
        (CHECKOUT, (1,), {"sagas": 3}),
        (STUDIOS, (1, 4), {"sagas": 6, "next_app": "studios:mended"}),
        (ALLOTMENTS, (7,), {"sagas": 3, "next_app": "allotments:dearer"}),
        (KILNS, (2,), {"sagas": 2, "next_app": "kilns:dearer"}),
    ],
    ids=["purchase", "checkout", "studios", "allotments", "kilns"],
)
def test_a_seed_passes(settings, seeds, drawn, tmp_path):
    for seed in seeds:
        scenario = schedule(load_app(settings), seed, is_simulated=True, **drawn)
        result = play(scenario, settings, tmp_path / str(seed))
        assert (result["unmet"], result["checks"]) == ([], []), f"seed {seed}"
        assert result["faults_fired"] and result["sagas"]["completed"]


def test_seeds_name_what_none_of_them_has_reached():
    def run(never_sent, **fired):
        faults = [{"do": do, "fired": count} for do, count in fired.items()]
        return {"never_sent": never_sent, "faults": faults}

    found = never_reached([run(["refund", "release"], drop=1), run(["refund"], drop=0, trim=0)])
    assert found["never_sent"] == ["refund"]
    assert {"trim", "deploy", "drop", "skew"} & {*found["never_fired"]} == {"trim", "deploy"}


@pytest.mark.parametrize("path", sorted(FOUND.glob("*.toml")), ids=lambda path: path.stem)
def test_what_chaos_has_found_ends_well(path, tmp_path):
    result = play(load_scenario(str(path)), Settings(app_dir=TESTS / "apps"), tmp_path)
    assert (result["checks"], result["audit"]["violations"], result["unmet"]) == ([], [], [])
