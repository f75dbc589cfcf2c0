"""Sends a workflow a question, and waits for the answer that it stores."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import ValidationError

from ...shared.errors import OutcomeUnknown, SagalabError, explain
from ...shared.jetstream.broker import OUTAGE, Broker, broker_says
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.values import Json
from ...shared.wire.data import from_data
from ...shared.wire.messages import Question
from ..core.instance import Verdict
from ..storage import queries
from ..workflows.business_keys import KEY_PREFIX
from .delivery import WAITING, Receipt
from .polling import ANSWER_S_MAX
from .views import QuestionUnanswered

_AGAIN_S_FIRST, _AGAIN_S_MAX = 0.02, 1.0


class Asking:
    def __init__(self, broker: Broker, saga_type: str, recipient: str, identity: str) -> None:
        self._broker = broker
        self._subject = broker.names.ask_saga(saga_type)
        self._recipient = recipient
        self._identity = identity
        self._obstacle = "the coordinator has not handled it"
        self._again_s = _AGAIN_S_FIRST

    async def answer_to(
        self,
        question: Question[Any],
        send: Callable[[], Awaitable[Receipt]],
        message_id: str,
        timeout_s: float | None,
    ) -> Any:
        """`send` is safe to repeat."""
        try:
            async with asyncio.timeout(timeout_s):
                answer = await self._answer_of(await self._saga_that_has_it(send))
        except TimeoutError:
            raise OutcomeUnknown(
                f"{self._recipient} has given no answer in {timeout_s} s: {self._obstacle}",
                self._recipient,
                "The outcome is unknown, since it may still act on the question. "
                f"Ask again with message_id={message_id!r} to get the same answer",
            ) from None
        try:
            return vars(from_data(question.answer_model(), answer))["value"]
        except ValidationError as error:
            raise SagalabError(
                f"{self._recipient} has answered with another type than "
                f"{type(question).__name__} declares in this code: {explain(error)}"
            ) from None

    async def _saga_that_has_it(self, send: Callable[[], Awaitable[Receipt]]) -> str:
        while (receipt := await send()).verdict not in (Verdict.APPLIED, Verdict.DUPLICATE):
            if receipt.verdict == Verdict.REJECTED:
                raise QuestionUnanswered(receipt.id, receipt.note)
            is_at_key = receipt.verdict == WAITING
            self._obstacle = "no saga has claimed the key" if is_at_key else receipt.note
            await self._pause()
        if receipt.id.startswith(KEY_PREFIX):
            raise OutcomeUnknown(f"its answer cannot be found: {receipt.note}", receipt.id)
        self._recipient = receipt.id
        return receipt.id

    async def _answer_of(self, saga_id: str) -> Json:
        query = queries.answer(id=saga_id, identity=self._identity)
        while True:
            try:
                report = await ask(self._broker, self._subject, query, timeout_s=ANSWER_S_MAX)
            except NoAnswer as error:
                self._obstacle = str(error)
            except OUTAGE as error:
                self._obstacle = broker_says(error)
            else:
                if report and report["answer"] is not None:
                    return report["answer"]
                if report and report["never"]:
                    raise QuestionUnanswered(saga_id, report["never"])
                self._obstacle = (
                    report["obstacle"] if report else "the coordinator does not have it"
                )
            await self._pause()

    async def _pause(self) -> None:
        await asyncio.sleep(self._again_s)
        self._again_s = min(2 * self._again_s, _AGAIN_S_MAX)
