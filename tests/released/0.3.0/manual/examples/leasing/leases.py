"""The participant that keeps the rows, with Django's ORM, and relays the outbox."""

from django.core.management import call_command

from sagalab.coordinator import Outbox
from sagalab.services import Call, Effect, LedgerView, Participant, Refused
from sagalab.shared import Nothing, Settings

from .contracts import BOOK, DEPOSIT_CENTS, END, OPEN, SET_PLAN, Booking, Ending, NewPlan
from .models import Entry, Lease

outbox = Outbox()
leases = Participant("leases", postgres=[], orm="django", outbox=outbox, options=[])


@leases.setup
def migrate(tx: object, settings: Settings) -> None:
    call_command("migrate", verbosity=0)


def note(lease: str, call: Call, kind: str, text: str, cents: int | None = None) -> None:
    operation_id = call.operation_id
    Entry.objects.create(
        lease_id=lease, operation_id=operation_id, kind=kind, text=text, cents=cents
    )


@leases.action(OPEN)
def open_lease(command: Nothing, call: Call) -> Refused | None:
    if not Lease.objects.filter(pk=call.saga_id, state="new").update(state="awaiting the deposit"):
        return Refused("there is no new lease with this id")
    note(call.saga_id, call, "open", "Signed")
    return None


@leases.undo(OPEN)
def cancel(command: Nothing, result: Nothing, call: Call) -> None:
    """The first step is undone last, so any refund has been made by now."""
    Lease.objects.filter(pk=call.saga_id).update(state="cancelled")
    note(call.saga_id, call, "cancel", "Cancelled")


@leases.on_failure
def cancel_unopened(reason: str, call: Call) -> None:
    """A cancel that overtakes the first step leaves nothing to undo."""
    Lease.objects.filter(pk=call.saga_id, state="new").update(state="cancelled")


@leases.action(BOOK)
def book(booking: Booking, call: Call) -> None:
    Lease.objects.filter(pk=booking.lease).update(state="active")
    note(booking.lease, call, "book", f"{booking.text} paid", booking.cents)


@leases.undo(BOOK)
def unbook(booking: Booking, result: Nothing, call: Call) -> None:
    note(booking.lease, call, "unbook", f"{booking.text} goes back to the card", booking.cents)


@leases.action(SET_PLAN)
def set_plan(new: NewPlan, call: Call) -> None:
    Lease.objects.filter(pk=new.lease).update(plan=new.plan)


@leases.action(END)
def end(ending: Ending, call: Call) -> None:
    Lease.objects.filter(pk=call.saga_id).update(state="ended")
    note(call.saga_id, call, "end", f"Deposit returned ({ending.reason})", DEPOSIT_CENTS)


@leases.ledger
def history(view: LedgerView) -> list[Effect]:
    return [Effect(*entry) for entry in Entry.objects.values_list("operation_id", "kind")]
