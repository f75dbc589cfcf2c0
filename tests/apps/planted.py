"""Copies of the purchase saga, each with one bug that the explorer must find."""

from sagalab.coordinator import Cancel, Outcome, Undo, Verdict, on
from sagalab.coordinator.sagas import Purchase
from sagalab.shared.contracts.purchase import CHARGE, Charge


class ClosesWhenNothingIsDue(Purchase):
    def settlement(self):
        if self.cancelling and not any(p.undo is Undo.DUE for p in self.steps.values()):
            return "cancelled"
        return super().settlement()


class NoRefundForALateSuccess(Purchase):
    def on_outcome(self, step, outcome, result, ctx):
        verdict = super().on_outcome(step, outcome, result, ctx)
        if verdict is Verdict.LATE and step == "payment":
            self.steps[step].undo = Undo.CONFIRMED
        return verdict


class TimeoutCancelsACompletedPurchase(Purchase):
    def advance(self, ctx):
        super().advance(ctx)
        if self.settled == "completed":
            ctx.schedule("timeout")

    def on_timeout(self, ctx):
        self.settled = None
        ctx.reopen()
        return super().on_timeout(ctx)


class RefundsBlindly(Purchase):
    def _compensate(self, ctx):
        for name, progress in self.steps.items():
            if progress.undo is Undo.NOT_DUE and progress.outcome is not Outcome.FAILED:
                progress.undo = Undo.DUE
                self._send_undo(self._saga_plan.steps[name], ctx)


class NeverInquires(Purchase):
    def on_inquire_after(self, ctx):
        pass


class TakesAFailedRefundForDone(Purchase):
    def on_reply(self, event, ctx):
        if ctx.message.type == "refund.failed":
            self.on_undone("payment", ctx)
            self.advance(ctx)
        return super().on_reply(event, ctx)


class RaisesOnADuplicate(Purchase):
    def on_outcome(self, step, outcome, result, ctx):
        assert self.steps[step].outcome is Outcome.UNKNOWN, "it cannot arrive twice"
        return super().on_outcome(step, outcome, result, ctx)


class CompletesOnAnyOutcome(Purchase):
    def learn(self, step, outcome, ctx):
        super().learn(step, Outcome.SUCCEEDED if step == "reservation" else outcome, ctx)


class ChargesAgainUnderANewId(Purchase):
    def on_timeout(self, ctx):
        ctx.send(CHARGE, Charge(amount_cents=self.request.amount_cents), step="payment~2")
        return super().on_timeout(ctx)


class CancelsFromTheStart(Purchase):
    def on_start(self, event, ctx):
        super().on_start(event, ctx)
        self.on_timeout(ctx)


class CancelSkipsTheRefund(Purchase):
    @on(Cancel)
    def on_cancel(self, event, ctx):
        if self.steps["reservation"].outcome is Outcome.FAILED:
            if self.steps["payment"].undo is Undo.DUE:
                ctx.end("cancelled")
            return None
        return super().on_cancel(event, ctx)


def never_refunds(snapshot):
    return "refund" not in snapshot.sent
