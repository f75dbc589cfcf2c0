"""By default, a saga waits, reminds and backs off. It gives up only when told to."""

from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

import pytest
from pydantic import BaseModel

from sagalab.coordinator import Cancel, Flow, Resolve, Retry, StepSaga, Workflow, step
from sagalab.coordinator.core.decide import decide, skip
from sagalab.coordinator.processing import offline
from sagalab.coordinator.steps.protocol import StepProtocol
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.lab.explore import explore
from sagalab.shared import Message, Operation, SagalabError


class Booked(Message, type="booked"):
    key: str = "deposit"


class Sum(BaseModel):
    amount_cents: int | Decimal | None = 900


class Remark(BaseModel, extra="allow"):
    pass


DEPOSIT = Operation("ferry", "deposit", Sum, undo="give_back", outcomes="deposit")
SAIL = Operation("ferry", "sail", Sum, outcomes="sail")
FARE = Operation("ferry", "fare", Sum, outcomes="fare")


class Crossing(Workflow, type="crossing"):
    request: Booked
    operations = (DEPOSIT, SAIL, FARE)

    async def run(self, flow: Flow) -> None:
        await flow.step(self.request.key, DEPOSIT, Sum())
        await flow.step("sail", SAIL, Sum(amount_cents=0), point_of_no_return=True)
        await flow.step("fare", FARE, Sum())


class PlannedCrossing(StepSaga, type="crossing"):
    request: Booked

    @step(DEPOSIT)
    def deposit(self):
        return Sum()

    @step(SAIL, after="deposit", point_of_no_return=True)
    def sail(self):
        return Sum(amount_cents=0)

    @step(FARE, after="sail")
    def fare(self):
        return Sum()


class Voyage(Workflow, type="voyage"):
    request: Booked
    operations = (SAIL,)
    children = (Crossing,)

    async def run(self, flow: Flow) -> None:
        await flow.step("leave", SAIL, Sum(), point_of_no_return=True)
        await flow.child("back", Crossing, Booked())


both_kinds = pytest.mark.parametrize("saga", [Crossing, PlannedCrossing])


def gaps_s(fixture, command):
    times = [
        entry.item.record.time_us / 1e6
        for entry in fixture.history
        if command in [sent.type for sent in entry.decision.commands]
    ]
    return [later - earlier for earlier, later in pairwise(times)]


@both_kinds
def test_a_step_has_no_timeout_unless_it_is_given_one(saga):
    crossing = SagaFixture(saga).given(Booked())
    crossing.when(wait("30d")).then(status="pending", scheduled=[])
    crossing.when(DEPOSIT.succeeded).then(verdict="applied", sent=["sail"])
    crossing.when("timeout").then(status="cancelling")

    class Hasty(saga, timeout="3s"):
        pass

    class Heir(Hasty):
        pass

    class Patient(Hasty, timeout=None):
        pass

    for hasty in (SagaFixture(Heir), SagaFixture(saga, deadlines={"timeout": "3s"})):
        hasty.given(Booked(), wait("2.9s")).then(status="pending", scheduled=["timeout"])
        hasty.when(wait("0.1s")).then(status="cancelling")
    for patient in (SagaFixture(Patient), SagaFixture(Hasty, deadlines={"timeout": "2h"})):
        patient.given(Booked(), wait("1h")).then(status="pending")


@pytest.mark.parametrize("timeout", ["0s", "soon", timedelta(seconds=-1)])
def test_a_class_timeout_that_is_no_duration_is_refused(timeout):
    with pytest.raises(SagalabError, match="Odd's timeout"):

        class Odd(Crossing, timeout=timeout):
            pass


def test_the_explorer_still_tries_the_timeout_of_a_class_that_has_none():
    def never_cancels_in_doubt(snapshot):
        return not (snapshot.standing.status == "cancelling" and snapshot.standing.unknown)

    class Deposit(StepSaga, type="deposit"):
        request: Booked

        @step(DEPOSIT)
        def deposit(self):
            return Sum()

        class protocol(StepProtocol):
            def on_cancel(self, event, ctx):
                return ctx.reject("only a timeout cancels it")

    (violation,) = explore(Deposit, invariants=[never_cancels_in_doubt]).violations
    assert "timeout" in str(violation)


