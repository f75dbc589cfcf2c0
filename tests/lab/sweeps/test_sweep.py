"""`sweep`: what it varies, what it refuses, and one sweep on real processes."""

import re
from xml.etree import ElementTree

import pytest
from harness import TESTS

from sagalab.lab.cli.sweep import _draw_table
from sagalab.lab.directory import LabDirectory
from sagalab.lab.scenarios.scenario import Scenario, load_scenario
from sagalab.lab.sweeps.sweep import Sweep
from sagalab.lab.sweeps.variations import Variation
from sagalab.lab.terminal.output import Output
from sagalab.lab.web.sweep_plot import BOTTOM, TOP, Plot, sweep_svg
from sagalab.shared import SagalabError, Settings

FESTIVAL = {"app": "workflows:app", "start": [{"type": "festival"}], "timing": {"permit": "1s"}}


def sweep_of(*vary, table=None, **settings):
    scenario = Scenario.parse(table) if table else load_scenario("which-timeout")
    given = Settings(app_dir=TESTS / "apps", **settings)
    return Sweep(scenario, given, [Variation.parse(one) for one in vary])


@pytest.mark.parametrize(
    ("vary", "read", "values"),
    [
        ("timing.timeout=100ms, 1.5 s", lambda s: s.settings.deadlines["timeout"], [0.1, 1.5]),
        ("Timing.TIMEOUT=1s,2s", lambda s: s.settings.deadlines["timeout"], [1, 2]),
        (
            "timing.purchase.timeout=1s,2s",
            lambda s: s.settings.deadlines["purchase.timeout"],
            [1, 2],
        ),
        ('timing."purchase.timeout"=1s', lambda s: s.settings.deadlines["purchase.timeout"], [1]),
        ("fault.1.p99=1s,3s", lambda s: s.rules[0].p99, [1, 3]),
        ("fault[2].probability=1%,0.5", lambda s: s.rules[1].probability, [0.01, 0.5]),
        ("fault.2.for=1s,2s", lambda s: s.rules[1].lasts, [1, 2]),
        ("purchases.amount=5,19.99", lambda s: s.series[0].start.data["amount_cents"], [500, 1999]),
        ("processes.coordinators=1,2", lambda s: len(s.coordinators), [1, 2]),
        ("policy=naive,careful", lambda s: s.settings.policy, ["naive", "careful"]),
        ("seed=1,2", lambda s: s.scenario.seed, [1, 2]),
        ("options.stock=1,2", lambda s: s.settings.options["stock"], [1, 2]),
    ],
)
def test_any_key_can_be_varied(vary, read, values):
    assert [read(trial.spec) for trial in sweep_of(vary).trials] == values


def test_pairs_reach_into_the_data_of_a_users_workflow_and_leave_the_rest_alone():
    vary = ('start.data.things=["a","b"],[]', 'start.1.data.payer=us,"a, b",#1')
    specs = [trial.spec for trial in sweep_of(*vary, table=FESTIVAL).trials]
    assert [spec.series[0].start.data for spec in specs] == [
        {"things": things, "payer": payer}
        for things in (["a", "b"], [])
        for payer in ("us", "a, b", "#1")
    ]
    assert all(spec.settings.deadlines["permit"] == 1 for spec in specs)


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ([], "once or twice"),
        (["seed=1", "policy=naive", "timing.timeout=1s"], "once or twice"),
        (["timing.timeout"], "takes a key and its values"),
        (["timing..timeout=1s"], "takes a key and its values"),
        (["timing.timeout=1s,,2s"], "a value is missing"),
        (["timing.timeout=1s,500"], "with timing.timeout=500: timing.timeout: 500 has no unit"),
        (["timing.timout=1s"], "did you mean 'timeout'"),
        (["timeing.timeout=1s"], "did you mean 'timing'"),
        (["purchases.count=1,000"], "no commas"),
        (["purchases.count=[1,2"], "is not a TOML"),
        (["purchases.count=" + "[" * 5000], "nested more than"),
        (["seed.x=1"], "single value"),
        (["fault.p99=1s"], "write fault.1.p99 to fault.2.p99"),
        (["fault.0.p99=1s"], "count from 1"),
        (["start.1.count=1"], "the scenario has no start"),
        (["fault.1.p99=2s,50ms"], "cannot be shorter"),
        (["fault.1.on=charge,chrage"], "did you mean 'charge'"),
        (["options.stok=1,2"], "did you mean 'stock'"),
        (["expect.open=0,1"], "no bearing"),
        (["timing.timeout=1s", "timing.Timeout=2s"], "varies that already"),
        (["timing.timeout=1s,1000ms"], "every value gives the same run"),
        (["timing.purchase.timeout=1s", "timing.timeout=1s,2s"], "every value gives the same run"),
        ([f"{key}={'1,' * 10}2" for key in ("seed", "purchases.count")], "121 runs"),
    ],
)
def test_a_bad_key_or_value_is_refused_before_any_run(vary, cause):
    with pytest.raises(SagalabError, match=re.escape(cause)):
        sweep_of(*vary)


@pytest.mark.parametrize(
    ("vary", "settings"),
    [
        ("timing.timeout=1s,2s", {"deadlines": {"timeout": "3s"}}),
        ("policy=naive,careful", {"policy": "workflow"}),
        ("options.stock=1,2", {"options": {"stock": 3}}),
    ],
)
def test_a_key_that_a_setting_overrides_is_refused(vary, settings):
    with pytest.raises(SagalabError, match="every value gives the same run"):
        sweep_of(vary, **settings)


