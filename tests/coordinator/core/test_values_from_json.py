"""The core reads messages as JSON, and knows a start that release 0.1.0 has fingerprinted."""

from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from sagalab.coordinator import Resolve, Saga, StepSaga, on, step
from sagalab.coordinator.core.decide import decide
from sagalab.coordinator.core.state import SagaState
from sagalab.coordinator.processing.offline import envelope
from sagalab.coordinator.testing import SagaFixture
from sagalab.shared import Message, Operation
from sagalab.shared.wire.envelope import fingerprint

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Asked(Message, strict=True):
    at: datetime = NOON
    tags: set[str] = set()


class Slot(BaseModel, strict=True):
    at: datetime


HOLD = Operation("diary", "hold", Slot, result=Slot, undo="free", example_result=Slot(at=NOON))
REMIND = Operation("diary", "remind", Slot, undo="forget", outcomes="reminder")


class Visit(StepSaga, type="visit"):
    request: Asked

    @step(HOLD)
    def hold(self):
        return Slot(at=self.request.at)

    @step(REMIND, after=["hold"])
    def remind(self):
        return self.result(HOLD)


class Forgetful(Saga, type="forgetful"):
    @on(Asked, starts=True)
    def asked(self, event, ctx):
        pass


BY_HAND = Resolve(
    step="hold", outcome="succeeded", evidence="seen", result={"at": "2030-01-01T12:00:00Z"}
)


@pytest.mark.parametrize("success", [HOLD.succeeded, BY_HAND])
def test_strict_requests_and_results_arrive(success):
    SagaFixture(Visit).given(Asked(tags={"a"})).when(success).then(sent=[Slot(at=NOON)])


@pytest.mark.parametrize(
    ("saga", "count", "is_known"), [(Forgetful, 5, True), (Visit, 30, True), (Forgetful, 30, False)]
)
def test_a_start_that_the_release_fingerprinted_is_repeated(saga, count, is_known):
    def start(before, tags):
        return decide(saga, "s-1", before, envelope("Asked", "s-1", {"tags": tags}), 0)

    tags = [f"tag-{number:02}" for number in range(count)]
    stored = SagaState()
    start(stored, tags).instance.starts = {"Asked": fingerprint({"tags": tags[::-1]})}
    repeat = start(stored, tags)
    if is_known:
        assert repeat.verdict == "duplicate"
        assert "other data" in start(stored, [*tags[1:], "another"]).note
    else:
        assert repeat.verdict == "rejected"
        assert "other data" not in repeat.note
