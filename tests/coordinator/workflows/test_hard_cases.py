"""The rules of workflows that are easy to get wrong, each with a small function of its own."""

import asyncio
import gc
import re
from datetime import timedelta

import pytest
from apps.small_workflows import Go, hire, keys_sent, no, no_return, ok, ruling, started, workflow
from apps.workflows import HIRE, PAY, PRINT, TELL, Arrival, Fee, Permit, Thing, Ticket
from pydantic import BaseModel, SecretStr

from sagalab.coordinator import (
    Abort,
    Cancel,
    Flow,
    Key,
    Retry,
    StepRefused,
    Workflow,
    step,
)
from sagalab.coordinator.core.saga import StateMismatch
from sagalab.coordinator.testing import SagaFixture, again, reply, to, wait
from sagalab.coordinator.workflows import execution
from sagalab.coordinator.workflows.children import child_id
from sagalab.coordinator.workflows.inbox import INBOX_MAX
from sagalab.shared import Operation, SagalabError
from sagalab.shared.values import check_id

pytestmark = pytest.mark.filterwarnings("error")


# Cancellation


def test_the_function_never_sees_a_timeout_or_a_cancel():
    async def function(flow):
        try:
            await hire(flow, "a")
        except BaseException:
            await hire(flow, "in-except")
        finally:
            flow.notify("in-finally", TELL, Thing())
            await hire(flow, "also-in-finally")

    for cause in (wait("2s"), Cancel()):
        saga = started(function).when(cause).then(status="cancelling", sent=[], unknown=["a"])
        saga.when(HIRE.succeeded).then(verdict="late", sent=["unhire"])
        saga.when(HIRE.undone).then(status="cancelled", steps={"a": "undone"})


def test_a_run_that_is_only_dropped_from_memory_does_nothing():
    async def function(flow):
        try:
            await flow.all(hire(flow, f"s{n}") for n in range(30))
        finally:
            await hire(flow, "last")

    started(function).then(status="pending")
    gc.collect()  # A coroutine that went on would be reported as an error here.


def test_the_point_of_no_return_overtakes_the_intent_and_the_function_goes_on():
    async def function(flow):
        try:
            await hire(flow, "first-choice")
        except StepRefused:
            await hire(flow, "second-choice")
        await no_return(flow)
        await hire(flow, "after")

    saga = started(function).given(HIRE.failed, HIRE.succeeded, wait("2s"))
    saga.then(status="cancelling").when(PRINT.succeeded).then(status="pending", sent=["hire"])
    saga.when(HIRE.succeeded).then(status="completed")


def test_on_timeout_inquire_asks_until_there_is_evidence():
    async def function(flow):
        try:
            return (await hire(flow, "a", timeout="5s", on_timeout="inquire")).number
        except StepRefused as refusal:
            return refusal.reason

    saga = started(function).when(wait("5s")).then(status="pending", sent=[])
    saga.when(wait("3s")).then(sent=["inquire", "inquire"], escalated=False)
    saga.when(wait("30s")).then(status="pending", escalated=True)
    saga.when(HIRE.failed).then(status="completed", result="refused", escalated=False, scheduled=[])


def test_a_step_with_a_long_timeout_outlasts_the_default_of_an_earlier_one():
    async def function(flow):
        await hire(flow, "a")
        await hire(flow, "b", timeout="1h")
        await flow.sleep("nap", timedelta(days=2))

    saga = started(function).given(HIRE.succeeded, wait("59m")).then(status="pending")
    saga.given(HIRE.succeeded, wait("47h")).then(status="pending", waiting_for=["nap"])
    saga.when(wait("1h")).then(status="completed")


# A failure inside flow.all


@pytest.mark.parametrize("handling", ["none", "abort", "nested"])
def test_a_failure_that_would_escape_cancels_at_once(handling):
    async def function(flow):
        both = flow.all([hire(flow, "a"), hire(flow, "b")])
        if handling == "nested":
            await flow.all([both, flow.sleep("nap", "1h")])
        try:
            await both
        except StepRefused:
            if handling == "abort":
                raise Abort("sold out") from None
            raise

    saga = started(function).when(no("a")).then(status="cancelling", unknown=["b"])
    saga.when(ok("b")).then(verdict="late", sent=["unhire"])


