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
KNOWN_LIMITS = {
    "reset-after-deploy": "a reset runs old starts under today's version",
    "deploy-amid-freeze": "a follower with new code handles the old holder's last records again",
    "power-cut-with-follower": "a follower takes over without the records that the log has lost",
}
STUDIOS = Settings(app="studios:app", app_dir=TESTS / "apps")
CHECKOUT = Settings(app="checkout:app", app_dir=REPOSITORY / "examples")


def play(scenario, settings, path):
    return play_simulated(build_spec(scenario, settings, simulated=True), LabDirectory(path))


@pytest.mark.parametrize(
    ("settings", "seeds", "drawn"),
    [
        (Settings(), (1, 2, 3), {"purchases": 6}),
        (CHECKOUT, (1,), {"sagas": 3}),
        (STUDIOS, (1, 4), {"sagas": 6, "next_app": "studios:mended"}),
    ],
    ids=["purchase", "checkout", "studios"],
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


def case(path):
    if reason := KNOWN_LIMITS.get(path.stem):
        mark = pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
        return pytest.param(path, marks=mark, id=path.stem)
    return pytest.param(path, id=path.stem)


@pytest.mark.parametrize("path", [*map(case, sorted(FOUND.glob("*.toml")))])
def test_what_chaos_has_found_ends_well(path, tmp_path):
    """Any change to the engine moves a race to other seeds, so a known limit gets many."""
    scenario = load_scenario(str(path))
    for _ in range(100 if path.stem in KNOWN_LIMITS else 1):
        result = play(scenario, Settings(app_dir=TESTS / "apps"), tmp_path / str(scenario.seed))
        assert (result["checks"], result["audit"]["violations"], result["unmet"]) == ([], [], [])
        scenario.seed += 1
