"""Commits and rounds, and where they meet cancels, late replies, children, keys and deploys."""

from datetime import UTC, datetime, timedelta

import pytest
from apps.memberships import BILL, SEND_BOX, Bill, ChangePlan, Leave, Membership, Quote, Terms
from apps.small_workflows import Go, hire, keys_sent, no, no_return, ok, ruling, started, workflow
from apps.workflows import HIRE, PAY, PRINT, TELL, Arrival, Fee, Permit, Thing

from sagalab.coordinator import Cancel, Key, StepRefused
from sagalab.coordinator.core.state import changes_text
from sagalab.coordinator.testing import SagaFixture, again, reply, to, wait
from sagalab.coordinator.workflows.rounds import IDLE_ROUNDS_MAX

pytestmark = pytest.mark.filterwarnings("error")

PAID = (BILL.succeeded, SEND_BOX.succeeded)


def member(*, months_paid):
    saga = SagaFixture(Membership)
    saga.given(Terms(next_due=saga.now + timedelta(days=30)), *PAID)
    for _ in range(months_paid - 1):
        saga.given(wait("30d"), *PAID)
    return saga


# Commits


def test_a_paid_month_is_kept_and_no_longer_at_risk():
    saga = SagaFixture(Membership).given(Terms(), BILL.succeeded).then(at_risk_cents=1500, kept=[])
    saga.when(SEND_BOX.succeeded).then(at_risk_cents=0, kept=["bill", "box"], ended=False)


def test_a_cancel_after_a_commit_undoes_only_what_came_after():
    saga = member(months_paid=2).given(wait("30d"), BILL.succeeded, SEND_BOX.failed)
    saga.then(status="cancelling", at_risk_cents=1500)
    assert saga.history[-1].decision.commands[0].operation_id == "monthly-box/s-1/bill@r3/undo"
    saga.when(BILL.undone).then(status="cancelled", kept=["bill", "box", "bill@r2", "box@r2"])


def test_the_order_of_the_log_decides_between_a_commit_and_a_cancel():
    saga = SagaFixture(Membership).given(Terms(), BILL.succeeded)
    saga.when(SEND_BOX.succeeded, Cancel()).then(status="cancelled", sent=[], kept=["bill", "box"])
    saga = SagaFixture(Membership).given(Terms(), BILL.succeeded)
    saga.when(Cancel(), SEND_BOX.succeeded, SEND_BOX.undone, BILL.undone)
    saga.then(status="cancelled", sent=["recall-box", "credit"], kept=[])


@pytest.mark.parametrize("call", [lambda f: f.commit("c"), lambda f: f.continue_as_new(Go())])
def test_neither_a_commit_nor_a_continue_can_be_inside_flow_all(call):
    async def function(flow):
        await flow.all([hire(flow, "a"), call(flow)])

    started(function).then(parked="cannot be inside flow.all", sent=[], kept=[])


def test_after_a_commit_a_refusal_is_raised_again_and_there_may_be_another_point_of_no_return():
    async def function(flow):
        await no_return(flow, "first")
        await flow.commit("c")
        with pytest.raises(StepRefused):
            await hire(flow, "a")
        await hire(flow, "b")
        await no_return(flow, "second")
        await flow.receive("permit", Permit)

    saga = started(function).given(PRINT.succeeded, no("a"), ok("b"), PRINT.succeeded)
    saga.when(Cancel()).then(verdict="rejected")
    saga = started(function).given(PRINT.succeeded, no("a"), ok("b"), PRINT.failed)
    saga.when(HIRE.undone).then(status="cancelled", kept=["first"])


def test_a_cancel_that_the_point_of_no_return_overtakes_lets_the_commit_happen():
    async def function(flow):
        await no_return(flow)
        await flow.commit("c")
        await flow.receive("permit", Permit)

    saga = started(function).when(Cancel(), PRINT.succeeded).then(kept=["print"], ended=False)
    saga.when(Cancel()).then(status="cancelled", kept=["print"])


# Rounds


def test_a_later_round_has_ids_of_its_own_and_the_first_has_plain_ones():
    saga = SagaFixture(Membership)
    saga.when(Terms(next_due=saga.now + timedelta(days=30)), *PAID, wait("30d"), *PAID)
    assert keys_sent(saga.then(round=2)) == ["bill", "box", "bill@r2", "box@r2"]


def test_new_ids_differ_between_rounds():
    async def function(flow):
        await flow.step("a", HIRE, Thing(name=flow.new_id("contract")))
        await flow.continue_as_new(Go())

    saga = SagaFixture(workflow(function)).when(Go(), HIRE.succeeded)
    assert len({command.data["name"] for command in saga.sent}) == 2


