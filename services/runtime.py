"""A participant process: take a batch, commit it once, then answer, call out and acknowledge."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from typing import Any

from nats.aio.msg import Msg

from ..shared.broker import OUTAGE, patiently
from ..shared.envelope import Envelope
from ..shared.errors import SagalabError, describe
from ..shared.outbox import Outgoing
from ..shared.process import Process, open_process
from ..shared.pull import RENEW_S, Alarm, work_queue
from ..shared.questions import answering
from ..shared.registry import Registry, read_registry, register
from ..shared.sender import Sender
from ..shared.settings import Settings
from ..shared.spans import now_us
from . import queries
from .barrier import ActionState
from .call import Refused
from .clerk import Clerk, Work
from .intake import RETRY_AFTER, Intake
from .jobs import JOBS_MAX, Jobs
from .participant import Participant
from .replies import Replies
from .store import Store, StoreUnavailable, Transaction
from .stores import open_store
from .work import Failed, Finished, Job, Outcome

# How long an acknowledged message's row may wait for a batch to take it along.
FLUSH_S = 0.1
EXPIRY_S = 10.0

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
            await store.transaction(lambda transaction: set_up(transaction.tx, settings))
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
        self.jobs = Jobs(participant, process, store.identity, self._report)
        self._participant = participant
        self._process = process
        self._store = store
        self._intake = intake
        self._alarm = alarm
        self._reports: deque[Finished | Failed] = deque()
        self._webhooks: dict[int, asyncio.Future[ActionState]] = {}
        self._sent: list[Outgoing] = []
        self._last_reply: float | None = None
        self._problem: str | None = None
        self._is_committing = False
        self._adopt_at: float | None = 0.0
        self._expire_at = 0.0
        process.injector.opposites = _opposites(participant)

    async def record(self, idempotency_key: str, outcome: Outcome) -> None:
        identity, _, operation = idempotency_key.partition(":")
        action, is_undo = operation.removesuffix("/undo"), operation.endswith("/undo")
        state = ActionState.UNSEEN
        if identity == self._store.identity:
            finished = Finished(action, is_undo, outcome)
            self._webhooks[id(finished)] = recorded = asyncio.get_running_loop().create_future()
            self._report(finished)
            state = await recorded
        if state is ActionState.UNSEEN:
            raise SagalabError(f"no call was made with the key {idempotency_key!r}")
        if not is_undo and (state is ActionState.SUCCEEDED) == isinstance(outcome, Refused):
            raise SagalabError(f"{action} is already recorded as {state}")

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
        flush_at = 0.0
        while True:
            try:
                await self._housekeep()
                batch_size, messages = self.settings.batch_size, []
                if not self.sender.is_full:
                    has_room = len(self.jobs) < JOBS_MAX
                    messages = await self._intake.take(batch_size, commands_too=has_room)
                count = min(len(self._reports), batch_size)
                reports = [self._reports.popleft() for _ in range(count)]
                if messages or reports or (self._sent and time.monotonic() >= flush_at):
                    await self._commit_or_put_back(messages, reports)
                    self._problem, flush_at = None, time.monotonic() + FLUSH_S
                    continue
            except (StoreUnavailable, *OUTAGE) as error:
                if self._problem != (problem := describe(error).removeprefix("StoreUnavailable: ")):
                    log.error("%s", problem)
                self._problem = problem
                await asyncio.sleep(self.settings.poll_interval)
                continue
            busy = self._sent or self.sender.unsent or self._intake.commands.buffer
            await self._alarm.wait(
                FLUSH_S if busy else min(RENEW_S, self._store.adopt_every_s or 9)
            )

    async def _commit_or_put_back(
        self, messages: list[Msg], reports: list[Finished | Failed]
    ) -> None:
        sent, self._sent, self._is_committing = self._sent, [], True
        try:
            await self._commit(messages, reports, sent)
        except (StoreUnavailable, *OUTAGE):
            self._sent += sent
            self._reports.extendleft(reversed(reports))
            await self._intake.commands.answer(messages, RETRY_AFTER)
            raise
        finally:
            self._is_committing = False

    async def _commit(
        self, messages: list[Msg], reports: list[Finished | Failed], sent: list[Outgoing]
    ) -> None:
        broker, injector = self._process.broker, self._process.injector
        # Read for each batch, so that a saga type gets every event from its registration on.
        needs_routes = self._participant.events and (messages or reports)
        registry = await read_registry(broker) if needs_routes else _NO_ROUTES
        replies = Replies(self._participant.name, broker.names, registry)
        clerk = Clerk(
            self._participant, self._process, replies, self._store.identity, self.jobs.resource
        )
        clerk.changes.sent = sent
        batch: list[Work] = [*reports]
        carriers: dict[int, Msg] = {}
        for message in messages:
            if isinstance(decoded := self._intake.decode(message), str):
                log.warning("a message is dropped: %s", decoded)
                clerk.changes.complaints.append((now_us(), "", "?", decoded))
            else:
                carriers[len(batch)] = message
                batch.append(decoded)
        envelopes = [work for work in batch if isinstance(work, Envelope)] if injector.rules else []

        def write(transaction: Transaction) -> list[Outgoing]:
            clerk.handle(transaction, batch)
            outgoing = transaction.save(clerk.changes)
            if injector.rules:
                envelopes.extend(message.envelope() for message in clerk.changes.outgoing)
                injector.crash_point("before-commit", envelopes)
            return outgoing

        outgoing = await self._store.transaction(write)
        injector.crash_point("after-commit", envelopes)
        self.sender.submit(outgoing)
        self._process.tracer.export(clerk.changes.spans)
        self._settle_reports(reports, clerk)
        for job in clerk.jobs:
            self.jobs.start(job)
        # Last: a crash above this line only causes a redelivery.
        again = [carriers[index] for index in clerk.errors if index in carriers]
        await self._intake.commands.answer(again, RETRY_AFTER)
        done = (
            [m for m in messages if not any(m is failed for failed in again)] if again else messages
        )
        await self._intake.commands.answer(done)

    def _settle_reports(self, reports: Sequence[Finished | Failed], clerk: Clerk) -> None:
        for index, report in enumerate(reports):
            if isinstance(report, Failed):
                continue
            error, webhook = clerk.errors.get(index), self._webhooks.pop(id(report), None)
            if not error:
                self.jobs.end(report)
            elif not webhook:
                asyncio.get_running_loop().call_later(1.0, self._report, report)
            if webhook:
                with suppress(asyncio.InvalidStateError):  # Its caller has gone.
                    record = clerk.records.get(report.action_id)
                    if error:
                        webhook.set_exception(error)
                    else:
                        webhook.set_result(record.action if record else ActionState.UNSEEN)

    async def _housekeep(self) -> None:
        now = time.monotonic()
        if self._adopt_at is not None and now >= self._adopt_at:
            under_way, unsent = await self._store.transaction(lambda tx: tx.adopt())
            self._adopt_at = self._store.adopt_every_s and now + self._store.adopt_every_s
            self.sender.submit(unsent)
            for record in under_way:
                asked = Envelope.model_validate_json(record.action_asked or record.undo_asked or "")
                self.jobs.start(Job(record, asked, resumed=True))
        if now >= self._expire_at:
            before_us = now_us() - int(1e6 * self.settings.span_retention)
            more = await self._store.transaction(lambda tx: tx.expire_spans(before_us))
            self._expire_at = now + (0 if more else EXPIRY_S)

    def _report(self, report: Finished | Failed) -> None:
        self._reports.append(report)
        self._alarm.ring()

    def _on_sent(self, message: Outgoing) -> None:
        self._sent.append(message)
        self._last_reply = time.time()


_NO_ROUTES = Registry()


def _opposites(participant: Participant) -> dict[str, tuple[str, dict[str, object]]]:
    opposites: dict[str, tuple[str, dict[str, object]]] = {}
    for operation in participant.operations.values():
        succeeded, failed = operation.succeeded.message_type, operation.failed.message_type
        opposites[succeeded] = failed, {"reason": "contradicted by an injected fault"}
        opposites[failed] = succeeded, operation.example_result_data()
    return opposites
