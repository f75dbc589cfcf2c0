"""What a workflow's messages, keys, rulings and children must not lose or double between rounds."""

from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from sqlite3 import connect

import pytest
from apps.small_workflows import Go, hire, keys_sent, no, no_return, ok, ruling, started, workflow
from apps.workflows import HIRE, PAY, PRINT, TELL, Arrival, Fee, Permit, Thing
from pydantic import ValidationError
from stores import differences, write_fixture, write_store

from sagalab.coordinator import Abort, Cancel, Key, StepRefused
from sagalab.coordinator.processing import offline
from sagalab.coordinator.storage import rewinding
from sagalab.coordinator.storage.due_times import DueTimes
from sagalab.coordinator.testing import to, wait
from sagalab.coordinator.workflows.inbox import INBOX_MAX

pytestmark = pytest.mark.filterwarnings("error")


def test_latest_still_gets_the_newest_of_many_in_a_round_that_has_not_called_it_yet():
    async def function(flow):
        await flow.sleep("night", "1d")
        last = await flow.latest("last", Arrival)
        await hire(flow, last.gate)
        await flow.continue_as_new(Go())

    saga = started(function).given(Arrival(gate="first"), wait("1d"), HIRE.succeeded)
    saga.when(*(Arrival(gate=f"gate-{n}") for n in range(INBOX_MAX + 1))).then(verdict="applied")
    assert keys_sent(saga.when(wait("1d"))) == [f"gate-{INBOX_MAX}@r2"]


def test_a_message_does_not_give_way_if_an_earlier_round_has_received_its_type():
    async def function(flow):
        if flow.round == 2:
            await flow.latest("last", Arrival)
            await flow.receive("permit", Permit)
        else:
            await hire(flow, (await flow.receive("arrival", Arrival)).gate)
        await flow.continue_as_new(Go())

    saga = started(function).given(Arrival(), HIRE.succeeded)
    saga.when(*(Arrival(gate=f"gate-{n}") for n in range(INBOX_MAX + 1))).then(verdict="rejected")
    assert keys_sent(saga.when(Permit()).then()) == ["gate-0@r3"]


def test_what_latest_has_read_in_an_earlier_round_is_not_unread():
    async def function(flow):
        await flow.receive("permit", Permit)
        if flow.round == 1:
            await flow.latest("last", Arrival)
            await flow.continue_as_new(Go())

    started(function).when(Arrival(), Permit(), Permit()).then(status="completed", unread=0)


def test_a_key_of_an_earlier_round_reaches_a_round_that_has_claimed_another():
    async def function(flow):
        await flow.correlate("parcel", number=flow.round)
        await hire(flow, (await flow.receive("arrival", Arrival)).gate)
        await flow.continue_as_new(Go())

    saga = started(function).given(to(Key(number=1), Arrival()), HIRE.succeeded)
    assert keys_sent(saga.when(to(Key(number=1), Arrival(gate="late")))) == ["late@r2"]


def test_a_branchs_key_is_not_for_its_sibling_before_the_next_round_has_claimed_it_again():
    async def branch(flow, name):
        if name == "slow":
            await flow.sleep("z", "1h")
        await flow.correlate(f"claim-{name}", name=name)
        await flow.receive(f"arrival-{name}", Arrival)
        await hire(flow, name)

    async def function(flow):
        await flow.all([branch(flow, "quick"), branch(flow, "slow")])
        await flow.continue_as_new(Go())

    quick, slow = (to(Key(name=name), Arrival()) for name in ("quick", "slow"))
    saga = started(function).given(wait("1h"), quick, slow, ok("quick"), ok("slow")).then(round=2)
    assert keys_sent(saga.when(slow, wait("1h"))) == ["slow@r2"]


def test_quick_rounds_do_not_put_off_the_resending_of_notifications_for_ever():
    async def function(flow):
        flow.notify("tell", TELL, Thing())
        await flow.sleep("z", "1s")
        await flow.continue_as_new(Go())

    saga = started(function).when(wait("60s"))
    assert keys_sent(saga).count("tell") == 4
    assert len(saga.workflow.calls.all) < 20