def test_the_firing_of_an_earlier_rounds_timer_does_not_end_this_rounds():
    saga = member(months_paid=2)
    (firing,) = [e.item.message for e in saga.history if e.item.message.type == "timer.news-0"]
    saga.given()._sagas.deliver("monthly-box", firing.sent_again())
    saga.then(round=2, sent=[], scheduled=["timer.news-0"])


def test_a_late_reply_of_an_earlier_round_is_a_duplicate_and_an_opposite_one_a_dispute():
    saga = member(months_paid=3).given(wait("30d"))
    saga.when(reply(BILL.succeeded, step="bill@r2")).then(verdict="duplicate", sent=[])
    saga.then(steps={"bill": "unknown"})
    saga.when(reply(BILL.failed, step="bill@r2")).then(verdict="conflict", escalated=True)
    saga.then(disputed=["bill@r2"])
    saga.when(ruling("bill@r2", "failed"), *PAID).then(disputed=[], escalated=False, round=4)
    assert "bill@r2" not in saga.observed()["kept"]
    saga.when(wait("30d"), *PAID, reply(BILL.succeeded, step="bill@r2"))
    saga.then(verdict="duplicate", round=5, disputed=[])


def test_the_next_round_runs_the_newest_version():
    async def function(flow):
        await hire(flow, f"v{flow.version}")
        await hire(flow, f"then-v{flow.version}")
        await flow.continue_as_new(Go())

    saga = started(function).deploy(workflow(function, version=2))
    assert keys_sent(saga.when(HIRE.succeeded, HIRE.succeeded)) == ["then-v1", "v2@r2"]


def test_unread_messages_and_business_keys_go_along_and_a_repeat_is_still_a_duplicate():
    async def function(flow):
        await flow.correlate("pass", name="ada")
        gate = (await flow.receive("arrival", Arrival)).gate
        await hire(flow, gate)
        await flow.continue_as_new(Go())

    key, arrivals = Key(name="ada"), [Arrival(gate=gate) for gate in ("a", "b", "c")]
    saga = started(function).when(*(to(key, one) for one in arrivals[:2]), ok("a"), HIRE.succeeded)
    saga.when(again(arrivals[0])).then(sent=[], round=3)
    assert keys_sent(saga.when(to(key, arrivals[2]))) == ["c@r3"]
    saga.about("rival").when(Go()).then(status="cancelled")
    saga.about("s-1").when(Cancel(), HIRE.failed).then(status="cancelled")
    saga.about("heir").when(Go()).then(ended=False)


def test_a_notification_is_still_resent_after_its_round():
    async def function(flow):
        if flow.round == 1:
            flow.notify("tell", TELL, Thing())
            await flow.continue_as_new(Go())
        await flow.receive("permit", Permit)

    saga = started(function).then(round=2, sent=["tell"])
    assert set(keys_sent(saga.when(wait("10s")))) == {"tell"}
    saga.given(TELL.succeeded).when(wait("1h")).then(sent=[], scheduled=[])


def test_round_200_is_as_large_and_writes_as_much_as_round_110():
    def sizes(saga):
        start = len(saga.history)
        saga.given(wait("30d"), *PAID)
        written = sum(len(changes_text(one.decision.changes)) for one in saga.history[start:])
        return len(changes_text(saga.stored.parts)), written

    saga = member(months_paid=109)
    early = sizes(saga)
    for _ in range(89):
        sizes(saga)
    assert sizes(saga.then(round=199)) == pytest.approx(early, rel=0.02)


@pytest.mark.parametrize("pause", [None, "0s", datetime(2001, 1, 1, tzinfo=UTC)])
def test_a_loop_that_never_waits_is_parked(pause):
    async def function(flow):
        if pause:
            await (flow.sleep("z", pause) if pause == "0s" else flow.sleep("z", until=pause))
        await flow.continue_as_new(Go())

    saga = started(function).when(wait("1s"))
    saga.then(parked="without waiting", round=IDLE_ROUNDS_MAX + 1)
    saga.when(Cancel()).then(status="cancelled")


# Children


async def season(flow):
    await flow.correlate("pitch", number=7)
    return (await hire(flow, "pitch-fee")).number