@both_kinds
def test_a_silent_step_is_sent_again_under_its_id_and_escalates_until_it_is_answered(saga):
    crossing = SagaFixture(saga).when(Booked())
    first = crossing.sent
    crossing.when(wait("9.9s")).then(sent=[])
    crossing.when(wait("0.1s")).then(escalated=False)
    assert crossing.sent == first
    crossing.when(wait("30s")).then(sent=["deposit"], escalated=True, status="pending")
    crossing.when(Retry()).then(sent=["deposit"])
    crossing.when(wait("1d"), DEPOSIT.succeeded).then(escalated=False)
    crossing.when(wait("10s")).then(sent=["sail"])


@both_kinds
def test_a_participant_that_is_at_work_is_not_silent_but_one_whose_provider_fails_is(saga):
    crossing = SagaFixture(saga).given(Booked(), wait("10s"), DEPOSIT.pending)
    crossing.when(wait("20s"), DEPOSIT.pending, wait("25s")).then(escalated=False)
    failing = reply(DEPOSIT.pending, Remark(error="HTTP 503"))
    crossing.when(wait("15s"), failing).then(note="HTTP 503", escalated=False)
    crossing.when(wait("30s")).then(escalated=True)


@both_kinds
def test_a_cancelling_saga_says_that_it_no_longer_wants_the_step(saga):
    crossing = SagaFixture(saga).given(Booked(), Cancel()).when(wait("1s"))
    assert [one.data for one in crossing.sent] == [{"command": "deposit", "abandon": True}]


def test_a_workflow_that_only_asks_for_an_outcome_still_wants_the_step():
    class Asking(Crossing, type="asking"):
        async def run(self, flow: Flow) -> None:
            await flow.step("deposit", DEPOSIT, Sum(), timeout="5s", on_timeout="inquire")

    crossing = SagaFixture(Asking).given(Booked(), wait("5s")).when(wait("1s"))
    assert [one.data for one in crossing.sent] == [{"command": "deposit"}]


@both_kinds
def test_a_retry_brings_back_a_reminder_that_an_operator_has_skipped(saga):
    crossing = SagaFixture(saga).given(Booked())
    reminder = offline.envelope("remind_after", "s-1", {}, arming=1)
    skip(saga.definition, skipped := crossing.stored, reminder)
    retried = decide(saga, "s-1", skipped, offline.envelope("retry", "s-1", {}), offline.EPOCH_US)
    assert (retried.verdict, retried.instance.deadlines.get("remind_after")) == ("applied", 0)


def test_a_busy_branch_does_not_put_off_the_reminder_of_a_silent_one():
    class Shuttle(Workflow, type="shuttle"):
        request: Booked
        operations = (DEPOSIT, FARE)

        async def run(self, flow: Flow) -> None:
            async def rounds():
                for number in range(9):
                    await flow.step(f"fare-{number}", FARE, Sum(), harmless=True)

            await flow.all([flow.step("deposit", DEPOSIT, Sum()), rounds()])

    shuttle = SagaFixture(Shuttle).given(Booked())
    shuttle.when(*[wait("4s"), FARE.succeeded] * 3)
    assert "deposit" in [command.type for command in shuttle.sent]


@both_kinds
def test_inquiries_back_off_to_ten_minutes_with_jitter_that_replays(saga):
    def waits(saga_id, **deadlines):
        crossing = SagaFixture(saga, saga_id, deadlines=deadlines)
        return gaps_s(crossing.given(Booked(), Cancel(), wait("2h")), "inquire")

    found = waits("c-1")
    assert found[:2] == [2, 4]
    assert all(480 <= gap <= 600 for gap in found[9:]) and len(found) < 25
    assert found == waits("c-1") != waits("c-2")
    assert max(waits("c-1", backoff_max="1m")) <= 60
    assert max(waits("c-1", inquire_after="5m")) <= 600


@both_kinds
def test_a_declined_card_is_charged_once_an_hour_until_an_operator_settles_it(saga):
    crossing = SagaFixture(saga).given(Booked(), DEPOSIT.succeeded, SAIL.succeeded, FARE.failed)
    attempts = []
    for minute in range(600):
        if crossing.when(wait("1m")).sent:
            attempts.append(minute)
            crossing.when(FARE.failed)
    assert 48 <= attempts[-1] - attempts[-2] <= 60 and len(attempts) < 20
    crossing.when(Resolve(step="fare", outcome="succeeded", evidence="paid in cash"))
    crossing.then(verdict="applied", status="completed", escalated=False)
    crossing.when(wait("1d"), FARE.failed).then(verdict="duplicate", sent=[], escalated=False)


