"""Reads what the audit judges, a part at a time."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from itertools import accumulate

from ...coordinator.core.schedule_saga import SENT
from ...coordinator.core.scheduled_runs import REJECTED
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import StepReport, TypeClaims
from ...services.runtime import queries as participant_queries
from ...services.runtime.books import Books, books_in_parts
from ...shared.errors import SagalabError
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.rpc import NoAnswer, answering, ask
from ...shared.questions import Question, validated
from ...shared.values import Json
from ..reading.view import LabView
from ..status.schedules import list_schedules
from .tables import Claims, Ledgers, SagaKey

PAGE_SAGAS = 500
# A saga comes with the steps of all its rounds, so a page has fewer of those that are old.
PAGE_ROUNDS = 2000
# How long a participant may take for the next part of its books, and for all of them.
_PART_S_MAX, _BOOKS_S_MAX = 30.0, 86400.0


async def read_claims(view: LabView, saga_type: str, *, with_commands: bool) -> TypeClaims:
    """What the `claims` query answers, put together from pages of sagas in the order of their ids.

    If the type is reset between two pages, the result is replaying and of no generation, so that
    the audit judges none of its sagas.
    """
    sagas, after = Claims(), ""
    whole: TypeClaims | None = None
    plans: list[dict[str, StepReport]] = []
    while True:
        question = queries.claims(with_commands=False, after=after, limit=PAGE_SAGAS)
        page = await view.ask_saga(saga_type, question)
        # Each partition gives a page of its own, and only this many ids are complete in all.
        ids = sorted(page["sagas"])[:PAGE_SAGAS]
        is_last = len(ids) < PAGE_SAGAS
        if with_commands:
            rounds = [*accumulate(page["sagas"][id].get("round", 1) for id in ids)]
            fitting = max(1, bisect_right(rounds, PAGE_ROUNDS))
            ids, is_last = ids[:fitting], is_last and fitting >= len(ids)
        whole = whole or page
        pages = [page]
        if with_commands and ids:
            page = await view.ask_saga(saga_type, queries.claims(after=after, through=ids[-1]))
            pages.append(page)
        if any(one["replaying"] for one in pages):
            whole["replaying"] = True
        if any(one["generation"] != whole["generation"] for one in pages):
            whole |= {"replaying": True, "generation": None}
        claims = {id: claim for id, claim in page["sagas"].items() if id <= ids[-1]}
        for claim in claims.values():
            if "plan" in claim:
                if (plan := page["plans"][claim["plan"]]) not in plans:
                    plans.append(plan)
                claim["plan"] = plans.index(plan)
        sagas.add(claims)
        if is_last:
            return whole | {"sagas": sagas, "plans": plans}
        after = ids[-1]


async def read_scheduled(view: LabView) -> list[SagaKey]:
    """The recent runs that schedules know to have started."""
    return [
        (schedule["type"], run["id"])
        for schedule in await list_schedules(view)
        for run in schedule["recent"]
        if run["id"] and run["outcome"] not in (SENT, REJECTED)
    ]


async def read_books(view: LabView, name: str, ledgers: Ledgers) -> None:
    """Add all of a participant's books to `ledgers`, or none of them and raise `NoAnswer`."""
    try:
        if participant := view.stored_here(name):
            async with aclosing(books_in_parts(participant, view.settings)) as parts:
                async for part in parts:
                    ledgers.add(name, part)
            return
        if view.is_connected and not view.is_external(name):
            return await _receive_books(view.client.broker, name, partial(ledgers.add, name))
    except NoAnswer:
        ledgers.forget(name)
        raise
    except SagalabError:
        # The wire format lets it refuse `send_books`. Any other error recurs below.
        ledgers.forget(name)
    ledgers.add(name, await view.ask_participant(name, participant_queries.books()))


async def _receive_books(broker: Broker, name: str, take: Callable[[Books], object]) -> None:
    inbox, subject = broker.client.new_inbox(), broker.names.ask_participant(name)
    patience, parts = asyncio.timeout(_PART_S_MAX), 0

    async def on_part(question: str, part: Json) -> None:
        nonlocal parts
        patience.reschedule(asyncio.get_running_loop().time() + _PART_S_MAX)
        take(validated(Books, part))
        parts += 1

    try:
        async with patience, answering(broker, inbox, on_part):
            question = Question("send_books", int, {"to": inbox})
            sent = await ask(broker, subject, question, timeout_s=_BOOKS_S_MAX)
    except TimeoutError:
        raise NoAnswer(f"no process answers for {name}") from None
    if not parts or sent != parts:
        raise SagalabError(f"{name} has not sent its books in parts")
