"""A message that is sent by business key gets where one sent by id would, and to nobody else."""

import pytest
from apps.claims import PAY_OUT, Claim, Expenses, Invoice, Ruling, Tariff

from sagalab.coordinator import Cancel, Flow, Key, Workflow
from sagalab.coordinator.testing import SagaFixture, again, to, wait
from sagalab.lab.explore import explore

YES, NO = Ruling(approved=True), Ruling(approved=False)
A, B = Key(invoice="a"), Key(invoice="b")


def expenses(function):
    class Written(Workflow, type="expenses"):
        request: Claim
        operations = (PAY_OUT,)
        receives = (Ruling, Tariff)

        async def run(self, flow: Flow) -> object:
            return await function(flow)

    return Written


def test_a_message_goes_to_the_branch_that_claimed_its_key():
    saga = SagaFixture(Expenses).given(Claim())
    saga.when(YES).then(verdict="rejected", sent=[])
    saga.when(to(B, YES)).then(sent=[Invoice(number="b")])
    saga.when(to(B, YES)).then(sent=[], waiting_for=["pay-b", "ruling-a"])
    saga.when(to(A, NO), PAY_OUT.succeeded).then(sent=[], status="completed", unread=1)


def test_so_does_one_that_came_before_its_wait_or_before_the_claim():
    async def checked_first(flow):
        async def one(number):
            await flow.correlate(f"key-{number}", invoice=number)
            await flow.sleep(f"check-{number}", "1h")
            tariff = await flow.latest(f"tariff-{number}", Tariff)
            return [tariff.cents, (await flow.receive(f"ruling-{number}", Ruling)).approved]

        return await flow.all(map(one, "ab"))

    saga = SagaFixture(expenses(checked_first)).given(to(B, YES), Claim(), Tariff(cents=1))
    saga.when(to(A, NO), to(A, Tariff(cents=2)), wait("1h"))
    saga.then(result=[[2, False], [1, True]], unread=0)


def test_a_key_that_was_claimed_before_or_beside_a_wait_reaches_it():
    async def shared(flow):
        _, first = await flow.all([flow.correlate("a", invoice="a"), flow.receive("1", Ruling)])
        await flow.correlate("b", invoice="b")
        return [first.approved, *[(await flow.receive(n, Ruling)).approved for n in "23"]]

    saga = SagaFixture(expenses(shared)).given(Claim())
    saga.when(to(A, YES), to(B, NO), to(A, YES)).then(result=[True, False, True])


def test_the_explorer_reports_waits_that_can_take_each_others_messages():
    async def unkeyed(flow):
        await flow.all(flow.receive(f"ruling-{number}", Ruling) for number in "ab")

    (violation,) = explore(expenses(unkeyed)).violations
    assert violation.rule == "ambiguous-wait" and "ruling-a and ruling-b" in str(violation)

    async def keyed(flow):
        async def one(number):
            await flow.correlate(f"key-{number}", invoice=number)
            await flow.receive(f"ruling-{number}", Ruling)

        await flow.all(map(one, "ab"))

    report = explore(expenses(keyed))
    assert (report.violations, report.endings) == ([], ["cancelled", "completed"])


def test_a_cancelling_workflow_rejects_messages_and_tells_which_it_never_read():
    async def paying(flow):
        await flow.step("pay", PAY_OUT, Invoice())
        await flow.receive("ruling", Ruling)

    saga = SagaFixture(expenses(paying)).given(Claim())
    saga.when(YES).then(verdict="applied", note="it waits in the inbox", unread=0)
    saga.when(Cancel()).then(unread=1)
    saga.when(NO).then(verdict="rejected", note="the saga is cancelling")
    saga.when(again(YES)).then(verdict="duplicate", note="it waits in the inbox")


@pytest.mark.parametrize("ruling", [YES, to(A, YES)])
def test_a_message_is_kept_while_the_point_of_no_return_can_overtake_the_cancel(ruling):
    async def paying(flow):
        await flow.correlate("a", invoice="a")
        await flow.step("pay", PAY_OUT, Invoice(), point_of_no_return=True)
        return (await flow.receive("ruling", Ruling)).approved

    def cancelling():
        return SagaFixture(expenses(paying)).given(Claim(), Cancel())

    cancelling().when(ruling, PAY_OUT.succeeded).then(status="completed", result=True, unread=0)
    cancelling().when(ruling, PAY_OUT.failed).then(status="cancelled", unread=1)


@pytest.mark.parametrize("has_looked", [True, False])
def test_messages_that_only_latest_reads_keep_no_others_out(has_looked):
    async def priced(flow):
        if has_looked:
            await flow.latest("first", Tariff)
        await flow.sleep("month", "30d")
        await flow.receive("ruling", Ruling)
        return (await flow.latest("last", Tariff)).cents

    saga = SagaFixture(expenses(priced)).given(Claim(), *[Tariff(cents=n) for n in range(250)])
    saga.when(YES).then(verdict="applied")
    saga.when(wait("30d")).then(result=249 if has_looked else 99, unread=0)


def test_a_long_reason_for_cancelling_a_child_reaches_its_parent_shortened():
    class Parent(Workflow, type="parent"):
        request: Claim
        children = (Expenses,)

        async def run(self, flow: Flow) -> None:
            await flow.child("expenses", Expenses, Claim())

    parent = SagaFixture(Parent).given(Claim())
    parent.child("expenses").when(Cancel(reason="x" * 261_000))
    sent = [command for entry in parent.history for command in entry.decision.commands]
    assert max(len(str(command.data)) for command in sent) < 5000
    parent.then(status="cancelled")


def test_a_receive_does_not_pass_over_messages_that_gave_way_to_later_ones():
    async def late(flow):
        await flow.latest("first", Tariff)
        await flow.sleep("month", "30d")
        return (await flow.receive("oldest", Tariff)).cents

    for count, expected in ((100, {"result": 0}), (101, {"parked": "have given way"})):
        saga = SagaFixture(expenses(late)).given(Claim(), *[Tariff(cents=n) for n in range(count)])
        saga.when(wait("30d")).then(**expected)
