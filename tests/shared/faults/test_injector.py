"""Whether a fault hits depends only on the seed, the rule, the saga and the attempt."""

import itertools
from collections import Counter
from random import Random

import pytest

from sagalab.shared.faults.board import Board
from sagalab.shared.faults.injector import Injector
from sagalab.shared.faults.rules import Armed, Rule
from sagalab.shared.tracing.tracer import Tracer
from sagalab.shared.wire.envelope import Envelope, new_message_id

DELAY = {"do": "delay", "on": "charge", "by": "1s", "jitter": "1s", "probability": 0.3}
SENDINGS = [f"p-{number}" for number in range(100)] * 3


@pytest.fixture
def hits(tmp_path):
    """The wait of each (saga, attempt) that a delay hits, with `processes` taking turns."""
    labs = itertools.count()

    def play(sendings=SENDINGS, rules=(DELAY,), seed=7, processes=1):
        directory = tmp_path / str(next(labs))
        with Board(directory).editing() as plan:
            plan.seed = seed
            plan.rules = [Armed(number=n, rule=Rule(**rule)) for n, rule in enumerate(rules)]
        tracer = Tracer("coordinator", enabled=False)
        injectors = [Injector(directory, "coordinator", tracer) for _ in range(processes)]
        attempts, found = Counter(), {}
        for saga, injector in zip(sendings, itertools.cycle(injectors)):
            attempts[saga] += 1
            message = Envelope(id=new_message_id(), source="test", type="charge", subject=saga)
            for hit in injector.hits(["delay"], message):
                found[saga, attempts[saga]] = hit.wait_s
        assert len(Board(directory).new_firings()) == len(found)
        return found

    return play


def test_about_the_given_share_is_hit_each_within_its_jitter(hits):
    waits = hits().values()
    assert 60 < len(set(waits)) < 120
    assert all(1 <= wait < 2 for wait in waits)


def test_the_seed_changes_the_hits(hits):
    assert hits(seed=8).keys() != hits().keys()


def test_the_order_of_the_sagas_does_not(hits):
    assert hits(Random(1).sample(SENDINGS, len(SENDINGS))) == hits()


def test_restarts_and_takeovers_do_not(hits):
    assert hits(processes=7) == hits()


def test_other_rules_do_not(hits):
    assert hits(rules=[{"do": "drop", "on": "refund"}, DELAY]) == hits()


def test_times_counts_for_each_saga_over_all_processes(hits):
    found = hits(rules=[DELAY | {"probability": 1, "times": 2}], processes=7)
    assert found.keys() == set(itertools.product(SENDINGS, (1, 2)))
