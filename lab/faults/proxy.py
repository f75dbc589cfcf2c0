"""Injects message faults for an external participant: a separate program with no fault support.

While any fault is in force, senders address the proxy's queue (the "detour") instead of the
participant's. The proxy forwards each message, and routes the replies back through itself.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic import ValidationError

from ...services.runtime.runtime import opposites_of
from ...shared import Operation
from ...shared.alarm import Alarm
from ...shared.faults.injector import Injector
from ...shared.jetstream.broker import Broker, patiently
from ...shared.jetstream.pull import RENEW_S
from ...shared.jetstream.rpc import answering
from ...shared.jetstream.work_queue import WorkQueue, work_queue
from ...shared.outbox.relay import Relay
from ...shared.outbox.table import Outgoing
from ...shared.process import together
from ...shared.questions import ProcessStatus
from ...shared.sender import Sender
from ...shared.tracing.tracer import Tracer
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import INQUIRE, OperationId
from ...shared.wire.subjects import Names
from ..directory import proxy_name


def detours(names: Names, participants: Sequence[str]) -> dict[str, str]:
    return {
        queue.subject: names.detour(name).subject
        for name in participants
        for queue in (names.commands(name), names.inquiries(name))
    }


class FaultProxy:
    def __init__(self, broker: Broker, name: str, operations: list[Operation[Any, Any]]) -> None:
        self._name = name
        self._names = broker.names
        self._operations = {command: one for one in operations for command in one.commands}
        tracer = Tracer(name, enabled=broker.settings.trace)
        self._injector = Injector(broker.settings.faults, name, tracer)
        self._injector.opposites = opposites_of(operations)
        # Faults on a command were already applied by its sender. Faults on replies are applied
        # here.
        self._inwards = Relay(broker, lambda message: None)
        self._outwards = Sender(broker, self._injector, lambda message: None)

    async def run(self, queue: WorkQueue, alarm: Alarm) -> None:
        await together(self._take(queue, alarm), self._inwards.run(), self._outwards.run())

    async def status(self, question: str, arguments: dict[str, Any]) -> ProcessStatus:
        sending, under_way = self._outwards.status(), self._inwards.backlog
        return {**sending, "under_way": under_way, "calling": 0, "last_reply": None, "store": None}

    async def _take(self, queue: WorkQueue, alarm: Alarm) -> None:
        while True:
            taken = queue.take(len(queue.buffer))
            for carrier in taken:
                try:
                    message = Envelope.model_validate_json(carrier.data)
                except ValidationError:
                    # A message that cannot be parsed belongs to no saga.
                    continue
                if message.type == INQUIRE or message.type in self._operations:
                    self._pass_in(message)
                else:
                    self._pass_out(message)
            await queue.answer(taken)
            await queue.ask()
            await alarm.wait(RENEW_S)

    def _pass_in(self, message: Envelope) -> None:
        asker = OperationId.parse(message.operationid).saga_type
        if asker and self._names.saga_type_at(message.replyto or "") == asker:
            message.replyto = self._names.detour(self._name).subject
        if message.type != INQUIRE and self._injector.hits(("decline",), message):
            operation = self._operations[message.type]
            if message.undoes:
                refusal = {"type": operation.undo_failed.message_type, "id": new_message_id()}
                data = {"reason": "declined by an injected fault"}
                blank = {"undoes": None, "replyto": None, "causationid": message.id}
                return self._pass_out(message.model_copy(update={**refusal, **blank, "data": data}))
            # The refusal must be final, so the participant has to record it. An inquiry about a
            # command that it has not seen makes it do that.
            message.type, message.data = INQUIRE, {"command": operation.name}
        queue = self._names.inquiries if message.type == INQUIRE else self._names.commands
        self._inwards.submit([Outgoing.of(message, queue(self._name).subject)])

    def _pass_out(self, answer: Envelope) -> None:
        if log := self._log_of(answer):
            self._outwards.submit([Outgoing.of(answer, log)])

    def _log_of(self, message: Envelope) -> str | None:
        """Partition 0 forwards what is not its own."""
        saga_type = OperationId.parse(message.operationid).saga_type
        return self._names.log(saga_type).subject if saga_type else None


@asynccontextmanager
async def running_proxy(
    broker: Broker, name: str, operations: list[Operation[Any, Any]]
) -> AsyncIterator[None]:
    own = [operation for operation in operations if operation.participant == name]
    proxy, alarm = FaultProxy(broker, name, own), Alarm()
    asked_at = broker.names.ask_participant(proxy_name(name))
    async with (
        work_queue(broker, broker.names.detour(name), alarm.ring) as queue,
        answering(broker, asked_at, proxy.status),
    ):
        await patiently(f"set up the detour to {name}", queue.ensure)
        task = asyncio.create_task(proxy.run(queue, alarm))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