async def instalments(flow):
    await flow.step("fee", PAY, Fee())
    await flow.commit("paid")
    await hire(flow, "room")


def test_a_child_that_has_committed_and_then_failed_is_not_started_again_without_a_ruling():
    child = workflow(instalments, "instalments")

    async def function(flow):
        await no_return(flow)
        await flow.child("plan", child, Go())

    saga = started(function, children=(child,)).given(PRINT.succeeded, PAY.succeeded)
    saga.when(HIRE.failed, wait("5s")).then(sent=[], disputed=["plan"], escalated=True)
    saga.when(ruling("plan", "failed"), wait("1s")).then(sent=["pay"], disputed=[])


def test_a_cancelled_parent_lists_a_child_that_has_kept_something():
    child = workflow(instalments, "instalments")
    saga = started(lambda flow: flow.child("plan", child, Go()), children=(child,))
    saga.when(PAY.succeeded, Cancel(), HIRE.failed).then(status="cancelled", kept=["plan/fee"])


def test_a_parent_that_goes_on_without_such_a_child_is_told_what_it_has_kept():
    child = workflow(instalments, "instalments")

    async def function(flow):
        with pytest.raises(StepRefused) as refusal:
            await flow.child("plan", child, Go())
        return refusal.value.failure.kept

    started(function, children=(child,)).when(PAY.succeeded, HIRE.failed).then(result=["fee"])


def test_a_commit_does_not_dispute_again_a_cancelled_child_that_has_been_ruled_on():
    async def lodge(flow):
        await hire(flow, "room")

    child = workflow(lodge, "lodger")

    async def function(flow):
        await flow.child("stay", child, Go())
        await flow.receive("permit", Permit)
        await flow.commit("c")

    saga = started(function, children=(child,)).given(ok("stay/room"), no("stay/room"))
    saga.child("stay").when(ruling("room", "failed")).then(status="cancelled")
    saga.then(disputed=["stay"]).when(ruling("stay", "succeeded"), Permit())
    saga.then(status="completed", kept=["stay"], disputed=[])


async def monthly(flow):
    await flow.step("bill", PAY, Fee())
    await flow.sleep("month", "30d")
    await flow.continue_as_new(Go())


def test_a_repeat_of_a_ruling_is_not_about_the_next_rounds_step():
    saga = started(monthly).given(ruling("bill", "succeeded"), PAY.succeeded, wait("30d"))
    saga.when(ruling("bill", "succeeded")).then(verdict="rejected", unknown=["bill"])
    saga.when(ruling("bill@r2", "succeeded")).then(verdict="applied", unknown=[])


async def dearer_from_version_2(flow):
    await flow.receive("permit", Permit)
    flow.notify("price", TELL, Thing(name=f"v{flow.version}"))
    await flow.continue_as_new(Go())


def test_a_replay_and_a_reset_run_each_round_under_the_version_that_it_had(tmp_path):
    old, new = (workflow(dearer_from_version_2, version=version) for version in (1, 2))
    start = offline.envelope("go", "s", {})
    permits = [offline.envelope("permit", "s", {}).model_copy(update={"id": n}) for n in "abcd"]
    write_store(tmp_path, old, [start, *permits[:2]])
    path = write_store(tmp_path, new, permits[2:])
    assert differences(path, new) == []

    def prices(db):
        query = "SELECT sent ->> '$[0].data.name' FROM history WHERE sent IS NOT NULL ORDER BY id"
        return [price for (price,) in db.execute(query)]

    for position in (0, 1, 2, 3):
        with closing(connect(path)) as db, db:
            assert prices(db) == ["v1", "v1", "v1", "v2"]
            cut = rewinding.Cut(0, position)
            rewinding.rewind(db, rewinding.plan(db, cut, DueTimes(new.definition, {})))
        write_store(tmp_path, new, [start, *permits][position:])
    with closing(connect(path)) as db:
        assert prices(db) == ["v1", "v1", "v1", "v2"]


