"""The purchase saga as it might be after a careless or a careful change."""

from sagalab.coordinator import Outcome, upgrade
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.steps.protocol import StepProtocol


class ThrowsOnSeven(Purchase):
    def on_start(self, event, ctx):
        if ctx.saga_id == "p-7":
            raise ZeroDivisionError("a bug that only p-7 meets")
        return super().on_start(event, ctx)


class CancelsEverything(Purchase):
    class protocol(StepProtocol):
        def on_outcome(self, step, outcome, result, ctx):
            return super().on_outcome(step, Outcome.FAILED, result, ctx)


class GainedAField(Purchase):
    currency: str

    @classmethod
    def create(cls, event):
        return cls(request=event, currency="USD")


class Upgraded(GainedAField, version=2):
    @staticmethod
    @upgrade(from_version=1)
    def assume_euros(state):
        return {**state, "currency": "EUR"}
