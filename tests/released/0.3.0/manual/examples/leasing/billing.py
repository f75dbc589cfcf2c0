"""The participant that moves money, at the examples' card provider."""

from collections.abc import AsyncIterator

from card_provider import Outcome, Urls, ask, run_provider, statement
from django.conf import settings

from sagalab.services import Call, Effect, LedgerView, Participant, Service

from .contracts import CHARGE, RETURN_DEPOSIT, Charge, Charged, Deposit

billing = Participant("billing", options=[])


def charged(charge_id: str) -> Charged:
    return Charged(id=charge_id)


@billing.resource
async def provider(service: Service) -> AsyncIterator[Urls]:
    # The provider runs here only so that the example needs no set-up. It calls Django's webhook.
    async with run_provider(service.settings.dir) as url:
        yield Urls(url, f"{settings.SITE}/webhooks/cards/{settings.WEBHOOK_SECRET}")


async def look_up(payment: Charge, call: Call) -> Outcome[Charged]:
    return await ask("lookup", payment, call, charged)


async def abandon(payment: Charge, call: Call) -> Outcome[Charged]:
    return await ask("abandon", payment, call, charged)


@billing.external(CHARGE, lookup=look_up, abandon=abandon)
async def charge(payment: Charge, call: Call) -> Outcome[Charged]:
    return await ask("charge", payment, call, charged)


@billing.external_undo(CHARGE)
async def refund(payment: Charge, result: Charged, call: Call) -> Outcome[None]:
    return await ask("refund", payment, call, lambda refund_id: None)


@billing.external(RETURN_DEPOSIT)
async def return_deposit(deposit: Deposit, call: Call) -> Outcome[None]:
    return await ask("refund", deposit, call, lambda refund_id: None)


@billing.ledger
def provider_statement(view: LedgerView) -> list[Effect]:
    """The provider's books call a returned deposit a refund, like an undone charge."""
    return [
        effect._replace(kind="return_deposit") if "/return" in effect.operation_id else effect
        for effect in statement(view.settings.dir)
    ]