def test_a_failure_that_is_handled_waits_for_its_siblings_whose_successes_stand():
    async def function(flow):
        try:
            await flow.all(hire(flow, key) for key in "abc")
        except StepRefused as refusal:
            await hire(flow, f"instead-of-{refusal.key}")

    saga = started(function).when(no("b"), no("a")).then(status="pending", sent=[])
    assert keys_sent(saga.when(ok("c"))) == ["instead-of-b"]
    saga.when(HIRE.succeeded).then(status="completed")
    assert saga.observed()["steps"]["c"] == "succeeded"


def test_a_refusal_that_is_handled_hides_no_abort_or_bug_in_a_sibling():
    def version(failure):
        async def fails(flow):
            await hire(flow, "b")
            raise failure

        async def function(flow):
            with pytest.raises(StepRefused):
                await flow.all([hire(flow, "a"), fails(flow), hire(flow, "c")])

        return started(function).when(no("a"), ok("b"))

    version(Abort("fraud")).then(status="cancelling", reason="fraud")
    saga = version(ZeroDivisionError()).then(parked="ZeroDivisionError")
    saga.when(ok("c"), wait("1h")).then(parked="ZeroDivisionError", status="pending")


def test_a_branch_that_aborts_before_its_first_call_keeps_its_siblings_from_starting():
    async def aborts():
        raise Abort("no")

    started(lambda flow: flow.all([hire(flow, "a"), aborts()])).then(status="cancelled", sent=[])


# Order of undo


@pytest.mark.parametrize("width", [1, 30])
def test_undo_follows_the_predecessors_also_through_a_failed_step(width):
    async def function(flow):
        await flow.all(hire(flow, f"early-{n}") for n in range(width))
        with pytest.raises(StepRefused):
            await hire(flow, "refused")
        await flow.all(flow.step(f"late-{n}", PAY, Fee()) for n in range(width))
        raise Abort("no")

    saga = started(function).given(*(ok(f"early-{n}") for n in range(width)), no("refused"))
    saga.when(*(ok(f"late-{n}", PAY) for n in range(width))).then(sent=["repay"] * width)
    saga.when(*(reply(PAY.undone, step=f"late-{n}") for n in range(1, width))).then(sent=[])
    saga.when(reply(PAY.undone, step="late-0")).then(sent=["unhire"] * width)


# The point of no return, and past it


async def inside_all(flow):
    await flow.all([hire(flow, "b"), no_return(flow)])


async def a_second(flow):
    await no_return(flow)
    await no_return(flow, "again")


async def irreversible(flow):
    await flow.step("b", PRINT, Thing())


async def used_twice(flow):
    await hire(flow, "a")


async def not_awaited(flow):
    hire(flow, "b")


async def sleeps(flow):
    await asyncio.sleep(0)


async def gathers(flow):
    await flow.all([asyncio.sleep(1)])


async def undeclared(flow):
    await flow.step("b", Operation("hall", "sweep", Thing, undo="strew"), Thing())


async def too_large(flow):
    await flow.step("b", HIRE, Thing(name="x" * 300_000))


async def returns_a_secret(flow):
    return SecretStr("hush")


async def divides_by_zero(flow):
    return 1 / 0


MISTAKES = {
    inside_all: "cannot be inside flow.all",
    irreversible: "b cannot be undone",
    used_twice: "the key 'a' is used twice",
    not_awaited: "'b' was never awaited",
    sleeps: "may await only calls of `flow`",
    gathers: "may await only calls of `flow`",
    undeclared: "sweep is not in the class's `operations`",
    too_large: "the command of b is 300,011 bytes",
    returns_a_secret: "value",
    divides_by_zero: "ZeroDivisionError",
    lambda flow: hire(flow, "a/b"): "'a/b' cannot be a key",
    lambda flow: hire(flow, "x" * 65): "cannot be a key",
    lambda flow: hire(flow, "b", timeout=5): "has no unit",
    lambda flow: flow.step("b", HIRE, Fee()): "hire takes a Thing",
    lambda flow: flow.receive("b", Go): "not in the class's `receives`",
    lambda flow: flow.correlate("b"): "a business key has fields",
    lambda flow: flow.child("b", Workflow, Go()): "not in the class's `children`",
    lambda flow: flow.all([flow.notify("b", HIRE, Thing())]): "has an undo",
}


