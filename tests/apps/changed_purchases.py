"""The purchase with one more step, added carelessly and carefully."""

from sagalab.coordinator import step
from sagalab.coordinator.sagas import Purchase
from sagalab.shared.contracts.purchase import CHARGE, Charge


class ChargesTwice(Purchase):
    @step(CHARGE, after="payment")
    def tip(self):
        return Charge(amount_cents=100)


class TipsFromNowOn(Purchase, version=2):
    @step(CHARGE, after="payment", since=2)
    def tip(self):
        return Charge(amount_cents=100)
