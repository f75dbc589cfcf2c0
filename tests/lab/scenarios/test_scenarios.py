"""The shipped scenarios and chaos, played as a user plays them."""

import tomllib
from xml.etree import ElementTree

import pytest
from harness import TESTS

from sagalab.lab.app import load_app
from sagalab.lab.chaos.schedule import schedule
from sagalab.lab.scenarios.scenario import Scenario, load_scenario, shipped_scenarios
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import Settings


@pytest.mark.parametrize("name", shipped_scenarios())
async def test_a_shipped_scenario_ends_as_it_expects(cli, name):
    ran = await cli("run", name, "--json")
    assert (ran.json["unmet"], ran.json["never_fired"], ran.code) == ([], [], 0)
    assert ran.json["timed_out"] == (name == "silent-payment")


@pytest.mark.parametrize(
    "case", sorted((TESTS / "cases/scenarios").iterdir()), ids=lambda p: p.stem
)
def test_the_cases_are_shipped_unchanged(case):
    shipped = shipped_scenarios()[case.stem]
    assert tomllib.loads(shipped.read_text()) == tomllib.loads(case.read_text())


async def test_compare_shows_the_naive_saga_keeping_a_late_payment(cli):
    ran = await cli("run", "late-payment", "--compare", "--json")
    naive, careful = ran.json["naive"], ran.json["careful"]

    assert (careful["audit"]["verdict"], careful["ledgers"]["refunds"], ran.code) == ("pass", 1, 0)
    assert (naive["audit"]["verdict"], naive["audit"]["exposure"]) == ("fail", "25.00")
    assert [(v["saga"], v["rule"], v["amount"]) for v in naive["audit"]["violations"]] == [
        ("p-1", "cancelled, but an effect stands", "25.00")
    ]


async def test_the_naive_saga_fails_a_bad_day_and_junit_says_why(cli, tmp_path):
    ran = await cli("run", "bad-day", "--policy", "naive", "--junit", "out.xml", "--json")
    findings = ran.json["audit"]
    kept = [v for v in findings["violations"] if v["detail"] == "charge stands"]

    assert (ran.code, findings["verdict"]) == (1, "fail")
    assert kept and all(v["saga"].startswith("p-") and v["amount"] == "25.00" for v in kept)
    assert float(findings["exposure"]) >= 25 * len(kept)
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == ("bad-day", "3", "1")
    assert f"{kept[0]['saga']}: cancelled, but" in suite.find("*[@name='audit']/failure").text


@pytest.mark.parametrize(
    ("without", "scenario", "violation"),
    [
        (
            "fence",
            (TESTS / "cases/scenarios/inquiry-overtakes-charge.toml").read_text(),
            ("p-1", "cancelled, but an effect stands", "charge stands"),
        ),
        (
            "idempotency",
            'timing.timeout = "1m"\nfault = [{do = "duplicate", on = "reserve"}]',
            ("p-1", "an effect happened twice", "reserve took place 2 times"),
        ),
    ],
    ids=["fence", "idempotency"],
)
async def test_the_audit_fails_without_a_safeguard(cli, tmp_path, without, scenario, violation):
    (tmp_path / "s.toml").write_text(scenario)
    app = f"{TESTS}/apps/broken_barrier.py:app"
    ran = await cli("run", "s.toml", "--app", app, "--simulate", "--json", env={"WITHOUT": without})

    findings = ran.json["audit"]
    assert (ran.code, findings["verdict"]) == (1, "fail")
    assert violation in [(v["saga"], v["rule"], v["detail"]) for v in findings["violations"]]


async def test_a_run_whose_sagas_never_began_does_not_pass(cli, tmp_path):
    scenario = 'timing.run_for = "200ms"\nfault = [{do = "drop", on = "purchase.requested"}]'
    (tmp_path / "s.toml").write_text(scenario)
    ran = await cli("run", "s.toml", "--json")
    assert (ran.code, ran.json["not_accepted"]) == (1, 1)
    assert ran.json["unmet"] == ["audit: expected pass, got undecided"]


def assert_all_settled(ran):
    result = ran.json
    assert (ran.code, result["audit"]["verdict"], result["timed_out"]) == (0, "pass", False), result
    assert sum(result["sagas"][end] for end in ("completed", "cancelled", "terminated")) == 360
    assert result["sagas"]["cancelled"] >= 30, "half of the transfers cannot succeed"
    assert all(fault["healed"] for fault in result["faults"])
    assert {"crash", "drop"} <= {fault["do"] for fault in result["faults"] if fault["fired"]}


async def test_chaos_heals_and_passes_the_audit(cli):
    """The seed draws no `resolve`, whose work by hand no ledger could show."""
    ran = await cli("chaos", "--seed", 3, "--purchases", 300, "--json")
    assert_all_settled(ran)
    assert "Seed 3" in ran.err


@pytest.mark.slow
async def test_a_saved_chaos_schedule_plays_again(cli):
    first = await cli("chaos", "--seed", 5, "--purchases", 300, "--save", "five.toml", "--json")
    assert_all_settled(first)

    again = await cli("run", "five.toml", "--json")
    assert_all_settled(again)
    assert [f["rule"] for f in again.json["faults"]] == [f["rule"] for f in first.json["faults"]]


@pytest.mark.parametrize("purchases", [1, 300])
def test_every_seed_gives_a_valid_schedule_that_survives_saving(tmp_path, purchases):
    schedules = [schedule(load_app(Settings()), seed, purchases=purchases) for seed in range(40)]
    for seed, scenario in enumerate(schedules):
        build_spec(scenario, Settings())
        (path := tmp_path / "saved.toml").write_text(scenario.to_toml())
        assert (
            load_scenario(str(path)).model_dump()
            == schedule(load_app(Settings()), seed, purchases=purchases).model_dump()
        )

    assert len(set(map(Scenario.to_toml, schedules))) == 40
    struck = {(r.do, r.process) for s in schedules for r in s.fault if r.is_timed}
    assert {("crash", "broker"), ("pause", "coordinator"), ("partition", "bank")} <= struck
    layouts = {(s.processes.coordinators, s.processes.stores) for s in schedules}
    assert layouts == {(1, "shared"), (2, "shared"), (2, "separate")}
