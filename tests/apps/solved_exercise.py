"""The exercise, finished: the whole protocol on the plain `Saga` API."""

from sagalab.coordinator import Cancel, Saga, Standing, deadline, on
from sagalab.shared.contracts.purchase import CHARGE, RESERVE, Charge, PurchaseRequested, Reserve

OPERATIONS = {"reservation": RESERVE, "payment": CHARGE}


class Solved(Saga, type="purchase"):
    operations = (RESERVE, CHARGE)

    outcomes: dict[str, str] = {"reservation": "unknown", "payment": "unknown"}
    undos: dict[str, str] = {"reservation": "", "payment": ""}
    status: str = "pending"
    disputed: bool = False

    @on(PurchaseRequested, starts=True)
    def requested(self, event, ctx):
        ctx.send(RESERVE, Reserve(quantity=event.quantity), step="reservation")
        ctx.send(CHARGE, Charge(amount_cents=event.amount_cents), step="payment")
        ctx.schedule("timeout")

    @on(RESERVE.succeeded)
    @on(RESERVE.failed)
    @on(CHARGE.succeeded)
    @on(CHARGE.failed)
    def outcome(self, event, ctx):
        step, outcome = ctx.message.type.split(".")
        if self.outcomes[step] == "unknown":
            self.outcomes[step] = outcome
            self.advance(ctx, cancel=outcome == "failed")
        self.disputed |= self.outcomes[step] != outcome

    @deadline("timeout", after="2s")
    def timed_out(self, ctx):
        self.advance(ctx, cancel=True)

    @on(Cancel)
    def cancel(self, event, ctx):
        self.advance(ctx, cancel=True)

    @on(RESERVE.undone)
    @on(CHARGE.undone)
    def confirmed(self, event, ctx):
        step = "payment" if ctx.message.type == "refund.confirmed" else "reservation"
        if self.undos[step]:
            self.undos[step] = "confirmed"
            self.advance(ctx)

    @deadline("follow_up", after="1s")
    def follow_up(self, ctx):
        for step, operation in OPERATIONS.items():
            if self.outcomes[step] == "unknown":
                ctx.inquire(operation, step=step)
            if self.undos[step] == "due":
                ctx.undo(operation, step=step)
        ctx.schedule("follow_up")

    def advance(self, ctx, cancel=False):
        if cancel and self.status == "pending":
            self.status = "cancelling"
            ctx.schedule("follow_up")
        for step, operation in OPERATIONS.items():
            is_owed = self.status == "cancelling" and self.outcomes[step] == "succeeded"
            if is_owed and not self.undos[step]:
                self.undos[step] = "due"
                ctx.undo(operation, step=step)
        waits = "unknown" in self.outcomes.values() or "due" in self.undos.values()
        if not (waits or self.disputed):
            ctx.end("completed" if self.status == "pending" else "cancelled")

    def standing(self):
        return Standing(status=self.status)
