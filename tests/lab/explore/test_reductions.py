"""Each reduction is tested against a search without it: the same rules break, and the same ends."""

import pytest
from apps import planted
from apps import planted_workflows as small
from harness import REPOSITORY

from sagalab.coordinator.core.decide import open_engine
from sagalab.coordinator.sagas import Purchase, Transfer
from sagalab.lab.explore import Bounds, explore
from sagalab.lab.explore.checking import Checking
from sagalab.lab.explore.reductions import REDUCTIONS, named, sound_for
from sagalab.shared import SagalabError

# Without these, a parent and its child take too long for a test. They are tested on the workflows
# that have no child.
FOR_FAMILIES = ("ignored-replies", "answered-inquiries", "counters", "remarks")

# Each saga, the reductions that its reference search keeps, and the rules that it breaks.
CASES = [
    (small.Lines, ("ignored-replies",), set()),
    (small.Fallback, (), set()),
    (small.Announcement, (), set()),
    (small.Approval, ("counters", "remarks"), set()),
    (small.Gate, FOR_FAMILIES, set()),
    (small.Tour, FOR_FAMILIES, set()),
    (small.LeavesALineUnreleased, FOR_FAMILIES, {"success-not-compensated"}),
    (small.FallsBackOnATimeout, FOR_FAMILIES, {"fallback-too-early"}),
    (small.KeepsItsKey, FOR_FAMILIES, {"key-not-released"}),
    (small.TourWithAHastyChild, FOR_FAMILIES, {"child-outlives-parent", "cannot-settle"}),
    (small.TourWithAnIrreversibleChild, FOR_FAMILIES, {"irreversible-child"}),
    (small.NeverReleasesItsChild, FOR_FAMILIES, {"cannot-settle"}),
    (small.Parks, (), {"function-parked"}),
    (small.TellsWhoWasFirst, (), {"order-dependent"}),
    (Transfer, (), set()),
    (planted.NeverInquires, FOR_FAMILIES, {"cannot-settle"}),
    (planted.NoRefundForALateSuccess, FOR_FAMILIES, {"success-not-compensated"}),
    (planted.TakesAFailedRefundForDone, FOR_FAMILIES, {"success-not-compensated"}),
]


def search(saga, reductions):
    """The broken rules, the ways to end, and the number of states."""
    checking = Checking(saga, named(reductions) & sound_for(saga, ()), Bounds(depth=200))
    assert not any(one.search.cut_by or one.settlement.cut_by for one in checking.explorations)
    family, ends = checking.root.model.family, set()
    for number in {state[0] for state in checking.root.search.parents}:
        if (end := family.state_of(number, family.root)).ended:
            final = open_engine(saga, "s-1", end.stored).view()
            steps = frozenset((key, p.outcome, p.undo) for key, p in final.steps.items())
            ends.add((end.instance.standing.status, end.stored.parts.get("result"), steps))
    states = sum(len(one.search.parents) for one in checking.explorations)
    return {violation.rule for violation in checking.violations()}, ends, states


@pytest.mark.parametrize(("saga", "kept", "broken"), CASES)
def test_the_reduced_search_agrees_with_the_full_one(saga, kept, broken):
    rules, ends, states = search(saga, REDUCTIONS)
    all_rules, all_ends, all_states = search(saga, kept)
    assert rules == all_rules == broken
    if not broken:
        assert states < all_states
        assert ends == all_ends
        assert {"completed"} <= {status for status, *_ in ends}


def test_a_forgotten_child_is_found_with_the_real_child_and_without_it():
    assert search(small.ForgetsItsChild, REDUCTIONS)[0] == {"child-outlives-parent"}
    # The same bug also leaves the real child waiting for ever.
    with_child = search(small.ForgetsItsChild, FOR_FAMILIES)[0]
    assert with_child == {"child-outlives-parent", "cannot-settle"}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction_can_be_switched_off_alone(name):
    suited = {
        "late-messages": small.Approval,
        "prompt-notifications": small.Announcement,
        "child-contract": small.Tour,
        "key-contract": small.Gate,
    }
    saga = suited.get(name, small.Fallback)
    assert search(saga, set(REDUCTIONS) - {name})[:2] == search(saga, REDUCTIONS)[:2]


def test_an_invariant_sees_every_set_of_effects():
    def seen(reductions):
        found = set()

        def note(now):
            found.add((now.standing.status, now.standing.unknown, now.standing.due, now.effects))

        report = explore(small.Lines, invariants=[note], reductions=reductions)
        assert report.reductions == list(reductions)
        return found

    assert seen(REDUCTIONS) == seen(("ignored-replies", "answered-inquiries", "counters"))


def test_an_invariant_that_reads_what_a_reduction_hides_switches_it_off():
    def never_escalates(now):
        return not now.standing.escalated

    def never_times_out(now):
        return not now.saga.steps["room"].overdue

    report = explore(small.Room, invariants=[never_escalates])
    assert report.violations[0].events[-1] == "escalate_after"
    assert set(REDUCTIONS) - set(report.reductions) == {"remarks"}
    report = explore(small.Room, invariants=[never_times_out])
    assert report.violations[0].events[-1] == "timeout"
    assert set(REDUCTIONS) - set(report.reductions) == {"finished-function"}


def test_a_race_that_is_allowed_is_explored_in_each_order():
    class Race(small.TellsWhoWasFirst):
        operations = ()

        async def run(self, flow) -> str:
            finished = []

            async def runner(name):
                await flow.sleep(name, "1s")
                finished.append(name)

            await flow.all(runner(name) for name in ("hare", "tortoise"))
            await flow.sleep("ceremony", "1s")
            return finished[0]

    report = explore(Race, ignore=["order-dependent"])
    assert report.results == ["hare", "tortoise"]
    assert "answer-order" not in report.reductions


def test_other_sagas_keep_their_defaults_and_names_are_checked():
    report = explore(Purchase)
    assert (report.states, report.reductions) == (277, ["ignored-replies", "answered-inquiries"])
    with pytest.raises(SagalabError, match="did you mean 'late-messages'"):
        explore(small.Room, reductions=["late_messages"])


def test_the_docs_list_every_reduction():
    page = (REPOSITORY / "docs" / "explorer.md").read_text(encoding="utf-8")
    assert [name for name in REDUCTIONS if f"| `{name}` |" not in page] == []
