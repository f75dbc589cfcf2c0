"""Copies of the purchase saga, each with one bug in its protocol that the explorer must find."""

from unittest.mock import patch

from sagalab.coordinator import Outcome, Undo, Verdict
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.steps import replies
from sagalab.coordinator.steps.moves import STEP_STATES, Phase, StepState
from sagalab.coordinator.steps.protocol import StepProtocol
from sagalab.shared.contracts.purchase import CHARGE, Charge


def force(protocol, step, state):
    """A move that the engine's tables do not allow."""
    with patch.dict(STEP_STATES, {step.state: {state: "a bug"}}):
        protocol.calls.change(step, state=state)


class ClosesWhenNothingIsDue(Purchase):
    class protocol(StepProtocol):
        def can_settle(self):
            is_cancelling = self.course.intends_to_cancel
            return (is_cancelling and not self.calls.undo_due) or super().can_settle()


class NoRefundForALateSuccess(Purchase):
    class protocol(StepProtocol):
        def on_outcome(self, step, outcome, result, ctx):
            verdict = super().on_outcome(step, outcome, result, ctx)
            if verdict is Verdict.LATE and step.key == "payment" and step.stands:
                self.calls.change(step, state=StepState.UNDONE)
            return verdict


class TimeoutCancelsACompletedPurchase(Purchase):
    class protocol(StepProtocol):
        def advance(self, ctx):
            super().advance(ctx)
            if self.course.phase is Phase.COMPLETED:
                ctx.schedule("timeout")

        def on_timeout(self, ctx):
            if self.course.is_settled:
                self.reopen(ctx)
            return super().on_timeout(ctx)


class RefundsBlindly(Purchase):
    class protocol(StepProtocol):
        def compensate(self, ctx):
            for step in self.calls.steps.values():
                if step.undo is Undo.NOT_DUE and step.outcome is not Outcome.FAILED:
                    force(self, step, StepState.UNDO_DUE)
                    self.send_undo(step, ctx)


class NeverInquires(Purchase):
    class protocol(StepProtocol):
        def on_inquire_after(self, ctx):
            pass


class TakesAFailedRefundForDone(Purchase):
    class protocol(StepProtocol):
        def on_reply(self, event, ctx):
            if ctx.message.type == "refund.failed":
                replies.on_undone(self, self.calls.steps["payment"], ctx)
                self.advance(ctx)
            return super().on_reply(event, ctx)


class RaisesOnADuplicate(Purchase):
    class protocol(StepProtocol):
        def on_outcome(self, step, outcome, result, ctx):
            assert step.outcome is Outcome.UNKNOWN, "it cannot arrive twice"
            return super().on_outcome(step, outcome, result, ctx)


class CompletesOnAnyOutcome(Purchase):
    class protocol(StepProtocol):
        def learn(self, step, outcome, ctx, **more):
            outcome = Outcome.SUCCEEDED if step.key == "reservation" else outcome
            super().learn(step, outcome, ctx, **more)


class ChargesAgainUnderANewId(Purchase):
    class protocol(StepProtocol):
        def on_timeout(self, ctx):
            charge = Charge(amount_cents=self.view().request.amount_cents)
            ctx.send(CHARGE, charge, step="payment~2")
            return super().on_timeout(ctx)


class CancelsFromTheStart(Purchase):
    class protocol(StepProtocol):
        def on_start(self, event, ctx):
            super().on_start(event, ctx)
            self.on_timeout(ctx)


class CancelSkipsTheRefund(Purchase):
    class protocol(StepProtocol):
        def on_cancel(self, event, ctx):
            if self.calls.steps["reservation"].outcome is Outcome.FAILED:
                if self.calls.steps["payment"].undo is Undo.DUE:
                    ctx.end("cancelled")
                return None
            return super().on_cancel(event, ctx)


def never_refunds(snapshot):
    return "refund" not in snapshot.sent