def test_an_operator_can_rule_on_a_child_that_keeps_failing():
    voyage = SagaFixture(Voyage).given(Booked(), SAIL.succeeded)
    by_hand = Resolve(step="back", outcome="succeeded", evidence="rowed", result={"value": None})
    voyage.when(by_hand).then(verdict="rejected")
    voyage.given(DEPOSIT.failed, wait("1s"), DEPOSIT.failed)
    voyage.when(by_hand).then(verdict="applied", status="completed")
    voyage.when(wait("1d")).then(sent=[])


def test_a_step_may_have_the_key_undo():
    crossing = SagaFixture(Crossing).given(Booked(key="undo"))
    crossing.when(DEPOSIT.succeeded).then(verdict="applied", sent=["sail"])
    crossing.when(SAIL.failed).then(sent=["give_back"])
    crossing.when(DEPOSIT.undone).then(status="cancelled")


@pytest.mark.parametrize(
    ("amount", "at_risk"), [(None, 0), (10**30, 10**13), (-(10**30), -(10**13)), (Decimal(7), 7)]
)
def test_any_amount_is_sent(amount, at_risk):
    class Planned(StepSaga, type="planned"):
        request: Booked

        @step(DEPOSIT)
        def first(self):
            return Sum(amount_cents=amount)

    class Written(Workflow, type="written"):
        request: Booked
        operations = (DEPOSIT,)

        async def run(self, flow: Flow) -> None:
            await flow.step("first", DEPOSIT, Sum(amount_cents=amount))

    for saga in (Planned, Written):
        SagaFixture(saga).when(Booked()).then(sent=["deposit"], at_risk_cents=at_risk)


@both_kinds
def test_a_refund_that_undid_nothing_is_disputed_until_it_is_made_by_hand(saga):
    nothing = reply(DEPOSIT.undone, Remark(nothing_to_undo=True))
    crossing = SagaFixture(saga).given(Booked(), DEPOSIT.succeeded, SAIL.failed)
    crossing.when(nothing).then(
        verdict="conflict", status="cancelling", disputed=["give_back"], at_risk_cents=900
    )
    crossing.when(nothing).then(verdict="duplicate", escalated=True)
    crossing.when(Resolve(step="give_back", outcome="confirmed", evidence="at the provider"))
    crossing.when(nothing).then(status="cancelled", escalated=False, scheduled=[])


def test_so_is_the_cancel_of_a_child_that_its_store_has_lost():
    class Berth(Workflow, type="berth"):
        request: Booked
        operations = (DEPOSIT,)

        async def run(self, flow: Flow) -> None:
            await flow.step("deposit", DEPOSIT, Sum())

    class Cruise(Workflow, type="cruise"):
        request: Booked
        children = (Berth,)

        async def run(self, flow: Flow) -> None:
            await flow.child("berth", Berth, Booked())
            await flow.sleep("season", "30d")

    cruise = SagaFixture(Cruise).given(Booked(), DEPOSIT.succeeded)
    cruise._sagas._loaded["berth"].states.clear()
    for happening in (Cancel(), Retry()):
        cruise.when(happening).then(status="cancelling", disputed=["child.berth.cancel"])
    cruise.when(Resolve(step="berth", outcome="confirmed", evidence="refunded at the provider"))
    cruise.then(status="cancelled", disputed=[], scheduled=[])


@both_kinds
def test_a_saga_does_not_go_on_from_a_success_that_has_been_undone(saga):
    undone = reply(DEPOSIT.pending, Remark(succeeded=True, undone=True, reason="it was undone"))
    SagaFixture(saga).given(Booked()).when(undone).then(status="cancelled", sent=[])
    relying = SagaFixture(saga).given(Booked(), DEPOSIT.succeeded)
    relying.when(undone).then(verdict="conflict", disputed=["deposit"])
    undoing = SagaFixture(saga).given(Booked(), DEPOSIT.succeeded, SAIL.failed)
    undoing.when(undone).then(verdict="duplicate", escalated=False)


def test_a_new_step_does_not_inherit_the_back_off_of_an_earlier_one():
    class Longer(PlannedCrossing):
        @step(DEPOSIT, after="fare")
        def tip(self):
            return Sum()

    crossing = SagaFixture(Longer).given(Booked(), DEPOSIT.succeeded, SAIL.succeeded, FARE.failed)
    crossing.given(wait("5h"), FARE.succeeded)
    assert "deposit" in [command.type for command in crossing.when(wait("10s")).sent]