@pytest.mark.parametrize(("mistake", "words"), MISTAKES.items(), ids=MISTAKES.values())
def test_a_mistake_parks_the_function_unseen_and_what_has_happened_can_be_undone(mistake, words):
    async def function(flow):
        await hire(flow, "a")
        try:
            return await mistake(flow)
        except SagalabError:
            return "the function saw it"

    saga = started(function).when(HIRE.succeeded)
    saga.then(parked=words, sent=[], steps={"a": "succeeded"}, waiting_for=["function"])
    saga.when(Cancel()).then(sent=["unhire"]).when(HIRE.undone).then(status="cancelled")


def test_the_limit_on_calls_parks_before_the_call_past_it(monkeypatch):
    assert execution.CALLS_MAX >= 2000
    monkeypatch.setattr(execution, "CALLS_MAX", 3)

    async def function(flow):
        for number in range(4):
            await hire(flow, f"s{number}")

    saga = started(function).when(*[HIRE.succeeded] * 3).then(parked="'s3' is past the limit of 3")
    saga.when(Cancel(), *[HIRE.undone] * 1).then(sent=["unhire", "unhire"])


def test_a_refused_point_of_no_return_may_have_a_fallback_but_a_passed_one_no_second():
    async def function(flow):
        with pytest.raises(StepRefused):
            await no_return(flow, "first")
        await a_second(flow)

    saga = started(function).when(PRINT.failed).then(sent=["print"])
    saga.when(PRINT.succeeded).then(parked="has passed its point of no return, at print", sent=[])


def test_past_it_a_refusal_is_tried_again_silence_resends_and_abort_parks():
    async def function(flow):
        with pytest.raises(StepRefused):
            await hire(flow, "dropped")
        await no_return(flow)
        await hire(flow, "must")
        await flow.receive("permit", Permit)
        raise Abort("too late")

    saga = started(function).given(HIRE.failed, PRINT.succeeded)
    assert keys_sent(saga.when(wait("3s"))) == ["must"]
    assert keys_sent(saga.when(no("must"), wait("2s"))) == ["must~2"]
    saga.when(wait("30s")).then(status="pending", escalated=True, waiting_for=["must"])
    saga.when(Cancel()).then(verdict="rejected")
    saga.when(HIRE.succeeded).then(escalated=False, scheduled=[], waiting_for=["permit"])
    saga.when(Permit()).then(parked="past its point of no return", status="pending")


# Children


async def hires(flow):
    return (await hire(flow, "room")).number


async def prints(flow):
    await no_return(flow)


def parent_of(child_function, before=None):
    child = workflow(child_function, "child")

    async def function(flow):
        if before:
            await before(flow)
        try:
            result = await flow.child("kid", child, Go())
        except StepRefused as refusal:
            result = refusal.reason
        await flow.receive("permit", Permit)
        return result

    return started(function, children=(child,))


def test_a_child_that_has_returned_stays_open_for_its_parent_alone():
    saga = parent_of(hires).given(reply(HIRE.succeeded, Ticket(number="7")))
    saga.child("kid").when(Cancel()).then(verdict="rejected", status="pending", result="7")
    saga.when(Permit()).then(status="completed", result="7", children={"kid": "completed"})

    saga = parent_of(hires).given(HIRE.succeeded).when(Cancel()).then(sent=["unhire"])
    saga.when(HIRE.undone).then(status="cancelled", children={"kid": "cancelled"})


