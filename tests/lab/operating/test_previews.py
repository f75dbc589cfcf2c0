"""What ties an operator's message to its preview."""

from sagalab.coordinator import Cancel, Resolve
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.testing import SagaFixture
from sagalab.shared.contracts.purchase import PurchaseRequested


def ruling(outcome, evidence, **condition):
    return Resolve(step="payment", outcome=outcome, evidence=evidence, **condition)


def test_a_ruling_does_not_replace_one_that_its_author_has_not_seen():
    saga = SagaFixture(Purchase).given(PurchaseRequested(), Cancel())
    saga.when(ruling("succeeded", "the bank rang", replaces="")).then(verdict="applied")
    saga.when(ruling("failed", "a guess", replaces="")).then(verdict="rejected", due=["refund"])
    correction = ruling("failed", "another customer", replaces="succeeded: the bank rang")
    saga.when(correction).then(verdict="applied", due=[])
    saga.when(correction).then(verdict="duplicate")