def test_two_children_in_sequence_use_one_key_once_the_first_is_committed():
    child = workflow(season, "season")

    async def function(flow):
        await flow.child("spring", child, Go())
        await flow.commit("c")
        await flow.child("summer", child, Go())
        await flow.receive("permit", Permit)

    saga = started(function, children=(child,)).when(HIRE.succeeded, HIRE.succeeded)
    saga.then(children={"spring": "completed", "summer": "pending"})
    saga.when(Cancel(), HIRE.undone).then(status="cancelled", sent=["unhire"], kept=["spring"])


def test_a_parent_gets_the_last_rounds_result_and_cannot_undo_what_its_child_has_committed():
    async def instalments(flow):
        await flow.step("fee", PAY, Fee())
        if flow.round < 3:
            await flow.continue_as_new(Go())
        return flow.round

    child = workflow(instalments, "instalments")

    async def function(flow):
        return await flow.child("plan", child, Go())

    saga = started(function, children=(child,)).when(*[PAY.succeeded] * 3)
    saga.then(status="completed", result=3)
    # While it runs, a cancel stops it, and undoes its current round alone.
    saga = started(function, children=(child,)).given(PAY.succeeded, Cancel())
    assert keys_sent(saga.when(PAY.succeeded, PAY.undone)) == ["fee@r2/undo"]
    saga.then(status="cancelled").child("plan").then(status="cancelled", kept=["fee"])

    async def goes_on(flow):
        await function(flow)
        await flow.receive("permit", Permit)

    saga = started(goes_on, children=(child,)).given(*[PAY.succeeded] * 3)
    saga.when(Cancel(), wait("1m")).then(status="cancelling", escalated=True, sent=[])


# Times, limits and questions


def test_a_wait_ends_at_its_moment_however_late_it_began():
    saga = SagaFixture(Membership)
    saga.given(Terms(next_due=saga.now + timedelta(hours=1)), wait("1s"), *PAID)
    saga.when(wait("10m"), ChangePlan(), wait("49m"), wait("58s")).then(round=1)
    saga.when(wait("1s")).then(round=2, sent=[Bill(amount_cents=4000)])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"until": datetime(2031, 1, 1)}, "`until` must be a datetime with a time zone"),
        ({"until": "2031-01-01"}, "`until` must be a datetime with a time zone"),
        ({"until": datetime(9999, 1, 1, tzinfo=UTC)}, "days away"),
        ({"until": datetime(2031, 1, 1, tzinfo=UTC), "duration": "1s"}, "and not both"),
        ({}, "needs a duration, or `until`"),
    ],
)
def test_a_bad_time_parks_the_function(options, words):
    started(lambda flow: flow.sleep("z", **options)).then(parked=words)


def test_a_limit_holds_and_refusals_are_listed_in_place():
    async def function(flow):
        hires = [hire(flow, key) for key in "abcde"]
        results = await flow.all(hires, limit=2, return_exceptions=True)
        return [one.key if isinstance(one, StepRefused) else one.number for one in results]

    saga = started(function)
    assert keys_sent(saga) == ["a", "b"]
    for answer, following in ((no("b"), ["c"]), (ok("c"), ["d"]), (ok("a"), ["e"]), (no("e"), [])):
        assert keys_sent(saga.when(answer)) == following
    saga.when(ok("d")).then(result=["t-1", "b", "t-1", "t-1", "e"])


def test_a_limited_fan_out_begins_no_more_once_a_refusal_will_cancel_it():
    async def function(flow):
        await flow.all([hire(flow, key) for key in "abc"], limit=2)

    started(function).when(no("a"), ok("b"), HIRE.undone).then(status="cancelled", sent=["unhire"])


@pytest.mark.parametrize("limit", [0, -1, 1.5, "2"])
def test_a_limit_is_a_positive_whole_number(limit):
    started(lambda flow: flow.all([hire(flow, "a")], limit=limit)).then(parked="limit", sent=[])


def test_a_question_is_answered_once_also_if_it_came_early():
    saga = SagaFixture(Membership).when(Terms(), ChangePlan()).then(answers=[])
    saga.when(*PAID).then(answers=[Quote(amount_cents=4000)])
    saga.when(again(ChangePlan())).then(verdict="duplicate", answers=[])
    saga.when(ChangePlan(plan="small"), Leave()).then(answers=[Quote(amount_cents=1500)])


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ([4000], "of another type than that question"),
        ([Quote(amount_cents=1)] * 2, "once"),
    ],
)
def test_an_answer_of_the_wrong_type_or_a_second_one_parks_the_function(answers, words):
    async def function(flow):
        question = await flow.receive("question", ChangePlan)
        for answer in answers:
            flow.reply(question, answer)

    started(function, receives=(ChangePlan,)).when(ChangePlan()).then(parked=words, answers=[])
