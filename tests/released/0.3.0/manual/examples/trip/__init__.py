"""Book a flight, a hotel and a car, and pay for them: `sagalab run examples/trip.toml`."""

from .bookings import cars, flights, hotels
from .payments import payments
from .saga import Trip

app = [Trip, flights, hotels, cars, payments]

__all__ = ["Trip", "app"]
