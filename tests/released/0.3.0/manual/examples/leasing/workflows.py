"""A lease holds the deposit. Its child bills the months, and commits each one."""

from itertools import count

from sagalab.coordinator import Abort, Flow, StepRefused, Workflow
from sagalab.shared import Nothing

from .contracts import (
    BOOK,
    CHARGE,
    DEPOSIT_CENTS,
    END,
    OPEN,
    RENT_CENTS,
    RENTAL,
    RETURN_DEPOSIT,
    SET_PLAN,
    Booking,
    ChangePlan,
    Charge,
    Deposit,
    Ending,
    Leave,
    NewPlan,
    Quote,
    Rental,
    Terms,
)


class Months(Workflow, type="months", version=1):
    """One round for each month.

    It ends by `Abort` and never returns. A child that has committed and then returned cannot be
    undone, so a cancel of the lease at that moment would need an operator.
    """

    request: Rental
    operations = (CHARGE, BOOK, SET_PLAN)
    receives = (ChangePlan, Leave)
    example = RENTAL

    async def run(self, flow: Flow) -> None:
        lease, terms, began = self.request.lease, self.request.terms, self.request.began
        await flow.correlate("lease", lease=lease)
        rent = RENT_CENTS[terms.plan]
        await flow.step("rent", CHARGE, Charge(card=terms.rent_card, amount_cents=rent))
        booking = Booking(lease=lease, text=f"Rent for month {flow.round}", cents=rent)
        await flow.step("booking", BOOK, booking)
        await flow.commit("paid")

        due, is_last = began + flow.round * terms.month, flow.round >= terms.months
        for n in count():
            news = await flow.receive(f"news-{n}", (ChangePlan, Leave), until=due)
            if news is None:
                break
            if not isinstance(news, ChangePlan):
                raise Abort("the customer has left")
            if is_last:
                flow.reply(news, None)
                continue
            terms = terms.model_copy(update={"plan": news.plan})
            new_plan = NewPlan(lease=lease, plan=terms.plan)
            await flow.step(f"plan-{n}", SET_PLAN, new_plan, harmless=True)
            flow.reply(news, Quote(rent_cents=RENT_CENTS[terms.plan], from_month=flow.round + 1))

        if is_last:
            raise Abort("the term is over")
        await flow.continue_as_new(Rental(lease=lease, terms=terms, began=began))


class Leasing(Workflow, type="lease", version=1):
    """It never commits, so a cancel in any month refunds the deposit and cancels the row."""

    request: Terms
    operations = (OPEN, CHARGE, BOOK, RETURN_DEPOSIT, END)
    children = (Months,)
    example = RENTAL.terms

    async def run(self, flow: Flow) -> None:
        lease, terms = flow.saga_id, self.request
        await flow.step("open", OPEN, Nothing())
        charge = Charge(card=terms.deposit_card, amount_cents=DEPOSIT_CENTS)
        paid = await flow.step("deposit", CHARGE, charge)
        await flow.step("booking", BOOK, Booking(lease=lease, text="Deposit", cents=DEPOSIT_CENTS))

        rental = Rental(lease=lease, terms=terms, began=await flow.now("began"))
        try:
            await flow.child("months", Months, rental)
        except StepRefused as stopped:  # The customer left, the term is over, or a rent declined.
            deposit = Deposit(charge_id=paid.id, amount_cents=DEPOSIT_CENTS)
            await flow.step("return", RETURN_DEPOSIT, deposit, point_of_no_return=True)
            await flow.step("end", END, Ending(reason=stopped.reason))
