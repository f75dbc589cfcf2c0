"""The explorer uses every example, and says what it left unused."""

import sys
import tomllib

import pytest
from pydantic import BaseModel

from sagalab.coordinator import Resolve, Saga, StepSaga, deadline, on, step
from sagalab.coordinator.testing import SagaFixture
from sagalab.lab.explore import explore
from sagalab.shared import Event, Message, Operation, SagalabError
from sagalab.shared.wire.messages import Failure


class Opened(Message):
    size: int = 1


class Decide(Message):
    ok: bool = True


class Quote(BaseModel):
    price: int = 1


class Approval(Saga, type="approval"):
    @on(Opened, starts=True)
    def start(self, event, ctx):
        assert event.size < 100

    @on(Decide)
    def decide(self, event, ctx):
        if not event.ok:
            raise ValueError("refused")
        ctx.end()


def pricing(**examples):
    quote = Operation("shop", "quote", Quote, result=Quote, undo="unquote", **examples)

    class Pricing(StepSaga, type="pricing"):
        request: Opened

        @step(quote)
        def first(self):
            return Quote()

        @step(Operation("till", "pay", Quote, undo="repay"), after="first")
        def second(self):
            return Quote(price=100 // self.result(quote).price)

    return Pricing


def only_violation(saga):
    (violation,) = explore(saga).violations
    return violation


def saved(saga, violation):
    from sagalab.lab.explore.scenario_export import to_scenario

    return tomllib.loads(to_scenario(saga, violation).to_toml())


def test_every_example_of_an_event_is_used_and_saved():
    class Both(Approval):
        example_events = (Decide(ok=True), Decide(ok=False))

    violation = only_violation(Both)
    assert violation.rule == "handler-error"
    assert any('Decide {"ok": false} arrives' in line for line in violation.story)
    assert 'Decide: {"ok": false}' in saved(Both, violation)["description"]


def test_every_request_is_used_and_the_scenario_starts_with_the_one_that_fails():
    class Several(Approval):
        example = (Opened(size=1), Opened(size=500))

    assert saved(Several, only_violation(Several))["start"][0]["data"] == {"size": 500}
    assert SagaFixture(Several).when("Opened").history[0].item.message.data == {"size": 1}


def test_every_result_is_used_and_saved():
    explore(pricing(example_results=[Quote(price=1), Quote(price=2)])).check(every_line=True)
    saga = pricing(example_result=Quote(price=1), example_results=[Quote(price=0)])
    violation = only_violation(saga)
    assert "ZeroDivisionError" in violation.detail
    assert {"type": "shop.succeeded", "data": {"price": 0}} in violation.examples
    assert 'shop.succeeded: {"price": 0}' in saved(saga, violation)["description"]


def asking(operation, **attributes):
    class Asking(Saga, type="asking"):
        operations = (operation,)
        example_events = attributes.get("example_events", ())
        heard: list[str] = []

        @on(Opened, starts=True)
        def start(self, event, ctx):
            ctx.send(operation, Quote())

        @on(operation.succeeded, after_end=True)
        @on(operation.failed, after_end=True)
        def outcome(self, event, ctx):
            assert getattr(event, "reason", "") != "fraud"
            self.heard = sorted({*self.heard, event.model_dump_json()})
            ctx.end("answered")

    return Asking


def test_a_participant_repeats_the_result_that_it_chose():
    results = [Quote(price=1), Quote(price=2)]
    saga, heard = (
        asking(Operation("shop", "quote", Quote, result=Quote, example_results=results)),
        set(),
    )
    explore(
        saga, invariants=[lambda now: heard.add(tuple(now.saga.heard))], ignore=["cannot-settle"]
    ).check()
    assert heard == {(), ('{"price":1}',), ('{"price":2}',), ('{"reason":"refused"}',)}


def test_every_failure_is_used_also_one_among_the_example_events():
    class Declined(Event):
        reason: str = ""

    for saga in (
        asking(Operation("shop", "quote", Quote, example_failures=[Failure(reason="fraud")])),
        asking(
            Operation("shop", "quote", Quote, failure=Declined),
            example_events=(Declined(reason="fraud"),),
        ),
    ):
        assert "handler-error" in [violation.rule for violation in explore(saga).violations]


def test_an_example_of_a_subclass_does_not_hide_that_of_its_parent():
    class Overrule(Decide):
        pass

    class Layered(Approval):
        example_events = (Overrule(ok=True), Decide(ok=False))

        @on(Overrule)
        def overrule(self, event, ctx):
            ctx.end()

    assert only_violation(Layered).rule == "handler-error"


def test_a_lone_example_needs_no_tuple():
    class Lone(Approval):
        example_events = Decide(ok=False)

    assert "handler-error" in [violation.rule for violation in explore(Lone).violations]


def test_what_went_unused_fails_the_check():
    class Stray(Message):
        pass

    class Partly(Approval):
        example_events = (Stray(),)
        operations = (Operation("shop", "quote", Quote), Operation("bank", "quote", Quote))

        @deadline("remind", after="1h")
        def remind(self, ctx):
            pass

    report = explore(Partly)
    assert (report.violations, report.exhausted) == ([], False)
    assert set(report.unexplored) == {"Stray", "quote", "quote of shop", "remind"}
    with pytest.raises(AssertionError, match="no handler takes the example Stray"):
        report.check()


def test_a_branch_that_no_example_takes_is_named():
    tracer = sys.gettrace()
    report = explore(Approval)
    line = Approval.decide.__code__.co_firstlineno + 3
    assert report.unreached == [f"Approval.decide in {__file__}, line {line}"]
    assert sys.gettrace() is tracer
    report.check()
    with pytest.raises(AssertionError, match=r"no ordering runs Approval\.decide"):
        report.check(every_line=True)


def test_a_removed_step_is_not_reported_as_unused():
    class Shorter(pricing(example_result=Quote()), version=2):
        @step(Operation("post", "mail", Quote, undo="recall"), removed_in=2)
        def letter(self):
            return Quote()

    explore(Shorter).check(every_line=True)


def test_an_operators_resolution_does_not_count_as_a_way_to_settle():
    class OnlyByHand(Approval):
        example_events = (Resolve(step="x", outcome="failed", evidence="seen"),)

        def decide(self, event, ctx):
            pass

        @on(Resolve)
        def resolve(self, event, ctx):
            ctx.end()

    assert only_violation(OnlyByHand).rule == "cannot-settle"


def test_a_handler_that_exits_is_a_violation():
    class Exits(Approval):
        def decide(self, event, ctx):
            sys.exit(0)

    assert "handler-error" in [violation.rule for violation in explore(Exits).violations]


def test_examples_and_invariants_that_could_not_be_used_are_refused():
    async def never_awaited(now):
        return False

    class OneShot(Approval):
        example_events = iter([Decide(ok=False)])

    with pytest.raises(SagalabError, match="never_awaited would never run"):
        explore(Approval, invariants=[never_awaited])
    with pytest.raises(SagalabError, match="must be a message or a list"):
        explore(OneShot)
    with pytest.raises(SagalabError, match="`example_results` must be a list of Quote"):
        Operation("shop", "quote", Quote, result=Quote, example_results=[Opened()])
