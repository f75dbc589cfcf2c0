from collections import Counter

import pytest

from sagalab.coordinator.cluster.balance import moves
from sagalab.coordinator.cluster.peers import NOT_FOLLOWING, Duty, Presence
from sagalab.shared.partitions import givers, partition_of

IDS = [f"p-{number}" for number in range(6000)]


def test_the_examples_in_the_manual_hold():
    found = [partition_of(saga, count) for saga in ("p-1", "order-42") for count in (4, 12, 64)]
    assert found == [1, 6, 20, 2, 2, 63]


@pytest.mark.parametrize("count", [2, 3, 12])
def test_numbered_ids_spread_evenly(count):
    sizes = Counter(partition_of(saga, count) for saga in IDS)
    assert sorted(sizes) == list(range(count))
    assert max(sizes.values()) < 1.25 * min(sizes.values())


@pytest.mark.parametrize(("before", "after"), [(1, 4), (8, 12), (12, 5), (2, 1)])
def test_no_partition_both_gives_and_takes(before, after):
    journeys = {(partition_of(saga, before), partition_of(saga, after)) for saga in IDS}
    moved = [(old, new) for old, new in journeys if old != new]
    assert {old for old, _ in moved} == set(givers(before, after))
    assert {new for _, new in moved}.isdisjoint(givers(before, after))


LEASES = [f"loan.{number}" for number in range(8)]


def node(name, held=(), obstacle=None):
    def duty(lease):
        if lease in held:
            return Duty(role="holder", store=name, version=1, checkpoint=0)
        return Duty(role="follower", store=name, version=1, checkpoint=0, obstacle=obstacle)

    return Presence(node=name, host="h", pid=1, duties={lease: duty(lease) for lease in LEASES})


def takers(*nodes):
    return Counter(taker.node for taker in moves(nodes, LEASES, alone=True).values())


def test_leases_spread_with_the_fewest_moves():
    assert sorted(takers(node("a", LEASES), node("b"), node("c")).values()) == [2, 3]
    halves = node("a", LEASES[:4]), node("b", LEASES[4:])
    assert takers(*halves, node("c", obstacle=NOT_FOLLOWING)) == {"c": 2}
    assert not takers(node("a", LEASES[:3]), node("b", LEASES[3:6]), node("c", LEASES[6:]))


def test_nothing_moves_to_a_node_that_cannot_work_or_while_a_lease_changes_hands():
    assert not takers(node("a", LEASES), node("b", obstacle="its disk is full"))
    assert not takers(node("a", LEASES[1:]), node("b"))
