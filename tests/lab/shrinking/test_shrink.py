"""Shrinking: the search against a made-up lab, and the command once on real processes."""

import tomllib

import pytest
from harness import TESTS

from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.shrinking.cuts import Case
from sagalab.lab.shrinking.failure import RunFailure, failures_of
from sagalab.lab.shrinking.search import Invalid, Run, Shrinker, Struck
from sagalab.shared import SagalabError

STANDS = RunFailure("violation", "cancelled, but an effect stands")
TWICE = RunFailure("violation", "an effect happened twice")
RULES = [{"do": "drop", "on": f"m-{number}", "probability": 0.1} for number in range(30)]
GIVEN = {
    "purchases": {"count": 300, "rate": 75},
    "start": [{"type": "transfer", "count": 20}],
    "cancel": [{"saga": "p-7"}, {"saga": "p-250"}],
    "send": [{"saga": "p-*", "message": "remark"}],
    "processes": {"coordinators": 2, "external": {"bank": ["node", "bank.js"]}},
    "fault": RULES,
    "expect": {"started": 320, "open": 0},
}


class MadeUpLab:
    """Each run takes 10 s by its clock, and fails as `judge` says of the case."""

    def __init__(self, judge, struck=None):
        self.judge, self.struck, self.now, self.cases = judge, struck or {}, 0.0, []

    async def play(self, case, limit_s):
        failure = self.judge(case)
        self.now += min(10, limit_s)
        if limit_s < 10:
            return None
        self.cases.append(case)
        failures = {failure: list(self.struck)} if failure else {}
        return Run(failures, frozenset(range(len(case.fault))), self.struck, "dir")

    async def shrink(self, given=GIVEN, budget_s=10_000):
        search = Shrinker(self.play, budget_s=budget_s, repeats=4, clock=lambda: self.now)
        return await search.shrink(Case.of(given))


def targets(case):
    return {rule["on"] for rule in case.fault}


def purchases(case):
    return case.table().get("purchases", {"count": 0}).get("count", 1)


async def test_it_finds_the_rules_and_the_count_that_are_needed_together():
    def judge(case):
        return STANDS if targets(case) >= {"m-3", "m-22"} and purchases(case) >= 41 else None

    shrunk = await MadeUpLab(judge).shrink()

    small = shrunk.case.table()
    assert small.pop("purchases")["count"] == 41
    assert small == {
        "fault": [{"do": "drop", "on": "m-3"}, {"do": "drop", "on": "m-22"}],
        "processes": {"external": {"bank": ["node", "bank.js"]}},
        "expect": {"open": 0},
    }
    assert (shrunk.failed, shrunk.played, shrunk.is_finished) == (4, 4, True)


async def test_a_cut_that_fails_in_another_way_is_not_kept():
    shrunk = await MadeUpLab(lambda case: STANDS if "m-9" in targets(case) else TWICE).shrink()
    assert (shrunk.failure, targets(shrunk.case)) == (STANDS, {"m-9"})


async def test_the_rules_that_struck_a_failing_saga_are_tried_first_on_that_saga_alone():
    struck = {"transfer-4": Struck(1, frozenset({17}))}
    lab = MadeUpLab(lambda case: STANDS if "m-17" in targets(case) else None, struck)
    shrunk = await lab.shrink()

    assert lab.cases[1].series == ({"type": "transfer"},)
    assert lab.cases[1].fault == ({"do": "drop", "on": "m-17"},)
    assert shrunk.runs <= 6 + shrunk.played


async def test_a_cut_that_is_no_valid_scenario_is_passed_over():
    def judge(case):
        if len(case.series) < 2:
            raise Invalid
        return STANDS

    assert (await MadeUpLab(judge).shrink()).case.sagas == 2


async def test_a_scenario_that_does_not_fail_is_an_error():
    with pytest.raises(SagalabError, match=r"does not fail.*3 runs"):
        await MadeUpLab(lambda case: None).shrink()
    with pytest.raises(SagalabError, match="budget ran out before it failed"):
        await MadeUpLab(lambda case: STANDS).shrink(budget_s=5)


async def test_it_stays_within_the_budget_and_keeps_time_to_measure():
    lab = MadeUpLab(lambda case: STANDS if targets(case) >= {"m-3", "m-22"} else None)
    shrunk = await lab.shrink(budget_s=125)

    assert lab.now <= 125
    assert (shrunk.is_finished, shrunk.failed, shrunk.played) == (False, 4, 4)
    assert {"m-3", "m-22"} < targets(shrunk.case) < targets(Case.of(GIVEN))


