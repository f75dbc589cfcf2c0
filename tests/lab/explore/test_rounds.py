"""The explorer on commits, rounds and terminate."""

import pytest
from apps.memberships import Membership
from apps.planted import force
from apps.small_workflows import Go, hire, no_return, workflow
from apps.workflows import HIRE, PRINT, TELL, Permit, Thing

from sagalab.coordinator import Key, Terminate
from sagalab.coordinator.core import decide
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.steps.moves import StepState
from sagalab.coordinator.steps.protocol import StepProtocol
from sagalab.lab.explore import Bounds, explore

STOP = Terminate(reason="stop")


def small(function, name="w", **attributes):
    return workflow(function, name, **({"operations": (HIRE,), "receives": ()} | attributes))


def broken_rules(saga, **options):
    return [violation.rule for violation in explore(saga, **options).violations]


def test_three_rounds_of_the_membership_are_exhausted_and_the_bound_is_reported():
    report = explore(Membership)
    report.check(every_line=True)
    assert (report.endings, report.has_more_rounds) == (["cancelled", "completed"], True)


@pytest.mark.parametrize("release", [[], [Key(name="ada")]])
def test_an_endless_loop_with_equal_rounds_is_exhausted(release):
    async def loop(flow):
        await flow.correlate("pass", name="ada")
        await hire(flow, "a")
        await flow.receive("permit", Permit, timeout="1d")
        await flow.continue_as_new(Go(), release=release)

    report = explore(small(loop, receives=(Permit,)))
    report.check(every_line=True)
    assert not report.has_more_rounds


def test_rounds_are_not_equal_to_a_function_that_reads_their_number():
    async def loop(flow):
        await hire(flow, "a")
        assert flow.round < 4
        await flow.continue_as_new(Go())

    assert explore(small(loop)).has_more_rounds
    assert broken_rules(small(loop), bounds=Bounds(rounds=4)) == ["function-parked"]


def test_a_loop_that_never_waits_is_found():
    (violation,) = explore(small(lambda f: f.continue_as_new(Go()), operations=())).violations
    assert "without waiting" in violation.detail


def test_a_kept_step_that_is_undone_is_found():
    class Forgetful(StepProtocol):
        def commit(self):
            super().commit()
            force(self, self.calls.steps["bill"], StepState.SUCCEEDED)

    class UndoesAKeptStep(Membership):
        protocol = Forgetful

    violation = explore(UndoesAKeptStep, bounds=Bounds(rounds=1)).violations[0]
    assert violation.detail == "credit is sent, although a commit has kept bill"


def test_an_earlier_rounds_timer_that_fires_in_a_later_one_is_found(monkeypatch):
    monkeypatch.setattr(decide, "_is_armed", lambda state, firing: state.arming_of(firing.type))
    (violation,) = explore(Membership, bounds=Bounds(rounds=2)).violations
    assert violation.rule == "earlier-timer"
    assert violation.story[-1].startswith("timer.news-0 of an earlier round fires again (applied)")


def test_a_child_may_commit_and_return_only_once_its_parent_cannot_cancel():
    async def instalments(flow):
        await hire(flow, "fee")
        if flow.round == 1:
            await flow.continue_as_new(Go())

    child = small(instalments, "instalments")

    async def too_early(flow):
        await flow.child("plan", child, Go())

    async def in_time(flow):
        await no_return(flow)
        await too_early(flow)

    assert broken_rules(small(too_early, operations=(), children=(child,))) == [
        "irreversible-child"
    ]
    explore(small(in_time, operations=(PRINT,), children=(child,))).check()


async def one_step(flow):
    await hire(flow, "a")


def test_a_commit_lets_a_child_go_in_every_ordering():
    child = small(one_step, "child")

    async def parent(flow):
        await flow.child("first", child, Go())
        await flow.commit("c")
        await flow.step("look", TELL, Thing(), harmless=True)

    explore(small(parent, operations=(TELL,), children=(child,))).check(every_line=True)


def test_terminate_holds_at_any_moment_with_a_child_and_in_a_step_saga():
    child = small(one_step, "child")

    async def parent(flow):
        await flow.child("first", child, Go())
        await flow.sleep("rest", "1s")

    class Stopped(Purchase):
        example_events = (STOP,)

    for saga in (small(parent, operations=(), children=(child,), example_events=[STOP]), Stopped):
        report = explore(saga)
        report.check()
        assert "terminated" in report.endings


def test_a_terminated_saga_that_does_not_list_what_stands_is_found():
    class Silent(StepProtocol):
        def _note_kept(self, step):
            pass

    assert broken_rules(small(one_step, protocol=Silent, example_events=[STOP])) == [
        "terminated-unlisted"
    ]
