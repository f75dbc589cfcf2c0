"""The purchase as it is often written. It loses money, which the audit and the explorer show."""

from typing import Any

from .. import Context, Outcome, Progress, Verdict
from ..steps.protocol import StepProtocol
from .purchase import Purchase


class NaiveProtocol(StepProtocol):
    def on_timeout(self, ctx: Context) -> Verdict:
        for step in self.calls.steps.values():
            if step.outcome is Outcome.UNKNOWN:
                self.learn(step, Outcome.FAILED, ctx)  # The mistake: silence is no evidence.
        return super().on_timeout(ctx)

    def on_outcome(
        self, step: Progress, outcome: Outcome, result: dict[str, Any] | None, ctx: Context
    ) -> Verdict:
        if step.outcome not in (Outcome.UNKNOWN, outcome):
            return ctx.reject(f"{step.key} is already recorded as {step.outcome}")
        return super().on_outcome(step, outcome, result, ctx)


class NaivePurchase(Purchase):
    protocol = NaiveProtocol
