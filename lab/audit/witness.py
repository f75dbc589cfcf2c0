"""Notes, while a run lasts, what the stores will no longer show when it has ended."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from nats.aio.msg import Msg
from pydantic_core import from_json

from ...coordinator import Key, Receipt, Saga, Verdict
from ...coordinator.core.instance import BUSINESS_KEY
from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...shared import Message
from ...shared.host import wall_time
from ...shared.values import Json
from ...shared.wire.messages import OperationId
from ..reading.view import LabView
from .tables import SagaKey


class Taken(NamedTuple):
    """A message that a workflow has taken or, with no `message_id`, a start."""

    saga: type[Saga]
    to: str | Key
    message: Message
    message_id: str | None
    receipt: Receipt


class Resent(NamedTuple):
    first: Taken
    again: Receipt


@dataclass
class Witness:
    # Each status with which a saga was announced to have ended, in order.
    endings: dict[SagaKey, list[str]] = field(default_factory=lambda: defaultdict(list))
    # By round: when each saga was first heard of in it.
    heard_at: dict[tuple[SagaKey, int], float] = field(default_factory=dict)
    # By saga id and type: how often a command has reached the broker.
    commands: Counter[tuple[str, str]] = field(default_factory=Counter)
    # False if the witness lost its own connection, and so may have missed some.
    has_heard_all: bool = True
    # How many messages each saga has told their sender that it accepts.
    accepted: Counter[SagaKey] = field(default_factory=Counter)
    # By saga type, saga and identity: what a client has had for a question. None for "never".
    answers: dict[tuple[str, str, str], Json | None] = field(default_factory=dict)
    # Each process that ended on an exception, with the last line of its log.
    tracebacks: list[tuple[str, str]] = field(default_factory=list)
    # Each repeat that the fault `resend` has had a receipt for.
    resent: list[Resent] = field(default_factory=list)
    # Each pruned saga that a journal still had when the lab was idle, with that journal.
    left_in_journals: list[tuple[str, str]] = field(default_factory=list)

    def note_receipt(self, saga_type: str, message: Message, receipt: Receipt) -> None:
        if type(message) not in OPERATOR_MESSAGES:
            self.accepted[saga_type, receipt.id] += receipt.verdict == Verdict.APPLIED

    @asynccontextmanager
    async def listening(self, view: LabView) -> AsyncIterator[None]:
        broker = view.client.broker
        for saga_type in view.saga_types:
            on_news = partial(self._on_news, saga_type)
            await broker.client.subscribe(broker.names.news(saga_type), cb=on_news)
        for name in view.participants:
            await broker.client.subscribe(broker.names.commands(name).subject, cb=self._on_command)
        await broker.client.flush()
        reconnects = broker.reconnects
        try:
            yield
        finally:
            self.has_heard_all = broker.client.is_connected and broker.reconnects == reconnects

    async def _on_news(self, saga_type: str, news: Msg) -> None:
        for saga_id, _, _, status, has_ended, _ in from_json(news.data):
            if status:  # Otherwise it has not started.
                self.heard_at.setdefault(((saga_type, saga_id), 1), wall_time())
            if has_ended and status != BUSINESS_KEY:
                self.endings[saga_type, saga_id].append(status)

    async def _on_command(self, command: Msg) -> None:
        envelope = from_json(command.data)
        self.commands[envelope["subject"], envelope["type"]] += 1
        made = OperationId.parse(envelope.get("operationid"))
        if made.round > 1:
            self.heard_at.setdefault(((made.saga_type, made.saga_id), made.round), wall_time())
