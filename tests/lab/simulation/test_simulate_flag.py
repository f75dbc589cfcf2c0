"""The commands with `--simulate`. None of them may need a nats-server."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from browsing import browsing

from sagalab.lab.reading.view import open_view
from sagalab.shared import Settings

APPS = Path(__file__).parents[2] / "apps"
NO_SERVER = {"SAGALAB_NATS_SERVER": "/there/is/none", "SAGALAB_APP_DIR": str(APPS)}


@pytest.fixture
def simulate(cli):
    return lambda *words, **env: cli(*words, "--simulate", env=NO_SERVER | env)


@pytest.fixture
def run(simulate, tmp_path):
    def run(toml, *flags, **env):
        (tmp_path / "case.toml").write_text(toml)
        return simulate("run", "case.toml", *flags, **env)

    return run


def errand(deed):
    return (
        f'app = "unrepeatable:app"\nstart = [{{ type = "errand", data = {{ deed = "{deed}" }} }}]'
    )


async def test_seeds_repeat_in_another_directory_and_under_another_hash_seed(simulate):
    ran = await simulate("chaos", "--seed", 1, "--seeds", 2, "--purchases", 5, "--check", "--json")
    runs = ran.json["runs"]
    assert [(run["seed"], run["difference"]) for run in runs] == [(1, None), (2, None)]
    assert (ran.code, len({run["digest"] for run in runs})) == (0, 2)


async def test_seeds_that_pass_leave_their_results_and_no_directories(simulate, tmp_path):
    flags = ("--seed", 1, "--seeds", 2, "--purchases", 1, "--junit", "seeds.xml", "--json")
    ran = await simulate("chaos", *flags)
    assert [(run["dir"], run["schedule"]) for run in ran.json["runs"]] == [(None, None)] * 2
    assert not list(tmp_path.glob(".sagalab/runs/*"))
    suites = ElementTree.parse(tmp_path / "seeds.xml").getroot()
    assert [suite.get("name") for suite in suites] == ["chaos-1", "chaos-2"]


@pytest.mark.parametrize("deed", ["id", "set"])
async def test_the_check_names_the_first_message_that_differs(run, deed, tmp_path):
    ran = await run(errand(deed), "--check", "--junit", "checks.xml")
    assert "a second run differs" in (tmp_path / "checks.xml").read_text()
    assert ran.code == 1
    assert "A second run differs" in ran.out
    assert "on sagalab.log.errand" in ran.out


async def test_what_an_app_keeps_or_prints_stays_in_its_run(run, tmp_path):
    ran = await run(errand("count"), "--check", "--json", "--dir", "lab")
    assert ran.json["difference"] is None
    assert (tmp_path / "lab/logs/printed.log").read_text() == "counted\n"


@pytest.mark.parametrize(
    ("toml", "flags", "env", "cause"),
    [
        (errand("socket"), [], {}, "clerk opens a real socket"),
        ('processes.external.payment = ["true"]', [], {}, "payment is an `external` program"),
        ("", ["--nats-url", "nats://never-dialled.invalid"], {}, "leave out --nats-url"),
        ("", [], {"OTEL_TRACES_EXPORTER": "otlp"}, "cannot export spans"),
    ],
)
async def test_what_cannot_be_simulated_is_refused_with_the_cause(run, toml, flags, env, cause):
    assert cause in (await run(toml, *flags, **env)).error


async def test_the_check_is_refused_on_real_processes(cli):
    assert "--check needs --simulate" in (await cli("run", "late-payment", "--check")).error


async def test_days_pass_in_a_moment_and_count_for_every_time_of_a_scenario(run):
    toml = """
        timing = { run_for = "30d", timeout = "3d", remind_after = "5d" }
        purchases = { count = 2 }
        cancel = [{ saga = "p-2", at = "1d" }]
        start = [{ type = "purchase", at = "2d", data = { amount_cents = 5, quantity = 1 } }]
        fault = [
            { do = "drop", on = "charge", saga = "p-[12]" },
            { do = "crash", process = "coordinator", at = "36h" },
        ]
        expect = { completed = 1, cancelled = 2 }
    """
    result = (await run(toml, "--json")).json
    assert (result["unmet"], result["never_fired"]) == ([], [])
    assert result["seconds"] == pytest.approx(3 * 86400, abs=30)


async def test_a_cluster_holds_an_election_when_a_broker_crashes(run):
    toml = """
        processes = { brokers = 3 }
        purchases = { count = 4, rate = 4 }
        timing = { timeout = "1m" }
        fault = [{ do = "crash", process = "broker", at = "300ms", for = "1s" }]
        expect = { completed = 4 }
    """
    result = (await run(toml, "--json")).json
    assert result["unmet"] == []
    assert 4 < result["seconds"] < 30


async def test_whatever_shows_a_run_says_that_it_was_simulated_and_keeps_its_time(
    run, cli, tmp_path
):
    toml = 'timing = { run_for = "2s", timeout = "1h" }\nfault = [{ do = "drop", on = "charge" }]'
    ran = await run(toml, "--dir", "lab", "--report", "report.html")
    assert "2.0 s of simulated time" in ran.out
    assert ">simulated<" in (tmp_path / "report.html").read_text()
    inspect = partial(cli, env={"SAGALAB_DIR": "lab"})
    shown = await inspect("show", "p-1")
    assert "timeout is due in 60 min" in shown.out
    for one in (shown, await inspect("trace", "p-1"), await inspect("audit")):
        assert "This run was simulated" in one.err
    async with open_view(Settings(dir=tmp_path / "lab")) as view, browsing(view) as http:
        for path in ("/", "/sagas", "/sagas/purchase/p-1"):
            assert ">simulated<" in (await http.get(path)).text
        assert "2.0 s ago" in (await http.get("/sagas")).text


async def test_a_sweep_trades_refunds_for_waiting(simulate):
    timeouts, count = "timing.timeout=100ms,5s", "purchases.count=20"
    ran = await simulate("sweep", "which-timeout", "--vary", timeouts, "--vary", count, "--json")
    short, long = (run["measures"]["needlessly_cancelled"] for run in ran.json["runs"])
    assert short > 3
    assert long == 0


async def test_a_shrunk_scenario_fails_every_time(simulate):
    flags = ["--policy", "naive", "--save", "small.toml", "--repeats", 2, "--json"]
    shrunk = (await simulate("shrink", "tour", *flags)).json
    assert (shrunk["after"], shrunk["failed"]) == ({"rules": 1, "sagas": 1}, 2)
    assert (await simulate("run", "small.toml")).code == 1
