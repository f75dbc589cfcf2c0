"""Messages that reach a business key or a child long after they were sent."""

from dataclasses import replace

from sagalab.coordinator import Flow, Key, StepRefused, Workflow
from sagalab.coordinator.core.decide import decide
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


def after(saga, saga_id, *messages, instance=None):
    for kind, data, fields in messages:
        decision = decide(saga, saga_id, instance, envelope(kind, saga_id, data, **fields), 1)
        instance = decision.instance
    return decision


def test_the_expiry_of_an_earlier_message_does_not_drop_a_later_one():
    key = Key(number="1").id
    waiting = after(
        Claiming,
        key,
        ("note", {"text": "first"}, {}),
        ("key.claim", {"number": "1"}, CLAIM),
        ("key.release", {}, UNDO),
        ("note", {"text": "second"}, {}),
    ).instance
    stale = after(Claiming, key, ("timer.key-expiry", {}, {"arming": 1}), instance=waiting)
    assert stale.verdict == "rejected" and "second" in stale.instance.state


def test_a_key_that_a_refused_claim_wins_later_is_released():
    refused = [("go", {}, {}), ("key.failed", {"reason": "taken"}, CLAIM)]
    decision = after(Claiming, "s", *refused, ("key.succeeded", {"messages": []}, CLAIM))
    assert [command.type for command in decision.commands] == ["key.release"]


def test_a_pruned_child_does_not_claim_to_have_succeeded():
    child, start = child_id("w/s/k"), ("child.c", {}, CLAIM)
    undone = after(Child, child, start, ("child.c.cancel", {}, UNDO)).instance
    assert not after(Child, child, start, instance=replace(undone, state=None)).commands
