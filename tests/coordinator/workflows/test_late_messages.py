"""Messages that reach a business key or a child long after they were sent."""

from apps.planted_workflows import Room

from sagalab.coordinator import Flow, Key, StepRefused, Workflow
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.state import SagaState
from sagalab.coordinator.processing.offline import envelope
from sagalab.coordinator.workflows.children import child_id
from sagalab.shared import Message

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


def test_a_resend_that_comes_after_its_release_is_forgotten_takes_nothing():
    key, claim = Key(number="1").id, ("key.claim", {"number": "1"})
    held = [(*claim, CLAIM | {"sentus": 1}), ("key.release", {}, UNDO | {"sentus": 3})]
    fenced = [("inquire", {}, {"operationid": f"w/{n}/k", "sentus": 4 + n}) for n in range(100)]
    late = after(Claiming, key, *held, *fenced, (*claim, CLAIM | {"sentus": 2}))
    assert (late.verdict, late.commands) == ("duplicate", [])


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
