"""An app that mostly waits, for measuring how a simulation skips time."""

from ...coordinator import Flow, Workflow
from ...services.payment import payment
from ...shared import Message
from ...shared.contracts.purchase import CHARGE, Charge


class Signed(Message):
    pass


class Tenancy(Workflow, type="tenancy", version=1):
    request: Signed
    operations = (CHARGE,)

    async def run(self, flow: Flow) -> None:
        for month in range(12):
            await flow.sleep(f"month-{month}", "30d")
            await flow.step(f"rent-{month}", CHARGE, Charge(amount_cents=900))


app = [Tenancy, payment]
