"""Sagas that hear domain events: one on the live path, and one beside the transfer saga."""

from pydantic import BaseModel

from sagalab.coordinator import Saga, on
from sagalab.coordinator.sagas import Transfer
from sagalab.services import Participant
from sagalab.shared import Event, Message, Operation
from sagalab.shared.contracts.transfer import (
    CreditConfirmed,
    DebitConfirmed,
    TransferFailed,
    TransferRequested,
)


class ParcelOrdered(Message):
    pass


class ParcelScanned(Event):
    parcel: str


class Ship(BaseModel):
    pass


SHIP = Operation("depot", "ship", Ship)
depot = Participant("depot", events=[ParcelScanned])


@depot.action(SHIP)
def ship(command, call):
    call.emit(ParcelScanned(parcel=call.saga_id), subject="scanner-1")


class Delivery(Saga, type="delivery"):
    operations = (SHIP,)

    @on(ParcelOrdered, starts=True)
    def ordered(self, event, ctx):
        ctx.send(SHIP, Ship())

    @on(SHIP.succeeded, after_end=True)
    def shipped(self, event, ctx):
        pass

    @on(ParcelScanned, by="parcel")
    def scanned(self, event, ctx):
        ctx.end("delivered")


class Statement(Saga, type="statement"):
    lines: list[str] = []

    @on(TransferRequested, by="transfer_id", starts=True)
    def requested(self, event, ctx):
        self.lines.append("requested")

    @on(DebitConfirmed)
    def debited(self, event, ctx):
        self.lines.append(f"{event.account} debited")

    @on(CreditConfirmed)
    def credited(self, event, ctx):
        self.lines.append(f"{event.account} credited")
        ctx.end("filed")

    @on(TransferFailed)
    def failed(self, event, ctx):
        self.lines.append(event.reason)
        ctx.end("filed")


deliveries = [Delivery, depot]
banking = [Transfer, Statement]
without_its_depot = [Delivery]
