"""A participant process: take a batch, commit it once, then answer, call out and acknowledge."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing
from typing import Any

from nats.aio.msg import Msg

from ..shared.broker import OUTAGE, patiently
from ..shared.envelope import Envelope
from ..shared.errors import SagalabError, describe
from ..shared.faults.injector import Opposites
from ..shared.messages import Operation
from ..shared.outbox import Outgoing
from ..shared.process import Process, open_process
from ..shared.pull import RENEW_S, Alarm, work_queue
from ..shared.questions import answering
from ..shared.registry import Registry, read_registry, register
from ..shared.sender import Sender
from ..shared.settings import Settings
from ..shared.spans import now_us
from . import queries
from .clerk import Clerk, Work
from .intake import RETRY_AFTER, Intake
from .jobs import JOBS_MAX, Jobs
from .participant import Participant
from .reports import Reports
from .store import Store, StoreUnavailable, Transaction
from .stores import open_store
from .upkeep import Upkeep
from .work import Finished, Outcome, Report

# How long an acknowledged message's row may wait for a batch to take it along.
FLUSH_S = 0.1

log = logging.getLogger("sagalab.participant")


async def run_participant(participant: Participant, settings: Settings) -> None:
    """Serve a participant until cancelled."""
    participant.check()
    name, alarm = participant.name, Alarm()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        process = await enter(open_process(settings, name, settings.node or name))
        broker, store = process.broker, await enter(open_store(participant, settings))
        if set_up := participant.set_up:
            try:
                await store.transaction(lambda transaction: set_up(transaction.tx, settings))
            except StoreUnavailable as error:
                raise SagalabError(f"the setup of {name} failed: {error}") from None
        intake = Intake(
            await enter(work_queue(broker, broker.names.commands(name), alarm.ring)),
            await enter(work_queue(broker, broker.names.inquiries(name), alarm.ring)),
            broker.names,
        )

        async def join() -> None:
            await intake.commands.ensure()
            await intake.inquiries.ensure()
            await register(broker, lambda registry: registry.participants.add(name))

        await patiently(f"set up the queues of {name}", join)
        runtime = Runtime(participant, process, store, intake, alarm)
        runtime.jobs.resource = await enter(participant.open_resource(runtime))
        stack.enter_context(closing(runtime.jobs))
        await enter(answering(broker, broker.names.ask_participant(name), runtime.answer))
        await process.run(runtime.run(), runtime.sender.run())


class Runtime:
    def __init__(
        self, participant: Participant, process: Process, store: Store, intake: Intake, alarm: Alarm
    ) -> None:
        self.settings = process.settings
        self.sender = Sender(process.broker, process.injector, self._on_sent)
        self._reports = Reports(store.identity, alarm.ring)
        self.jobs = Jobs(participant, process, store.identity, self._reports.add)
        self._upkeep = Upkeep(store, self.sender, self.jobs, self.settings.span_retention)
        self._participant = participant
        self._process = process
        self._store = store
        self._intake = intake
        self._alarm = alarm
        self._sent: list[Outgoing] = []
        self._last_reply: float | None = None
        self._problem: str | None = None
        self._is_committing = False
        process.injector.opposites = opposites_of(participant.operations.values())

    async def record(self, idempotency_key: str, outcome: Outcome) -> None:
        await self._reports.from_webhook(idempotency_key, outcome)

    async def answer(self, question: str, arguments: dict[str, Any]) -> Any:
        if question != "status":
            return await asyncio.to_thread(
                queries.run, self._participant, self.settings, question, arguments
            )
        sending = self.sender.status()
        return {
            **sending,
            "under_way": len(self.jobs) + len(self._reports) + self._is_committing,
            "last_reply": self._last_reply,
            "problem": self._problem or sending["problem"],
        }

    async def run(self) -> None:
        batch_size, flush_at = self.settings.batch_size, 0.0
        while True:
            try:
                await self._upkeep.do_what_is_due(self._sent)
                messages = []
                if not self.sender.is_full:
                    has_room = len(self.jobs) < JOBS_MAX
                    messages = await self._intake.take(batch_size, commands_too=has_room)
                reports = self._reports.take(batch_size)
                is_flush_due = self._sent and time.monotonic() >= flush_at
                if messages or reports or is_flush_due or self._problem:
                    await self._take_turn(messages, reports)
                    self._problem, flush_at = None, time.monotonic() + FLUSH_S
                    continue
            except (StoreUnavailable, *OUTAGE) as error:
                if self._problem != (problem := describe(error).removeprefix("StoreUnavailable: ")):
                    log.error("%s", problem)
                self._problem = problem
                self._upkeep.after_outage()
                await asyncio.sleep(self.settings.poll_interval)
                continue
            busy = self._sent or self.sender.unsent or self._intake.commands.buffer
            await self._alarm.wait(FLUSH_S if busy else self._store.adopt_every_s or RENEW_S)

    async def _take_turn(self, messages: list[Msg], reports: list[Report]) -> None:
        sent, self._sent, self._is_committing = self._sent, [], True
        try:
            clerk, again = await self._commit(messages, reports, sent)
        except (StoreUnavailable, *OUTAGE):
            self._sent += sent
            self._reports.put_back(reports)
            await self._intake.commands.answer(messages, RETRY_AFTER)
            raise
        finally:
            self._is_committing = False
        self._process.tracer.export(clerk.changes.spans)
        for index, report in enumerate(reports):
            record, error = clerk.records.get(report.action_id), clerk.errors.get(index)
            self._reports.settle(report, record, error)
            is_recorded = isinstance(report, Finished) and not error
            if is_recorded or not (record and record.under_way(is_undo=report.is_undo)):
                self.jobs.end(report)
        for job in clerk.jobs:
            self.jobs.start(job)
        # Last: a crash above this line only causes a redelivery.
        await self._intake.commands.answer(list(again.values()), RETRY_AFTER)
        await self._intake.commands.answer([m for m in messages if id(m) not in again])

    async def _commit(
        self, messages: list[Msg], reports: list[Report], sent: list[Outgoing]
    ) -> tuple[Clerk, dict[int, Msg]]:
        """Also returns the messages whose handlers raised, by `id`."""
        participant, process, injector = self._participant, self._process, self._process.injector
        # Read for each batch, so that a saga type gets every event from its registration on.
        needs_routes = participant.events and (messages or reports)
        registry = await read_registry(process.broker) if needs_routes else _NO_ROUTES
        batch: list[Work] = [*reports]
        carriers: dict[int, Msg] = {}
        unreadable = []
        for message in messages:
            if isinstance(decoded := self._intake.decode(message), str):
                log.warning("a message is dropped: %s", decoded)
                unreadable.append((now_us(), "", "?", decoded))
            else:
                carriers[len(batch)] = message
                batch.append(decoded)
        envelopes = [work for work in batch if isinstance(work, Envelope)] if injector.rules else []

        def write(transaction: Transaction) -> tuple[Clerk, list[Outgoing]]:
            identity, resource = self._store.identity, self.jobs.resource
            clerk = Clerk(participant, process, registry, transaction, identity, resource)
            clerk.changes.sent += sent
            clerk.changes.complaints += unreadable
            clerk.handle(batch)
            outgoing = transaction.save(clerk.changes)
            if injector.rules:
                envelopes.extend(message.envelope() for message in clerk.changes.outgoing)
                injector.crash_point("before-commit", envelopes)
            return clerk, outgoing

        clerk, outgoing = await self._store.transaction(write)
        injector.crash_point("after-commit", envelopes)
        self.sender.submit(outgoing)
        return clerk, {id(carriers[i]): carriers[i] for i in clerk.errors if i in carriers}

    def _on_sent(self, message: Outgoing) -> None:
        self._sent.append(message)
        self._last_reply = time.time()


_NO_ROUTES = Registry()


def opposites_of(operations: Iterable[Operation[Any, Any]]) -> Opposites:
    opposites: Opposites = {}
    for operation in operations:
        succeeded, failed = operation.succeeded.message_type, operation.failed.message_type
        reason: dict[str, object] = {"reason": "contradicted by an injected fault"}
        opposites.setdefault(succeeded, {})[operation.name] = failed, reason
        opposites.setdefault(failed, {})[operation.name] = (
            succeeded,
            operation.example_result_data(),
        )
    return opposites
