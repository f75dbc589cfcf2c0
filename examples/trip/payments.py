"""Payments: an effect at a provider, which no transaction of ours covers."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from sagalab.services import Call, Effect, LedgerView, Participant, Pending, Refused, Service

from .contracts import PAY, Payment, Receipt
from .provider import run_provider, statement
from .web import Answer, Json, post, serving

payments = Participant("payments")


class Urls(NamedTuple):
    provider: str
    webhook: str


@payments.resource
async def urls(service: Service) -> AsyncIterator[Urls]:
    async def charged(notice: Json) -> Answer:
        await service.record(notice["key"], Receipt(charge_id=notice["id"]))
        return 200, {}

    # The provider runs here only so that the example needs no set-up.
    async with run_provider(service.settings.dir) as provider, serving(charged=charged) as own:
        yield Urls(provider, f"{own}/charged")


async def ask(endpoint: str, payment: Payment, call: Call) -> Receipt | Refused | Pending | None:
    request = {"key": call.idempotency_key, "reference": call.operation_id}
    request |= {"webhook": call.resource.webhook, **payment.model_dump()}
    code, body = await post(f"{call.resource.provider}/{endpoint}", request)
    match code:
        case 200:
            return Receipt(charge_id=body["id"])
        case 202:
            return Pending()
        case 402:
            return Refused(body["reason"])
        case 404 if endpoint == "lookup":
            return None
        case _:
            # A 500 or a 429 is no refusal: the money may have moved. An error means unknown.
            raise ConnectionError(f"the provider answered {code}")


async def look_up(payment: Payment, call: Call) -> Receipt | Refused | Pending | None:
    return await ask("lookup", payment, call)


@payments.external(PAY, lookup=look_up)
async def pay(payment: Payment, call: Call) -> Receipt | Refused | Pending | None:
    return await ask("charge", payment, call)


@payments.external_undo(PAY)
async def pay_back(payment: Payment, receipt: Receipt, call: Call) -> Refused | Pending | None:
    answer = await ask("refund", payment, call)
    return None if isinstance(answer, Receipt) else answer


@payments.ledger
def provider_statement(view: LedgerView) -> list[Effect]:
    """From the provider's books, not our own: that is where the money moved."""
    return [
        Effect(reference, "pay" if kind == "charge" else "pay_back", amount_cents)
        for reference, kind, amount_cents in statement(view.settings.dir)
    ]