def test_runs_are_described_by_the_values_that_they_share():
    sweep = sweep_of("timing.timeout=1s,2s", "seed=1,2")
    first, second, third, fourth = sweep.trials
    assert sweep.describe([first, third]) == "seed=1"
    assert sweep.describe([second]) == "timing.timeout=1s, seed=2"
    assert sweep.describe([first, second, third, fourth]) == "every run"


def played(sweep, needless):
    """The sweep with a result for each of these counts. None stands for a run left open."""
    audit = {"verdict": "pass", "violations": [], "open": 0, "committed": 0, "exposure": "0.00"}
    for count in needless:
        measures = dict.fromkeys(("completed", "compensations", "late", "still_unknown"), 0)
        measures |= {"needlessly_cancelled": count or 0, "compensations_by_name": {"refunds": 12}}
        measures |= {"most_at_risk_cents": 0, "longest_unknown_s": 0, "typical": {"id": "p-1"}}
        measures |= {"settle_p50_s": 0.1, "settle_p99_s": count}
        on_their_way = {"domain_events": {"on_their_way": 0}}
        sweep.runs.append({"measures": measures, "audit": audit | on_their_way})
    return sweep


def test_the_plot_has_a_line_for_each_value_of_the_second_key():
    sweep = sweep_of("timing.timeout=1s,2s,3s", 'start.data.payer="<b>",us', table=FESTIVAL)
    needless, times, *others = Plot(played(sweep, [40, 20, None, 10, 0, 0])).panels
    heights = [[(BOTTOM - p.y) / (BOTTOM - TOP) for p in line.points] for line in needless.lines]
    assert heights == [[1, 0, 0], [0.5, 0.25, 0]]
    assert [words for _, words in needless.grid] == ["0", "10", "20", "30", "40"]
    assert [line.path.count("M") for line in times.lines] == [2, 1]
    assert not any("money" in panel.title for panel in others)
    assert 'start.data.payer="<b>"' in ElementTree.fromstring(sweep_svg(sweep)).itertext()


@pytest.mark.parametrize(
    ("width", "line"), [(160, "2s 0 3 12 refunds 0"), (80, "needlessly cancelled 40 3")]
)
def test_a_narrow_terminal_gets_a_column_for_each_run(capsys, width, line):
    out = Output(as_json=False)
    out.console.width = width
    _draw_table(out, played(sweep_of("timing.timeout=1s,2s"), [40, 3]))
    assert line in re.sub(" +", " ", capsys.readouterr().out)


async def test_a_misspelt_key_of_a_workflow_stops_the_sweep_after_one_run(tmp_path):
    # The run lasts until the progress line has shown that the festival is placed.
    hold = {"do": "hold", "on": "print"}
    table = FESTIVAL | {"timing": {"timeout": "1m"}, "fault": [hold]}
    sweep, directory = sweep_of("timing.fea=1m,2m", table=table), LabDirectory(tmp_path / "lab")

    def on_progress(sagas):
        if sagas["started"] and sagas["to place"] == 0:
            with directory.board().editing() as plan:
                plan.rules[0].healed = True

    with pytest.raises(SagalabError, match=r"no saga armed a deadline 'fea'.*did you mean 'fee'"):
        await sweep.play_next(directory, on_progress)
    assert sweep.runs[0]["measures"]["completed"] == 2


SCENARIO = """
start = [
    { type = "festival", count = 2, data = { needs_permit = true } },
    { type = "festival", data = { things = ["taken"] } },
]
send = [{ saga = "festival-1", message = "permit" }]
fault = [{ do = "hold", on = "festival.planned", saga = "festival-1", until = "permit" }]
timing = { timeout = "1m" }
"""


async def test_a_sweep_over_a_users_workflow(cli, tmp_path):
    (tmp_path / "s.toml").write_text(SCENARIO)
    app = f"{TESTS / 'apps' / 'workflows.py'}:app"
    vary = ("--vary", "start.1.count=2,3", "--vary", "timing.permit=100ms")
    files = ("--report", "s.html", "--plot", "s.svg")
    ran = await cli("sweep", "s.toml", "--app", app, *vary, "--seed", 9, *files, "--json")

    one, two = runs = ran.json["runs"]
    assert (ran.code, [(run["seed"], run["audit"]["verdict"]) for run in runs]) == (
        0,
        [(9, "pass")] * 2,
    )
    assert one["values"] == {"start.1.count": 2, "timing.permit": "100ms"}
    assert "run 2 of 2" in ran.err
    for run, late in ((one, 1), (two, 2)):
        found = run["measures"]
        # Only the first gets its permit. The last is refused, and each other has one child.
        assert (found["completed"], found["needlessly_cancelled"]) == (2, 2 * late)
        undone = {name: run["ledgers"][name] for name in ("repay", "unhire")}
        assert found["compensations_by_name"] == undone == {"repay": late, "unhire": 3 * late}
        assert found["most_at_risk_cents"] in range(5000, 5000 * (late + 2), 5000)
        assert 0 < found["longest_unknown_s"] < found["settle_p99_s"]
    page = (tmp_path / "s.html").read_text()
    assert {*re.findall(r'href="#([^"]+)"', page)} <= {*re.findall(r' id="([^"]+)"', page)}
    assert "festival-2</h1>" in page and 'href="#run-2-typical"' in page
    assert "Needlessly cancelled" in ElementTree.parse(tmp_path / "s.svg").getroot().itertext()
