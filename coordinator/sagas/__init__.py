"""The shipped sagas, written on the public API alone."""

from .naive_purchase import NaivePurchase
from .purchase import Purchase
from .transfer import Transfer

__all__ = ["NaivePurchase", "Purchase", "Transfer"]
