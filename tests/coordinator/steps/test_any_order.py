"""The core under any order and repetition of events, contradictions and operators included."""

import hashlib
import os
import random
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from sagalab.coordinator import Cancel, Resolve, Retry
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.steps.protocol import StepProtocol
from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, PurchaseRequested

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

UNDO = {"payment": "refund", "reservation": "release"}
MESSAGES = [reply.message_type for operation in (CHARGE, RESERVE) for reply in operation.replies]
EVENTS = [*MESSAGES, "timeout", "cancel", "retry", "inquire_after", "escalate_after"]
RESOLUTIONS = [
    Resolve(step=step, outcome=outcome, evidence=evidence)
    for step in UNDO
    for outcome in ("succeeded", "failed", "confirmed")
    for evidence in "ab"
]
events = st.lists(st.sampled_from(EVENTS), max_size=20)
with_operators = st.lists(st.sampled_from([*EVENTS, *RESOLUTIONS, wait("3s")]), max_size=20)


def purchase(*happenings):
    return SagaFixture(Purchase).given(PurchaseRequested(), *happenings)


@seeded
@given(events)
def test_it_agrees_with_the_table_written_out_a_second_time(happenings):
    saga, outcomes, disputed, undos, intent, settled = purchase(), {}, set(), {}, False, None
    for event in happenings:
        subject, _, what = event.partition(".")
        if event in ("timeout", "cancel"):
            intent |= not settled
        elif subject in UNDO and what != "pending":
            intent |= subject not in outcomes and what == "failed"
            if outcomes.setdefault(subject, what) != what:
                disputed.add(subject)
        elif what == "confirmed" and subject in undos:
            undos[subject] = "confirmed"
        for step, outcome in outcomes.items():
            if intent and outcome == "succeeded":
                undos.setdefault(UNDO[step], "due")
        due = sorted(name for name, state in undos.items() if state == "due")
        if len(outcomes) == 2 and not (settled or disputed or due):
            settled = "cancelled" if intent else "completed"
        saga.when(event).then(
            status=settled or ("cancelling" if intent else "pending"),
            due=due,
            unknown=sorted(UNDO.keys() - outcomes.keys()),
            disputed=sorted(disputed),
        )


@seeded
@given(with_operators, st.sampled_from([*MESSAGES, Cancel(), *RESOLUTIONS]))
def test_a_message_that_arrives_twice_in_a_row_changes_nothing_more(happenings, message):
    saga = purchase(*happenings, message)
    before = saga.instance
    assert saga.when(message).then(sent=[]).instance == before


@seeded
@given(with_operators)
def test_nothing_open_is_forgotten_and_nothing_settled_is_open(happenings):
    saga = purchase()
    for happening in happenings:
        seen = saga.when(happening).observed()
        if seen["ended"]:
            assert not (seen["unknown"] or seen["due"]), saga.story()
        else:
            assert seen["scheduled"] or seen["escalated"], saga.story()
        if seen["due"] or (seen["unknown"] and seen["status"] == "cancelling"):
            assert "inquire_after" in seen["scheduled"], saga.story()


@seeded
@given(with_operators)
def test_whatever_has_happened_answers_and_rulings_settle_it(happenings):
    saga = purchase(*happenings, Retry())
    for step in UNDO:
        saga.given(f"{step}.succeeded", Resolve(step=step, outcome="succeeded", evidence="last"))
    saga.given(RESERVE.undone, CHARGE.undone)
    saga.when(*(Resolve(step=step, outcome="confirmed", evidence="last") for step in UNDO))
    saga.then(ended=True, escalated=False, scheduled=[])


class InSetOrder(Purchase):
    """The planted mistake: it sends its commands in the order of a set."""

    class protocol(StepProtocol):
        def advance(self, ctx):
            super().advance(ctx)
            order = list({command.type for command in ctx.commands})
            ctx.commands.sort(key=lambda command: order.index(command.type))


def decisions(saga):
    """All that is stored or sent in 100 histories, which are the same in every process."""
    choose = random.Random(0).choices
    for _ in range(100):
        happenings = choose([*EVENTS, *RESOLUTIONS, wait("3s")], k=20)
        for entry in SagaFixture(saga).given(PurchaseRequested(), *happenings).history:
            yield entry.decision


def test_the_same_records_give_the_same_decisions_whatever_the_hash_order():
    def digests(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, __file__], env=environment).split()

    sound, planted = zip(*map(digests, "123"), strict=True)
    assert len(set(sound)) == 1
    assert len(set(planted)) > 1, "these seeds do not tell one set order from another"


if __name__ == "__main__":
    for saga in (Purchase, InSetOrder):
        print(hashlib.sha256(repr(list(decisions(saga))).encode()).hexdigest())
