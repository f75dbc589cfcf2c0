"""Reserve the stock and charge the card, in parallel."""

from ...shared.contracts.purchase import CHARGE, RESERVE, Charge, PurchaseRequested, Reserve
from .. import StepSaga, step


class Purchase(StepSaga, type="purchase", version=1, timeout="2s"):
    request: PurchaseRequested

    @step(RESERVE)
    def reservation(self) -> Reserve:
        return Reserve(quantity=self.request.quantity)

    @step(CHARGE)
    def payment(self) -> Charge:
        return Charge(amount_cents=self.request.amount_cents)
