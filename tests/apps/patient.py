"""The purchase's steps under classes with no timeout, and with a long one."""

from sagalab.coordinator import Flow, Workflow
from sagalab.services.payment import payment
from sagalab.shared.contracts.purchase import CHARGE, Charge, PurchaseRequested


class Plain(Workflow, type="plain"):
    request: PurchaseRequested
    operations = (CHARGE,)

    async def run(self, flow: Flow) -> None:
        await flow.step("charge", CHARGE, Charge(amount_cents=self.request.amount_cents))


class Patient(Plain, type="patient", timeout="1h"):
    pass


app = [Plain, Patient, payment]
