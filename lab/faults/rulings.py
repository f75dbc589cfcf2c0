"""The `resolve` fault: an operator makes compensations by hand, and sees to what comes of it."""

from ...coordinator import Verdict
from ...coordinator.steps.saga_of_steps import SagaOfSteps
from ...coordinator.storage import queries
from ...shared.wire.messages import is_undo_id, saga_addressed, step_of
from ..reading.view import LabView
from ..wording import counted

_SAGAS_MAX = 4


class Rulings:
    def __init__(self, view: LabView) -> None:
        # By saga type and id: the steps whose compensations it has tried to confirm.
        self.steps: dict[tuple[str, str], set[str]] = {}
        self._view = view

    async def undo_by_hand(self) -> str:
        view, confirmed = self._view, 0
        for saga_type in view.saga_types:
            if issubclass(view.saga_class(saga_type), SagaOfSteps):
                cancelling = queries.sagas(status="cancelling", limit=_SAGAS_MAX)
                for saga in (await view.ask_saga(saga_type, cancelling))["sagas"]:
                    confirmed += await self._undo(saga_type, saga["id"])
        return f"confirmed {counted(confirmed, 'compensation')}"

    async def close_disputes(self) -> int:
        """A participant may have run a compensation too. Returns how many it has closed."""
        closed = 0
        for saga_type, saga_id in [*self.steps]:
            disputed = queries.sagas(ids=[saga_id], disputed=True)
            if (await self._view.ask_saga(saga_type, disputed))["sagas"]:
                closed += await self._confirm(saga_type, saga_id, "the second one is taken back")
        return closed

    async def _undo(self, saga_type: str, saga_id: str) -> int:
        """A key's release and a child's cancel are nothing that a hand could do."""
        saga = await self._view.ask_saga(saga_type, queries.saga(id=saga_id))
        steps = {
            step_of(sent["operation_id"])
            for row in (saga["history"] if saga else ())
            for sent in row["sent"]
            if is_undo_id(sent["operation_id"]) and not saga_addressed(sent["to"])
        }
        if not steps:
            return 0
        self.steps.setdefault((saga_type, saga_id), set()).update(steps)
        return await self._confirm(saga_type, saga_id, "undone by hand")

    async def _confirm(self, saga_type: str, saga_id: str, evidence: str) -> int:
        resolve = self._view.client.resolve
        receipts = [
            await resolve(saga_type, saga_id, step, "confirmed", evidence=evidence)
            for step in sorted(self.steps[saga_type, saga_id])
        ]
        return sum(receipt.verdict == Verdict.APPLIED for receipt in receipts)
