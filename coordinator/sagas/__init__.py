"""The shipped sagas, written on the public API alone."""

from .naive_purchase import NaivePurchase
from .purchase import Purchase
from .transfer import Transfer
from .workflow_purchase import WorkflowPurchase

__all__ = ["NaivePurchase", "Purchase", "Transfer", "WorkflowPurchase"]
