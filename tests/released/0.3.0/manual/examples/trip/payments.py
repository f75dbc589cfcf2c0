"""Payments: an effect at a provider, which no transaction of ours covers."""

from collections.abc import AsyncIterator

from card_provider import Outcome, Urls, ask, connect, statement

from sagalab.services import Call, Effect, LedgerView, Participant, Service

from .contracts import PAY, Payment, Receipt

payments = Participant("payments")


def receipt_for(charge_id: str) -> Receipt:
    return Receipt(charge_id=charge_id)


@payments.resource
async def provider(service: Service) -> AsyncIterator[Urls]:
    async with connect(service, receipt_for) as urls:
        yield urls


async def look_up(payment: Payment, call: Call) -> Outcome[Receipt]:
    return await ask("lookup", payment, call, receipt_for)


@payments.external(PAY, lookup=look_up)
async def pay(payment: Payment, call: Call) -> Outcome[Receipt]:
    return await ask("charge", payment, call, receipt_for)


@payments.external_undo(PAY)
async def pay_back(payment: Payment, receipt: Receipt, call: Call) -> Outcome[None]:
    return await ask("refund", payment, call, lambda refund_id: None)


@payments.ledger
def provider_statement(view: LedgerView) -> list[Effect]:
    """From the provider's books, not our own: that is where the money moved."""
    return [
        effect._replace(kind="pay" if effect.kind == "charge" else "pay_back")
        for effect in statement(view.settings.dir)
    ]
