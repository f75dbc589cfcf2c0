"""The sample workflows, beside one whose function fails and the loans that park on a record."""

import poisoned_loans
import workflows
from workflows import PAY, Fee, Inventory

from sagalab.coordinator import Flow, Workflow


class Raffle(Workflow, type="raffle"):
    request: Inventory
    operations = (PAY,)

    async def run(self, flow: Flow) -> float:
        await flow.step("prize", PAY, Fee())
        return 100 / self.request.count


app = [*workflows.app, Raffle, *poisoned_loans.poisoned]
