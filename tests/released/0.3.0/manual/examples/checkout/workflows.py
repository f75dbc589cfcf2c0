"""A marketplace's checkout, with a shipment for each seller."""

from sagalab.coordinator import Abort, Flow, StepRefused, Workflow

from .contracts import (
    AUTHORISE,
    BUY_LABEL,
    CAPTURE,
    LARGE_ORDER,
    MAIL,
    PARCEL,
    RESERVE,
    SMALL_ORDER,
    ChangeAddress,
    Collected,
    Decision,
    Mail,
    OrderPlaced,
    Parcel,
    Placed,
    Shipped,
)

APPROVAL_ABOVE_CENTS = 1000_00


class Shipment(Workflow, type="shipment", version=1):
    request: Parcel
    operations = (BUY_LABEL,)
    receives = (Collected,)

    example = PARCEL
    example_events = (Collected(depot="Leeds"),)

    async def run(self, flow: Flow) -> Shipped:
        label = await flow.step("label", BUY_LABEL, self.request)
        # The carrier knows the parcel only by this number.
        await flow.correlate("tracking", tracking=label.tracking)
        collected = await flow.receive("collection", Collected)
        return Shipped(tracking=label.tracking, depot=collected.depot)


class Checkout(Workflow, type="checkout", version=1):
    request: OrderPlaced
    operations = (RESERVE, AUTHORISE, CAPTURE, MAIL)
    receives = (Decision, ChangeAddress)
    children = (Shipment,)

    example = (SMALL_ORDER, LARGE_ORDER)
    example_events = (
        Decision(approved=True),
        Decision(approved=False),
        ChangeAddress(address="2 Low Road"),
    )

    async def run(self, flow: Flow) -> Placed:
        order = self.request
        await flow.all(flow.step(f"line-{line.id}", RESERVE, line) for line in order.lines)
        try:
            card = await flow.step("card", AUTHORISE, order.paid_with(order.card), timeout="30s")
        except StepRefused:
            if order.spare_card is None:
                raise
            card = await flow.step("spare-card", AUTHORISE, order.paid_with(order.spare_card))
        if order.total_cents > APPROVAL_ABOVE_CENTS:
            decision = await flow.receive("approval", Decision, timeout="3d")
            if decision is None or not decision.approved:
                raise Abort("not approved")
        await flow.step("capture", CAPTURE, card, point_of_no_return=True)
        flow.notify("mail", MAIL, Mail(to=order.email))
        moved = await flow.latest("address", ChangeAddress)
        parcels = await flow.all(
            flow.child(
                f"ship-{seller}", Shipment, Parcel(seller=seller, to=(moved or order).address)
            )
            for seller in order.sellers
        )
        return Placed(tracking=[parcel.tracking for parcel in parcels])
