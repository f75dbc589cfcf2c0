"""The purchase as it is often written. It loses money, which the audit and the explorer show."""

from typing import Any

from .. import Context, Outcome, Verdict
from .purchase import Purchase


class NaivePurchase(Purchase):
    def on_timeout(self, ctx: Context) -> Verdict:
        for step, progress in self.steps.items():
            if progress.outcome is Outcome.UNKNOWN:
                self.learn(step, Outcome.FAILED, ctx)  # The mistake: silence is no evidence.
        return super().on_timeout(ctx)

    def on_outcome(
        self, step: str, outcome: Outcome, result: dict[str, Any] | None, ctx: Context
    ) -> Verdict:
        if self.steps[step].outcome not in (Outcome.UNKNOWN, outcome):
            return ctx.reject(f"{step} is already recorded as {self.steps[step].outcome}")
        return super().on_outcome(step, outcome, result, ctx)
