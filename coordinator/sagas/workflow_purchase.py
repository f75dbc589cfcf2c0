"""The purchase, written as a workflow. It decides exactly as `Purchase` does."""

from ...shared.contracts.purchase import CHARGE, RESERVE, Charge, PurchaseRequested, Reserve
from .. import Flow, Workflow


class WorkflowPurchase(Workflow, type="purchase", version=1, timeout="2s"):
    request: PurchaseRequested
    operations = (RESERVE, CHARGE)

    async def run(self, flow: Flow) -> None:
        order = self.request
        await flow.all(
            [
                flow.step("reservation", RESERVE, Reserve(quantity=order.quantity)),
                flow.step("payment", CHARGE, Charge(amount_cents=order.amount_cents)),
            ]
        )
