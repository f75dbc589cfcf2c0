"""Finds a saga, or the evidence that there is none.

A store that lacks a saga proves nothing while a start may be on its way. So the places that a start
passes through are checked in that order, and only then is the store read for the last time.
"""

import asyncio
from typing import Any, TypeVar

from ...shared.errors import OutcomeUnknown
from ...shared.jetstream.broker import OUTAGE, Broker, broker_says
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.jetstream.work_queue import QUEUE_CONSUMER
from ...shared.questions import PROCESS_STATUS, Question
from ...shared.wire.subjects import Channel
from ..admin import reports
from ..core.saga import Saga
from ..storage import queries
from .views import SagaView, view_of

A = TypeVar("A")

_AGAIN_S = 0.1
_ANSWER_S_MAX = 5.0


async def look_up(
    broker: Broker, saga: type[Saga], saga_id: str, timeout_s: float | None
) -> SagaView[Any] | None:
    lookup = _Lookup(broker, saga, saga_id)
    try:
        async with asyncio.timeout(timeout_s):
            return await lookup.run()
    except TimeoutError:
        problem = f"cannot tell how {saga_id} stands, or whether it exists: {lookup.obstacle}"
        raise OutcomeUnknown(problem, saga_id) from None


class _Lookup:
    def __init__(self, broker: Broker, saga: type[Saga], saga_id: str) -> None:
        self.obstacle = "the coordinator has not answered"
        self._broker = broker
        self._saga = saga
        self._id = saga_id
        # The end of the log, once no earlier start can still be on its way there.
        self._log_end: int | None = None

    async def run(self) -> SagaView[Any] | None:
        is_caught_up = False
        while True:
            try:
                if found := await self._ask(queries.current(id=self._id)):
                    return view_of(self._saga, found)
                if is_caught_up:
                    return None
                if not (obstacle := await self._why_a_start_may_be_queued()):
                    is_caught_up = True
                    continue
                self.obstacle = obstacle
            except NoAnswer as error:
                self.obstacle = str(error)
            except OUTAGE as error:
                self.obstacle = broker_says(error)
            is_caught_up = False
            await asyncio.sleep(_AGAIN_S)

    async def _why_a_start_may_be_queued(self) -> str | None:
        if self._log_end is None and (obstacle := await self._why_an_event_may_be_queued()):
            return obstacle
        status, saga_type = await self._ask(reports.status()), self._saga.definition.type
        if self._log_end is None:
            self._log_end = status["last"]
        if "partitions" in status:
            return None  # The coordinator then answers "no such saga" only once it is certain.
        if status["stall"]:
            return f"{saga_type} is stalled: {status['stall']['error']}"
        is_behind = status["checkpoint"] < min(self._log_end, status["last"])
        if is_behind or status["live_pending"]:
            return f"{saga_type} has records that it has not handled yet"
        return None

    async def _why_an_event_may_be_queued(self) -> str | None:
        """A start that goes through a service has further to go than one that goes to the log."""
        definition, names = self._saga.definition, self._broker.names
        if through := definition.started_through:
            service = through.participant
            if await self._has_backlog(names.commands(service)):
                return f"{service} has commands that it has not handled yet"
            subject = names.ask_participant(service)
            status = await ask(self._broker, subject, PROCESS_STATUS, timeout_s=_ANSWER_S_MAX)
            if status["unsent"] or status["held"]:
                return f"{service} has events that it has not published yet"
        starts_by_event = any(handler.starts for handler in definition.domain_events)
        if starts_by_event and await self._has_backlog(names.live(definition.type)):
            return f"{definition.type} has events that it has not handled yet"
        return None

    async def _has_backlog(self, queue: Channel) -> bool:
        info = await self._broker.js.consumer_info(queue.stream, QUEUE_CONSUMER)
        return bool(info.num_pending or info.num_ack_pending)

    async def _ask(self, question: Question[A]) -> A:
        subject = self._broker.names.ask_saga(self._saga.definition.type)
        return await ask(self._broker, subject, question, timeout_s=_ANSWER_S_MAX)
