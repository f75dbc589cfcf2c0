"""A marketplace's checkout."""

from .workflows import Checkout, Shipment

__all__ = ["Checkout", "Shipment"]
