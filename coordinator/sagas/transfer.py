"""Debit one account, then credit another. A failed credit pays the debit back."""

from ...shared.contracts.transfer import CREDIT, DEBIT, REQUEST_TRANSFER, Posting, TransferRequested
from .. import StepSaga, step


class Transfer(StepSaga, type="transfer", version=1, timeout="2s"):
    request: TransferRequested

    id_field = "transfer_id"
    started_through = REQUEST_TRANSFER
    example = REQUEST_TRANSFER.example

    @step(DEBIT)
    def debit(self) -> Posting:
        return Posting(account=self.request.source, amount_cents=self.request.amount_cents)

    @step(CREDIT, after="debit", point_of_no_return=True)
    def credit(self) -> Posting:
        return Posting(account=self.request.target, amount_cents=self.request.amount_cents)

    def at_risk_cents(self) -> int:
        # Both steps move the same money.
        return min(super().at_risk_cents(), self.request.amount_cents)
