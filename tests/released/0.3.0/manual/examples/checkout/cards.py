"""Cards: effects at a provider behind HTTP, which no transaction of ours covers."""

from collections.abc import AsyncIterator

from card_provider import Outcome, Urls, ask, connect, statement

from sagalab.services import Call, Effect, LedgerView, Participant, Service

from .contracts import AUTHORISE, CAPTURE, Authorisation, Payment

cards = Participant("cards", options=[])


def authorisation_for(provider_id: str) -> Authorisation:
    return Authorisation(id=provider_id)


@cards.resource
async def provider(service: Service) -> AsyncIterator[Urls]:
    async with connect(service, authorisation_for) as urls:
        yield urls


async def look_up(payment: Payment, call: Call) -> Outcome[Authorisation]:
    return await ask("lookup", payment, call, authorisation_for)


async def abandon(payment: Payment, call: Call) -> Outcome[Authorisation]:
    """A buyer who leaves the 3-D Secure page open must not keep the stock reserved."""
    return await ask("abandon", payment, call, authorisation_for)


@cards.external(AUTHORISE, lookup=look_up, abandon=abandon)
async def authorise(payment: Payment, call: Call) -> Outcome[Authorisation]:
    return await ask("authorise", payment, call, authorisation_for)


@cards.external_undo(AUTHORISE)
async def void(payment: Payment, held: Authorisation, call: Call) -> Outcome[None]:
    return await ask("void", payment, call, lambda void_id: None)


@cards.external(CAPTURE)
async def capture(held: Authorisation, call: Call) -> Outcome[None]:
    return await ask("capture", held, call, lambda capture_id: None)


@cards.ledger
def provider_statement(view: LedgerView) -> list[Effect]:
    """From the provider's books, not our own: that is where the money moved."""
    return statement(view.settings.dir)
