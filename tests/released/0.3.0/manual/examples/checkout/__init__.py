"""A marketplace's checkout. `make checkout` serves it; see README.md in this folder."""

from .cards import cards
from .carrier import carrier
from .mailer import mailer
from .stock import stock
from .workflows import Checkout, Shipment

app = [Checkout, Shipment, stock, cards, mailer, carrier]

__all__ = ["Checkout", "Shipment", "app"]