async def test_a_failure_that_comes_every_other_time_is_shrunk_and_reported_as_such():
    lab = MadeUpLab(lambda case: STANDS if len(lab.cases) % 2 and "m-5" in targets(case) else None)
    shrunk = await lab.shrink()
    assert (targets(shrunk.case), shrunk.failed, shrunk.played) == ({"m-5"}, 2, 4)


async def test_a_cut_that_failed_only_by_chance_is_taken_back():
    def judge(case):
        is_chance = not case.fault and not any(not earlier.fault for earlier in lab.cases)
        return STANDS if case.fault or is_chance else None

    lab = MadeUpLab(judge)
    shrunk = await lab.shrink({"fault": RULES[:1]})
    assert (len(shrunk.case.fault), shrunk.failed) == (1, 4)


@pytest.mark.parametrize(
    ("failure", "expect", "sagas", "sends"),
    [
        (RunFailure("too few", "completed"), {"completed": 300}, 320, 1),
        (RunFailure("too many", "refunds"), {"refunds": 3}, 320, 1),
        (RunFailure("too many", "refunds"), {"refunds": 0}, 1, 0),
        (RunFailure("too few", "filed"), {"statuses": {"filed": 2}}, 320, 1),
        (RunFailure("open", "purchase is pending"), {"open": 0}, 1, 1),
    ],
)
async def test_no_cut_is_made_that_would_cause_the_failure_by_itself(failure, expect, sagas, sends):
    given = GIVEN | {"expect": {"started": 320} | expect}
    small = (await MadeUpLab(lambda case: failure).shrink(given)).case
    assert (small.sagas, len(small.send), small.rest["expect"]) == (sagas, sends, expect)


def test_what_names_a_saga_goes_with_that_saga():
    case = Case.of(GIVEN | {"fault": [{"do": "raise", "on": "*", "saga": "transfer-9"}]})
    assert case.with_count(0, 100).cancel == ({"saga": "p-7"},)
    assert (len(case.with_count(1, 9).fault), len(case.with_count(1, 8).fault)) == (1, 0)


def test_the_cause_comes_first_among_the_ways_in_which_a_run_failed():
    def result(unmet, *violations, stalls=()):
        found = [{"rule": failure.subject, "saga": saga} for failure, saga in violations]
        return {"unmet": unmet, "audit": {"violations": found}, "stalls": stalls}

    violations = (TWICE, "p-1"), (STANDS, "p-2"), (STANDS, "p-3")
    unmet = ["completed: expected 3, got 1", "audit: expected pass, got fail"]
    assert list(failures_of(result(unmet, *violations), []).items())[:3] == [
        (STANDS, ["p-2", "p-3"]),
        (TWICE, ["p-1"]),
        (RunFailure("too few", "completed"), []),
    ]
    assert not failures_of(result([], *violations), []), "the scenario expects these"

    stuck = dict(id="t-1", type="trip", status="cancelling", waiting_for=["pay_back"], parked=None)
    undecided = result(["audit: expected pass, got undecided"], stalls=["loan"])
    assert list(map(str, failures_of(undecided, [stuck])))[:2] == [
        "loan stays stalled",
        "a saga stays open: trip is cancelling, waiting for pay_back",
    ]


async def test_bad_input_is_refused_before_any_run(cli, tmp_path):
    (tmp_path / "big.toml").write_text("")
    for flags, words in (
        (("--save", "big.toml"), "would overwrite"),
        (("--save", "s.toml", "--budget", "5"), "has no unit"),
        (("--save", "s.toml", "--nats-url", "nats://never-dialled.invalid"), "start empty"),
    ):
        assert words in (await cli("shrink", "big.toml", *flags)).error
    assert [path.name for path in tmp_path.iterdir()] == ["big.toml"]


async def test_a_planted_bug_is_shrunk_to_the_crash_that_shows_it(cli, tmp_path):
    name = f"{TESTS / 'apps/rentals.py'}:planted"
    crash = {"do": "crash", "process": "locksmith", "point": "after-gateway"}
    given = {
        "app": name,
        "start": [{"type": "spare", "data": {"flat": "4b"}, "count": 3}],
        "fault": [{"do": "duplicate", "on": "melt"}, crash],
    }
    (tmp_path / "big.toml").write_text(Scenario.parse(given).to_toml())

    ran = await cli("shrink", "big.toml", "--save", "small.toml", "--repeats", 1, "--json")

    result, small = ran.json, tomllib.loads((tmp_path / "small.toml").read_text())
    assert (ran.code, result["failure"]) == (0, str(TWICE))
    assert (result["after"], result["failed"]) == ({"rules": 1, "sagas": 1}, 1)
    assert small["fault"] == [crash]
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.glob(".sagalab/runs/*")] == [
        result["dir"]
    ]
