"""Waits with a long tail, and message faults that are limited in time."""

import itertools
import statistics
import time

import pytest
import typer
from pydantic import ValidationError

from sagalab.lab.cli import cli
from sagalab.shared.faults.board import Board
from sagalab.shared.faults.injector import Injector
from sagalab.shared.faults.rules import ALL_KEYS, KEYS, Armed, Rule
from sagalab.shared.tracing.tracer import Tracer
from sagalab.shared.wire.envelope import Envelope

TAIL = {"do": "delay", "on": "charge", "p50": "100ms", "p99": "1.5s"}
ON_MESSAGES = [do for do, (needs, _) in KEYS.items() if "on" in needs]


@pytest.fixture
def injector(tmp_path):
    """An injector with one rule, which was armed at the time 1000."""
    labs = itertools.count()

    def make(rule, seed=0):
        directory = tmp_path / str(next(labs))
        with Board(directory).editing() as plan:
            plan.seed, plan.rules = seed, [Armed(number=1, rule=Rule(**rule), since=1000)]
        return Injector(directory, "payment", Tracer("payment", enabled=False))

    return make


@pytest.fixture
def set_clock(monkeypatch):
    return lambda elapsed_s: monkeypatch.setattr(time, "time_ns", lambda: (1000 + elapsed_s) * 1e9)


def hits(injector, saga="p-1"):
    return injector.hits(KEYS, Envelope(id="m", source="test", type="charge", subject=saga))


def test_a_long_tail_has_the_given_percentiles():
    rule = Rule(**TAIL)
    assert [rule.wait_s(share) for share in (0, 0.01, 0.5, 0.99)] == pytest.approx(
        [0, 0.1 / 15, 0.1, 1.5]
    )


def test_the_waits_follow_the_tail_and_the_seed(injector):
    def waits(seed, count):
        one = injector(TAIL, seed)
        return [hits(one, f"p-{number}")[0].wait_s for number in range(count)]

    drawn = waits(1, 2000)
    assert statistics.median(drawn) == pytest.approx(0.1, rel=0.1)
    assert 8 <= sum(wait_s > 1.5 for wait_s in drawn) <= 34
    assert waits(1, 10) == drawn[:10] != waits(2, 10)


@pytest.mark.parametrize("do", ON_MESSAGES)
def test_a_message_fault_fires_only_within_its_window(injector, set_clock, do):
    wait = {"by": "1s"} if do in ("delay", "slow") else {}
    one = injector({"do": do, "on": "charge", "at": "2s", "for": "5s", **wait})
    fired = []
    for elapsed_s in (0, 1.9, 2, 6.9, 7, 100):
        set_clock(elapsed_s)
        fired.append(len(hits(one)))
    assert fired == [0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("keys", "is_let_go"),
    [
        ({"do": "hold"}, True),
        ({"do": "hang"}, True),
        ({"do": "hang", "by": "9s"}, False),
        ({"do": "delay", "by": "9s"}, False),
    ],
)
def test_the_end_of_a_window_ends_only_a_wait_with_no_length(injector, set_clock, keys, is_let_go):
    one = injector({"on": "charge", "for": "5s", **keys})
    set_clock(4)
    (hit,) = hits(one)
    assert not one.is_released(hit)
    set_clock(5)
    assert one.is_released(hit) == is_let_go


def test_the_downtime_of_a_crash_point_is_no_window(injector, set_clock):
    set_clock(100)
    assert hits(injector({"do": "crash", "process": "payment", "point": "after-commit", "for": 0}))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"jitter": "1s"}, "needs `by`, or `p50` and `p99`"),
        ({"p50": "1s"}, "go together"),
        ({"p99": "1s"}, "go together"),
        ({"p50": "1s", "p99": "2s", "by": "1s"}, "not both"),
        ({"p50": "1s", "p99": "2s", "jitter": "1s"}, "not both"),
        ({"p50": "2s", "p99": "1s"}, "cannot be shorter"),
        ({"p50": "0s", "p99": "1s"}, "greater than 0"),
        ({"by": "1s", "for": "0s"}, "could never fire"),
    ],
)
def test_a_wait_that_makes_no_sense_is_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        Rule(do="slow", on="charge", **keys)


def test_every_key_has_a_flag_that_leaves_its_value_to_the_rule():
    add = typer.main.get_command(cli).commands["fault"].commands["add"]
    for key in ALL_KEYS:
        typed = [f"--{key.replace('_', '-')}", "20%"]
        assert "20%" in add.make_context("add", typed).params.values()