def test_a_loop_that_catches_up_after_an_outage_is_not_taken_for_one_that_never_waits():
    outage_began = datetime.fromtimestamp(offline.EPOCH_US / 1e6, UTC) - timedelta(minutes=150)

    async def function(flow):
        await flow.sleep("tick", until=outage_began + timedelta(minutes=flow.round))
        await flow.continue_as_new(Go())

    started(function).when(wait("1s")).then(round=151)


def test_an_abort_in_a_branch_cancels_at_once_also_in_a_round_that_has_taken_a_key_along():
    async def abort():
        raise Abort("sold out")

    async def function(flow):
        if flow.round == 1:
            await flow.correlate("pass", name="ada")
            await flow.continue_as_new(Go())
        await flow.all([hire(flow, "a"), abort()])

    started(function).then(status="cancelled", sent=[])


@pytest.mark.parametrize("messages", [7, [7], [{}]])
def test_a_malformed_answer_of_a_key_fails_in_its_handler_and_not_in_the_store(tmp_path, messages):
    saga = started(monthly).given(PAY.succeeded, wait("30d"))
    write_fixture(tmp_path, saga)
    malformed = offline.envelope("key.succeeded", saga.saga_id, {"messages": messages})
    with pytest.raises(ValidationError, match="Claimed"):
        write_store(tmp_path, saga.saga, [malformed])


def test_a_ruling_on_an_earlier_rounds_point_of_no_return_does_not_displace_this_rounds():
    async def function(flow):
        with suppress(StepRefused):
            await no_return(flow)
            await flow.receive("permit", Permit)
        await flow.continue_as_new(Go())

    saga = started(function).given(PRINT.failed)
    saga._sagas.deliver(
        "w", offline.envelope("print.succeeded", "s-1", {}, operationid="w/s-1/print")
    )
    saga.then(disputed=["print@r1"])
    saga.given(ruling("print@r1", "succeeded"), ok("print@r2", PRINT))
    saga.when(Cancel()).then(verdict="rejected", note="it is past its point of no return")


async def parcel_by_parcel(flow):
    await flow.correlate("parcel", number=flow.round)
    await hire(flow, (await flow.receive("arrival", Arrival)).gate)
    await flow.continue_as_new(Go(), release=[Key(number=flow.round)])


def test_a_round_that_releases_its_key_costs_no_more_than_the_one_before():
    saga, sizes = started(parcel_by_parcel), set()
    for number in range(1, 6):
        saga.when(to(Key(number=number), Arrival()), HIRE.succeeded).then(round=number + 1)
        sizes.add(len(saga.stored.parts))
    assert len(sizes) == 1
    saga.about("s-2").when(Go()).then(steps={"parcel": "succeeded"})


def test_what_came_by_a_key_before_its_release_is_still_received_and_only_once():
    second = Arrival(gate="second")
    saga = started(parcel_by_parcel).given(to(Key(number=1), Arrival()), to(Key(number=1), second))
    assert keys_sent(saga.when(HIRE.succeeded)) == ["second@r2"]
    forwards = [one.item.message for one in saga.history if one.item.message.type == "key.message"]
    saga.given(HIRE.succeeded).then(round=3)
    for forward in forwards:
        saga._sagas.deliver("w", forward)
    saga.when(to(Key(number=1), Arrival(gate="late"))).then(sent=[], waiting_for=["arrival"])


@pytest.mark.parametrize(
    ("release", "problem"), [([Key(number=2)], "does not have"), (Key(number=1), "a list of Key")]
)
def test_only_a_key_that_it_has_can_be_released(release, problem):
    async def function(flow):
        await flow.correlate("parcel", number=1)
        await flow.continue_as_new(Go(), release=release)

    started(function).then(parked=problem, round=1)
