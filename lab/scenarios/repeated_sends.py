"""A scenario's [[send]] with `every`: a message that is sent to each open saga, again and again.

It reaches sagas whose ids cannot be known before the run, such as a child's second attempt.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ...coordinator import Key, QuestionUnanswered, Saga, Verdict
from ...coordinator.client.addressing import identity_of
from ...coordinator.storage import queries
from ...shared import Question, SagalabError
from ...shared.host import wait
from ...shared.ids import random_uuid
from ...shared.jetstream.broker import OUTAGE
from ...shared.process import in_background, together
from ...shared.values import Json
from ...shared.wire.data import to_data
from ..audit.witness import Taken, Witness
from ..faults.resends import Resends
from ..messages import message_for
from ..operating.actions import IN_FLIGHT
from ..reading.view import LabView

# A saga whose receipt is slow to come must not keep the others from their next message.
RECEIPT_S_MAX = 2.0
_TAKEN = (Verdict.APPLIED, Verdict.DUPLICATE)


class Repeat(NamedTuple):
    saga: type[Saga]
    pattern: str
    message: str
    data: Json
    at: float
    every: float


@asynccontextmanager
async def repeating(
    view: LabView, repeats: Sequence[Repeat], witness: Witness, resends: Resends | None = None
) -> AsyncIterator[None]:
    """Send the messages for as long as the block lasts. With `resends`, each has an id."""
    with in_background(*(_repeat(view, repeat, witness, resends) for repeat in repeats)):
        yield


async def _repeat(view: LabView, repeat: Repeat, witness: Witness, resends: Resends | None) -> None:
    saga, in_flight = repeat.saga, asyncio.Semaphore(IN_FLIGHT)

    async def send(saga_id: str) -> None:
        async with in_flight:
            # Whatever a fault keeps from arriving is made up for in the next round.
            with suppress(SagalabError, *OUTAGE):
                to = await _business_key(view, repeat, saga_id) or saga_id
                message = message_for(saga, to, repeat.message, repeat.data)
                message_id = random_uuid() if resends or isinstance(message, Question) else None
                receipt = await view.client.send(
                    saga, to, message, message_id=message_id, timeout_s=RECEIPT_S_MAX
                )
                witness.note_receipt(saga.definition.type, message, receipt)
                if resends and repeat.message in saga.definition.receives:
                    resends.note(Taken(saga, to, message, message_id, receipt))
                if isinstance(message, Question) and message_id and receipt.verdict in _TAKEN:
                    asked = receipt.id, identity_of(saga, to, message, message_id)
                    answer = await _answer(view, saga, to, message, message_id)
                    witness.answers[saga.definition.type, *asked] = answer

    await wait(repeat.at)
    while True:
        with suppress(SagalabError, *OUTAGE):
            found = await view.ask_saga(saga.definition.type, queries.sagas(status="open"))
            ids = [one["id"] for one in found["sagas"] if fnmatchcase(one["id"], repeat.pattern)]
            await together(*map(send, ids))
        await wait(repeat.every)


async def _answer(
    view: LabView, saga: type[Saga], to: str | Key, question: Question[Any], message_id: str
) -> Json | None:
    """As its saga would store it. None if the client is told that none can come."""
    try:
        answer = await view.client.ask(
            saga, to, question, message_id=message_id, timeout_s=RECEIPT_S_MAX
        )
    except QuestionUnanswered:
        return None
    return to_data(question.answer_model().model_validate({"value": answer}))


async def _business_key(view: LabView, repeat: Repeat, saga_id: str) -> Key | None:
    """A key that the workflow holds, since that is how its messages would find it."""
    definition = repeat.saga.definition
    if repeat.message not in definition.receives:
        return None
    found = await view.ask_saga(definition.type, queries.saga(id=saga_id))
    calls = found["workflow"]["calls"] if found and found["workflow"] else []
    held = [call["business_key"]["fields"] for call in calls if call["state"] == "claimed"]
    return Key(**held[-1]) if held else None