def test_cancelling_the_parent_stops_a_running_child_and_waits_for_its_evidence():
    saga = parent_of(hires).when(Cancel()).then(status="cancelling", children={"kid": "cancelling"})
    saga.when(HIRE.succeeded).then(status="cancelling", sent=["unhire"])
    saga.when(HIRE.undone).then(status="cancelled", children={"kid": "cancelled"})


def test_a_cancelled_child_is_a_refusal_and_past_the_point_of_no_return_is_tried_again():
    saga = parent_of(hires).given(HIRE.failed).when(Permit())
    saga.then(status="completed", result="room was refused: refused")

    saga = parent_of(hires, before=no_return).given(PRINT.succeeded, HIRE.failed).when(wait("1s"))
    assert [command.operation_id for command in saga.sent] == ["child/w:s-1:kid@2/room"]
    saga.when(HIRE.succeeded).then(children={"kid": "completed"}, waiting_for=["permit"])


def test_an_irreversible_child_leaves_its_cancelling_parent_to_an_operator():
    saga = parent_of(prints).given(PRINT.succeeded, Cancel(), wait("31s"))
    saga.then(status="cancelling", escalated=True, children={"kid": "pending"})
    saga.when(ruling("kid", "confirmed")).then(status="cancelled", children={"kid": "completed"})


def test_a_childs_id_is_an_id_and_no_other_childs():
    actions = [f"w/{'p' * 128}/{key}" for key in ("a", "b", "a~2")] + [
        "w/p.a/b",
        "w/p/a.b",
        "v/p/a.b",
    ]
    assert len({check_id(child_id(action)) for action in actions}) == len(actions)


# An error in the function, and changes of its code


def test_a_parked_function_escalates_its_money_and_goes_on_once_it_is_mended():
    def version(divisor):
        async def function(flow):
            await flow.all([flow.step("fee", PAY, Fee()), hire(flow, "a")])
            return 1 / divisor

        return workflow(function)

    saga = SagaFixture(version(0)).given(Go(), PAY.succeeded, HIRE.succeeded, wait("31s"))
    saga.then(parked="ZeroDivisionError", escalated=True, at_risk_cents=5000)
    saga.deploy(version(1)).when(Retry()).then(status="completed", result=1.0, escalated=False)


def test_the_protocol_goes_on_while_the_function_is_parked():
    async def breaks(flow):
        await hire(flow, "a")
        await hire(flow, "a")

    saga = started(lambda flow: flow.all([breaks(flow), hire(flow, "b")])).given(ok("a"))
    saga.then(parked=True).when(wait("3s")).then(
        status="cancelling", sent=["unhire", "unhire", "inquire"]
    )


async def a_then_b(flow):
    await hire(flow, "a")
    await hire(flow, "b")


async def inserts(flow):
    await hire(flow, "a")
    await hire(flow, "between")
    await hire(flow, "b")


async def changes(flow):
    await flow.step("a", HIRE, Thing(name="other"))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (inserts, "the call 'b' (step hire), and this run of its function does not reach it"),
        (changes, "'a' was {'name': 'a'}, and this run of the function makes it {'name': 'other'}"),
    ],
)
def test_changed_code_is_refused_and_what_changes_unseen_parks(new, words):
    functions = [a_then_b]
    saga = started(lambda flow: functions[-1](flow)).given(HIRE.succeeded)
    with pytest.raises(StateMismatch, match=f"s-1 is open.*would park it.*{re.escape(words)}"):
        saga.deploy(workflow(new))
    functions.append(new)
    saga.when(HIRE.succeeded).then(parked=words, sent=[])
    saga.deploy(workflow(a_then_b)).when(wait("1s")).then(status="completed")


def test_new_code_reaches_only_new_sagas_through_the_version():
    async def versioned(flow):
        await (inserts if flow.version >= 2 else a_then_b)(flow)

    saga = started(a_then_b).given(HIRE.succeeded).deploy(workflow(versioned, version=2))
    saga.when(HIRE.succeeded).then(status="completed")
    assert keys_sent(saga.about("s-2").when(Go(), HIRE.succeeded)) == ["a", "between"]


