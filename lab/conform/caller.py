"""Talks to a participant as a coordinator would, under operation ids that no saga has."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from nats.aio.msg import Msg
from nats.js import api
from pydantic import ValidationError

from ...shared.errors import describe
from ...shared.ids import random_hex
from ...shared.jetstream.broker import Broker, patiently
from ...shared.tracing.spans import TraceContext
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import (
    FORGET,
    INQUIRE,
    AbandonInquiry,
    Forget,
    Inquiry,
    Operation,
    UndoInquiry,
    operation_id,
    undo_id,
)

SAGA_TYPE = "conform"
_REPLIES_KEPT_S = 3600


class Caller:
    def __init__(self, broker: Broker, reply_subject: str) -> None:
        self.broker = broker
        # What was wrong with each reply that answers no message of ours.
        self.strays: list[str] = []
        self._reply_subject = reply_subject
        self._replies: dict[str, asyncio.Queue[Envelope]] = {}

    def command(self, operation: Operation[Any, Any], saga: str, data: dict[str, Any]) -> Envelope:
        return self._message(operation.name, saga, action_id(operation, saga), data)

    def inquiry(
        self, operation: Operation[Any, Any], saga: str, *, abandon: bool = False
    ) -> Envelope:
        data = (AbandonInquiry if abandon else Inquiry)(command=operation.name).model_dump()
        return self._message(INQUIRE, saga, action_id(operation, saga), data)

    def undo(self, operation: Operation[Any, Any], saga: str) -> Envelope:
        assert operation.undo, "only asked of an operation that has one"
        action = action_id(operation, saga)
        message = self._message(operation.undo, saga, undo_id(action), {})
        message.undoes = action
        return message

    def undo_inquiry(self, operation: Operation[Any, Any], saga: str) -> Envelope:
        assert operation.undo, "only asked of an operation that has one"
        action = action_id(operation, saga)
        data = UndoInquiry(command=operation.undo, action=action).model_dump()
        return self._message(INQUIRE, saga, undo_id(action), data)

    def forget(self, saga: str, actions: Sequence[str]) -> Envelope:
        data = Forget(operations=list(actions)).model_dump()
        return Envelope(id=new_message_id(), source=SAGA_TYPE, type=FORGET, subject=saga, data=data)

    async def send(self, participant: str, message: Envelope) -> None:
        names = self.broker.names
        queue = names.inquiries if message.type == INQUIRE else names.commands
        headers = {"Nats-Msg-Id": message.id}
        if message.traceparent:
            headers["traceparent"] = message.traceparent
        self._replies[message.id] = asyncio.Queue()
        subject, data = queue(participant).subject, message.encode()
        # If only the acknowledgement was lost, the broker knows the id and stores no second copy.
        await patiently(
            f"send {message.type} to {participant}",
            lambda: self.broker.js.publish(subject, data, headers=headers),
        )

    async def reply_to(self, message: Envelope) -> Envelope:
        """Wait for the reply, with no time limit."""
        return await self._replies[message.id].get()

    async def take(self, message: Msg) -> None:
        try:
            reply = Envelope.model_validate_json(message.data)
        except ValidationError as error:
            return self.strays.append(f"a reply was {describe(error)}")
        if reply.causationid in self._replies:
            self._replies[reply.causationid].put_nowait(reply)
        else:
            self.strays.append(f"{reply.type} came without the message's id as `causationid`")

    def _message(self, kind: str, saga: str, operation: str, data: dict[str, Any]) -> Envelope:
        return Envelope(
            id=new_message_id(),
            source=SAGA_TYPE,
            type=kind,
            subject=saga,
            data=data,
            operationid=operation,
            replyto=self._reply_subject,
            traceparent=TraceContext(random_hex(32), random_hex(16)).traceparent,
        )


def action_id(operation: Operation[Any, Any], saga: str) -> str:
    return operation_id(SAGA_TYPE, saga, operation.name)


@asynccontextmanager
async def calling(broker: Broker) -> AsyncIterator[Caller]:
    """The reply stream is not deleted afterwards, or a late reply would be resent for ever."""
    namespace = broker.names.namespace
    config = api.StreamConfig(
        name=f"{namespace}_{SAGA_TYPE}",
        subjects=[f"{namespace}.{SAGA_TYPE}.*"],
        max_age=_REPLIES_KEPT_S,
        max_bytes=broker.settings.stream_bytes_max,
        num_replicas=broker.settings.replicas,
    )
    await broker.ensure_stream(str(config.name), lambda: broker.js.add_stream(config))
    subject = f"{namespace}.{SAGA_TYPE}.{secrets.token_hex(6)}"
    caller = Caller(broker, subject)
    subscription = await broker.client.subscribe(subject, cb=caller.take)
    try:
        yield caller
    finally:
        await subscription.unsubscribe()
