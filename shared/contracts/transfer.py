"""What the transfer saga and the bank say to each other."""

from pydantic import BaseModel

from ..values import Id
from ..wire.messages import Operation, SourcedEvent
from .purchase import Cents


class TransferRequested(SourcedEvent):
    transfer_id: Id
    source: Id = "alice"
    target: Id = "bob"
    amount_cents: Cents = 2500


class Posting(BaseModel):
    account: Id
    amount_cents: Cents


class DebitConfirmed(SourcedEvent):
    account: Id
    amount_cents: Cents


class CreditConfirmed(SourcedEvent):
    account: Id
    amount_cents: Cents


class DebitPaidBack(SourcedEvent):
    account: Id
    amount_cents: Cents


class TransferFailed(SourcedEvent):
    reason: str = ""


REQUEST_TRANSFER = Operation(
    "bank",
    "request-transfer",
    TransferRequested,
    result=TransferRequested,
    outcomes="request-transfer",
    example=TransferRequested(transfer_id="t-1"),
    example_result=TransferRequested(transfer_id="t-1"),
)
DEBIT = Operation(
    "bank",
    "debit",
    Posting,
    result=DebitConfirmed,
    failure=TransferFailed,
    outcomes="debit",
    undo="payback",
    example=Posting(account="alice", amount_cents=2500),
    example_result=DebitConfirmed(account="alice", amount_cents=2500),
)
CREDIT = Operation(
    "bank",
    "credit",
    Posting,
    result=CreditConfirmed,
    failure=TransferFailed,
    outcomes="credit",
    example=Posting(account="bob", amount_cents=2500),
    example_result=CreditConfirmed(account="bob", amount_cents=2500),
)