def test_code_that_could_not_undo_a_stored_step_is_refused():
    with pytest.raises(
        StateMismatch, match=r"has sent hire to hall as 'a'.*Keep it in `operations`"
    ):
        started(a_then_b).deploy(workflow(a_then_b, operations=(PAY,)))


def test_a_stored_command_is_resent_as_stored_and_compared_without_its_defaults():
    def version(model):
        send = Operation("hall", "send", model, outcomes="send")

        async def function(flow):
            await no_return(flow)
            await flow.step("parcel", send, model(to="ada"))

        return workflow(function, operations=(PRINT, send)), send

    class Old(BaseModel):
        to: str
        speed: int = 1

    class New(BaseModel):
        to: str
        speed: int = 2
        insured: bool = False

    (old, _), (new, send) = version(Old), version(New)
    saga = SagaFixture(old).given(Go(), PRINT.succeeded).deploy(new).when(wait("3s"))
    assert [command.data for command in saga.sent] == [{"to": "ada", "speed": 1}]
    saga.when(send.succeeded).then(status="completed")


# Rulings


async def with_fallback(flow):
    try:
        await hire(flow, "a")
    except StepRefused:
        await hire(flow, "spare")
    await flow.receive("permit", Permit)
    await no_return(flow)
    await flow.receive("arrival", Arrival)


def test_an_operators_failed_starts_a_fallback_only_once_the_step_is_fenced():
    saga = started(with_fallback).when(ruling("a", "failed")).then(status="pending", sent=[])
    saga.when(wait("1s")).then(sent=["inquire"])
    assert keys_sent(saga.when(no("a"))) == ["spare"]

    saga = started(with_fallback).given(ruling("a", "failed")).when(ok("a"))
    saga.then(verdict="conflict", sent=[], disputed=["a"])
    started(a_then_b).when(ruling("a", "failed")).then(status="cancelled")


def test_a_ruling_that_reverses_what_the_function_saw_cancels_or_escalates():
    saga = started(with_fallback).given(no("a"), ok("spare"), ok("a"))
    saga.when(Permit()).then(sent=[], disputed=["a"])
    assert keys_sent(saga.when(ruling("a", "succeeded"))) == ["spare/undo"]
    assert keys_sent(saga.when(HIRE.undone)) == ["a/undo"]

    saga = started(with_fallback).given(ok("a"), no("a")).when(ruling("a", "failed"))
    saga.then(status="cancelled", sent=[])

    saga = started(with_fallback).given(no("a"), ok("spare"), Permit(), PRINT.succeeded, ok("a"))
    saga.when(ruling("a", "succeeded"), Arrival())
    saga.then(status="pending", escalated=True, waiting_for=["operator"], sent=[])
    saga.when(ruling("a", "confirmed", "given back by hand")).then(status="completed")


def test_a_fallback_waits_for_the_fence_also_where_the_ruling_is_made_in_a_child():
    saga = parent_of(hires)
    saga.child("kid").when(ruling("room", "failed")).then(status="cancelled")
    saga.when(wait("10s")).then(unknown=["kid"])
    saga.when(HIRE.failed).then(unknown=[], waiting_for=["permit"])


def test_no_fallback_follows_a_step_whose_participant_says_that_it_succeeded():
    saga = started(with_fallback).given(ruling("a", "failed"), ok("a"))
    saga.when(ruling("a", "failed", "seen again")).then(status="cancelled", sent=[])


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_ruling_does_not_restart_a_function_that_has_ended_or_lost_its_key(is_seen):
    async def function(flow):
        await flow.correlate("claim", order=7)
        await no_return(flow)

    refused = [PRINT.failed] if is_seen else [wait("2s"), PRINT.failed]
    saga = started(function).given(*refused).then(status="cancelled")
    saga.when(PRINT.succeeded, ruling("print", "succeeded")).then(
        status="cancelling", escalated=True
    )
    saga.when(ruling("print", "confirmed", "shredded")).then(status="cancelled")


# Messages


