"""Messages that reach a business key or a child long after they were sent."""

from collections import defaultdict

import pytest
from apps.planted_workflows import Room

from sagalab.coordinator import Flow, Key, StepRefused, Workflow
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.records import Item, Record
from sagalab.coordinator.core.state import SagaState
from sagalab.coordinator.processing.batch import Addresser
from sagalab.coordinator.processing.offline import envelope
from sagalab.coordinator.workflows.children import child_id
from sagalab.coordinator.workflows.function import RESULT
from sagalab.shared import Message
from sagalab.shared.partitions import Partition
from sagalab.shared.wire.subjects import Names

CLAIM = {"operationid": "w/s/k"}
UNDO = {"operationid": "w/s/k/undo", "undoes": "w/s/k"}


class Go(Message, type="go"):
    pass


class Note(Message, type="note"):
    text: str = ""


class Claiming(Workflow, type="w", version=1):
    request: Go
    receives = (Note,)

    async def run(self, flow: Flow) -> int:
        try:
            await flow.correlate("k", number="1")
        except StepRefused:
            return 0
        return 1


class Child(Workflow, type="c", version=1):
    request: Go

    async def run(self, flow: Flow) -> int:
        return 1


def after(saga, saga_id, *messages, state=None):
    state = state or SagaState()
    for kind, data, fields in messages:
        decision = decide(saga, saga_id, state, envelope(kind, saga_id, data, **fields), 1)
    return decision


def test_the_expiry_of_an_earlier_message_does_not_drop_a_later_one():
    key = Key(number="1").id
    waiting = SagaState()
    after(
        Claiming,
        key,
        ("note", {"text": "first"}, {}),
        ("key.claim", {"number": "1"}, CLAIM),
        ("key.release", {}, UNDO),
        ("note", {"text": "second"}, {}),
        state=waiting,
    )
    stale = after(Claiming, key, ("timer.key-expiry", {}, {"arming": 1}), state=waiting)
    assert stale.verdict == "rejected" and "second" in waiting.parts["fields"]


class Log:
    """The test chooses which of the messages that are sent arrive, and when."""

    def __init__(self):
        self.states, self.time_us = defaultdict(SagaState), 0

    def take(self, message):
        self.time_us += 1
        item = Item(Record(1, self.time_us, b""), message.subject, message)
        decision = decide(Claiming, item.saga, self.states[item.saga], message, self.time_us)
        addresser = Addresser(Names("test"), Partition("w", 0), lambda saga_type: 1)
        return [sent.envelope() for sent in addresser.address(item, decision, None)]

    def follow(self, *messages):
        for message in messages:
            self.follow(*self.take(message))

    def claim(self, saga_id):
        (claim,) = self.take(envelope("go", saga_id, {}))
        return claim

    def resend(self, saga_id):
        arming = self.states[saga_id].arming_of("resend_after").number
        (copy,) = self.take(envelope("resend_after", saga_id, {}, arming=arming))
        return copy

    def returned(self, saga_id):
        return RESULT.get(self.states[saga_id].parts)["value"]


@pytest.mark.parametrize("is_refused", [True, False])
def test_a_late_resend_of_a_claim_that_the_key_has_forgotten_takes_nothing(is_refused):
    log = Log()
    grant = log.take(log.claim("first")) if is_refused else []
    claim, others = log.claim("s"), [log.claim(f"other-{n}") for n in range(100)]
    late = log.resend("s")
    log.follow(claim, *others, *grant)
    log.take(late)  # Its saga never hears of this, as when it is pruned.
    log.follow(log.claim("next"))
    assert (log.returned("s"), log.returned("next")) == (int(not is_refused), 1)


@pytest.mark.parametrize("clock_error_us", [0, 3_600_000_000])
def test_a_claim_that_was_lost_while_the_key_forgot_later_ones_is_made_anew_once(clock_error_us):
    log = Log()
    log.claim("s")
    log.time_us += clock_error_us
    for number in range(101):
        log.follow(log.claim(f"other-{number}"))
    log.time_us -= clock_error_us
    doubts = [answer for _ in range(2) for answer in log.take(log.resend("s"))]
    (renewed,) = (claim for doubt in doubts for claim in log.take(doubt))
    (grant,) = log.take(renewed)
    assert grant.type == "key.succeeded"
    log.follow(grant)
    assert log.returned("s") == 1


def test_a_key_that_a_refused_claim_wins_later_is_released():
    refused = [("go", {}, {}), ("key.failed", {"reason": "taken"}, CLAIM)]
    decision = after(Claiming, "s", *refused, ("key.succeeded", {"messages": []}, CLAIM))
    assert [command.type for command in decision.commands] == ["key.release"]


def test_a_pruned_child_does_not_claim_to_have_succeeded():
    child, start = child_id("w/s/k"), ("child.c", {}, CLAIM)
    undone = after(Child, child, start, ("child.c.cancel", {}, UNDO)).instance
    assert not after(Child, child, start, state=SagaState(undone)).commands


def test_a_child_that_a_ruling_has_reopened_gives_no_result_that_it_lacks():
    child, start = child_id("w/s/k"), ("child.room", {}, CLAIM)
    room = {"operationid": f"room/{child}/room"}
    ruling = {"step": "room", "outcome": "succeeded", "evidence": "it is in the ledger"}
    disputed = [("hire.failed", {}, room), ("hire.succeeded", {"number": "1"}, room)]
    repeat = after(Room, child, start, *disputed, ("resolve", ruling, {}), start)
    assert (repeat.instance.standing.status, repeat.commands) == ("cancelling", [])
