"""Payment: charges and refunds through a gateway, outside its own transaction."""

from collections.abc import AsyncIterator, Iterator

from ...shared.contracts.purchase import CHARGE, Charge, Receipt
from .. import Call, Effect, LedgerView, Participant, Service
from .gateway import Gateway, open_gateway, statement

payment = Participant("payment", options=[])


@payment.resource
async def gateway(service: Service) -> AsyncIterator[Gateway]:
    async with open_gateway(service.settings.dir, create=service.settings.create_schema) as opened:
        yield opened


@payment.external(CHARGE)
async def charge(command: Charge, call: Call) -> Receipt:
    entry = ("charge", call.idempotency_key, call.operation_id, command.amount_cents)
    return Receipt(charge_id=await call.resource.post(*entry))


@payment.external_undo(CHARGE)
async def refund(command: Charge, result: Receipt, call: Call) -> None:
    await call.resource.post(
        "refund", call.idempotency_key, call.operation_id, command.amount_cents
    )


@payment.ledger
def gateway_statement(view: LedgerView) -> Iterator[Effect]:
    """Reads the gateway's ledger and not payment's own records, since the money moved there."""
    return (
        Effect(reference, kind, amount_cents, time=time)
        for reference, kind, amount_cents, time in statement(view.settings.dir, view.operation_ids)
    )