def test_one_approval_satisfies_one_receive_and_a_full_inbox_rejects():
    async def function(flow):
        await flow.receive("arrival", Arrival)
        first = await flow.receive("first", Permit)
        latest = await flow.latest("latest", Permit)
        await flow.receive("later", Arrival)
        return first.granted, latest.granted

    saga = started(function).given(Permit(granted=False), again(), *[Permit()] * (INBOX_MAX - 1))
    saga.when(Permit()).then(verdict="rejected")
    saga.given(Arrival(), again()).then(waiting_for=["later"])
    saga.when(Permit(granted=False), Arrival()).then(result=[False, True])


def test_a_message_that_comes_after_the_timeout_does_not_change_the_answer():
    async def function(flow):
        permit = await flow.receive("permit", Permit, timeout="1h")
        moment = await flow.now("now")
        await hire(flow, "a")
        return permit, moment.isoformat(), flow.new_id("x") == flow.new_id("x") != flow.new_id("y")

    saga = started(function).given(wait("1h"), wait("1s"), Permit()).when(HIRE.succeeded)
    saga.then(result=[None, "2030-01-01T01:00:00+00:00", True])


def test_a_notification_is_tried_a_few_times_and_never_blocks():
    async def function(flow):
        flow.notify("news", TELL, Thing())

    started(function).then(status="completed").when(wait("1d")).then(
        sent=["tell"] * 4, scheduled=[]
    )
    started(function).when(TELL.failed, wait("1d")).then(
        status="completed", sent=[], escalated=False
    )


def test_a_key_is_free_again_once_its_saga_settles_and_an_early_message_expires():
    async def function(flow):
        await flow.correlate("claim", tracking="1Z 9/ü")
        return (await flow.receive("arrival", Arrival)).gate

    key = Key(tracking="1Z 9/ü")
    saga = started(function).about("s-2").when(Go()).then(status="cancelled")
    assert saga.observed()["reason"] == "claim was refused: s-1 has the key"
    saga.about("s-1").when(Cancel()).then(status="cancelled")
    saga.when(to(key, Arrival(gate="old")), wait("12h"), to(key, Arrival(gate="new")), wait("12h"))
    saga.about("s-3").when(Go()).then(status="completed", result="new")


@pytest.mark.parametrize("padding", [0, 30])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_branches_that_share_a_variable_resume_in_the_order_of_arrival(order, padding):
    """With the padding, the workflow is large, and its function stays in memory."""

    async def function(flow):
        arrived = []

        async def branch(key):
            await hire(flow, key)
            arrived.append(key)

        await flow.all(flow.now(f"pad-{n}") for n in range(padding))
        await flow.all(map(branch, "ab"))
        await hire(flow, "".join(arrived))
        return "".join(arrived)

    started(function).given(*map(ok, order)).when(ok(order)).then(result=order)


# Mistakes in a definition


async def returns_none(self, flow: Flow) -> None: ...


async def unannotated(self, flow): ...


async def returns_a_socket(self, flow) -> asyncio.Event: ...


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({}, "needs `async def run"),
        ({"run": lambda self, flow: None}, "needs `async def run"),
        ({"run": unannotated}, "annotate what `run` returns"),
        ({"run": returns_a_socket}, "cannot be stored"),
        ({"run": returns_none, "operations": HIRE}, "`operations` must be a tuple"),
        ({"run": returns_none, "receives": (Thing,)}, "which is no Message class"),
        ({"run": returns_none, "children": (Go,)}, "which is no Workflow class"),
        ({"run": returns_none, "receives": (Go,)}, "both handle go"),
        ({"run": returns_none, "room": step(HIRE)(lambda self: Thing())}, "has no @step"),
        ({"run": returns_none, "__annotations__": {"request": Go, "n": int}}, "no field like 'n'"),
        ({"run": returns_none, "__annotations__": {}}, "declare its starting Message"),
    ],
)
def test_a_mistake_in_a_definition_is_reported_at_import(members, words):
    members = {"__annotations__": {"request": Go}, "__module__": __name__, **members}
    with pytest.raises(SagalabError, match=words):
        type(Workflow)("W", (Workflow,), members, type="w")
