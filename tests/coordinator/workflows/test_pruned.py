"""What a pruned saga or round still owes to its relatives, and to a reset."""

from contextlib import closing
from sqlite3 import connect

import pytest
from apps.small_workflows import Go, hire, no_return, started, workflow
from apps.workflows import HIRE, PAY, PRINT, Fee, Permit
from stores import differences, write_fixture, write_store

from sagalab.coordinator import Abort, Terminate
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.storage import history, pruning, queries, rewinding
from sagalab.coordinator.storage.due_times import DueTimes
from sagalab.coordinator.testing import wait


def message_of(saga, kind):
    return next(one.item.message for one in saga.history if one.item.message.type == kind)


def answers_once_pruned(directory, saga, saga_type, message):
    with closing(connect(write_fixture(directory, saga)[saga_type])) as db, db:
        pruning.prune(db, [*history.heads(db, [message.subject]).items()])
        state = history.state_of(db, message.subject)
    assert state.instance.ended and not state.has_started
    return decide(saga._sagas.classes[saga_type], message.subject, state, message, 1).commands


def parent_of(function):
    child = workflow(function, "plan")
    return started(lambda flow: flow.child("plan", child, Go()), children=(child,))


async def instalments(flow):
    await flow.step("fee", PAY, Fee())
    await flow.commit("paid")
    await hire(flow, "room")


@pytest.mark.parametrize(("asked", "answer"), [("", ".failed"), (".terminate", ".ended")])
def test_a_pruned_child_still_says_that_it_has_kept_something(tmp_path, asked, answer):
    saga = parent_of(instalments).given(PAY.succeeded, HIRE.failed)
    message = message_of(saga, "child.plan").model_copy(update={"type": f"child.plan{asked}"})
    (sent,) = answers_once_pruned(tmp_path, saga, "plan", message)
    assert (sent.type, sent.data.get("kept")) == (f"child.plan{answer}", ["(pruned)"])


def test_a_pruned_child_that_sent_nothing_does_not_say_that_it_never_started(tmp_path):
    async def function(flow):
        raise Abort("no plan")

    saga = parent_of(function)
    (sent,) = answers_once_pruned(tmp_path, saga, "plan", message_of(saga, "child.plan"))
    assert "the reason has been pruned" in sent.data["reason"]


@pytest.mark.parametrize("ending", [Permit(), Terminate(reason="enough")])
def test_a_pruned_parent_still_releases_a_child_that_has_not_heard_of_it(tmp_path, ending):
    child = workflow(lambda flow: flow.sleep("z", "1h"), "plan")

    async def function(flow):
        await flow.child("plan", child, Go())
        await no_return(flow)
        await flow.receive("permit", Permit)

    saga = started(function, children=(child,)).given(wait("1h"), PRINT.succeeded, ending)
    (sent,) = answers_once_pruned(tmp_path, saga, "w", message_of(saga, "child.plan.succeeded"))
    assert (sent.type, sent.to_saga) == ("child.plan.release", ("plan", "w:s-1:plan"))


async def paid_by_permit(flow):
    await flow.receive("permit", Permit)
    await flow.step("fee", PAY, Fee())
    await flow.continue_as_new(Go())


def test_a_repeat_that_came_before_its_round_was_pruned_stays_one_in_a_reset(tmp_path):
    saga = started(paid_by_permit).given(Permit(), PAY.succeeded, Permit(), PAY.succeeded)
    path, began = write_fixture(tmp_path, saga)["w"], len(saga.history)
    repeats = [message_of(saga, kind).sent_again() for kind in ("permit", "pay.succeeded")]

    def verdicts():
        write_store(tmp_path, saga.saga, repeats)
        with closing(connect(path)) as db:
            return db.execute("SELECT verdict FROM history WHERE id > ?", (began,)).fetchall()

    assert verdicts() == [("duplicate",)] * 2
    with closing(connect(path)) as db, db:
        pruning.fold(db, [(saga.saga_id, began)])
    assert differences(path, saga.saga) == []
    assert queries.run(path, queries.claims())["sagas"][saga.saga_id]["steps"] == {}

    with closing(connect(path)) as db, db:
        planned = rewinding.plan(db, rewinding.Cut(0, began), DueTimes(saga.saga.definition, {}))
        rewinding.rewind(db, planned)
    assert verdicts() == [("duplicate",)] * 2

    # They go with the round in which they came.
    saga.given(Permit(), PAY.succeeded)
    write_store(tmp_path, saga.saga, [one.item.message for one in saga.history[began:]])
    with closing(connect(path)) as db, db:
        pruning.fold(db, [(saga.saga_id, history.last_id(db))])
        assert db.execute("SELECT name FROM parts WHERE name >= '~'").fetchall() == []
