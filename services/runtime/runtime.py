"""A participant process: take a batch, commit it once, then answer, call out and acknowledge."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing, suppress
from typing import Any

from ...shared.alarm import Alarm
from ...shared.errors import describe
from ...shared.faults.injector import Opposites
from ...shared.host import lowered, monotonic, wall_time
from ...shared.jetstream.broker import OUTAGE, patiently
from ...shared.jetstream.nats_client import Incoming
from ...shared.jetstream.pull import RENEW_S
from ...shared.jetstream.registry import Registry, RegistryIncomplete
from ...shared.jetstream.rpc import answering
from ...shared.outbox.table import Outgoing
from ...shared.process import Process, open_process, stopping_cleanly, together
from ...shared.questions import PROCESS_STATUS, ProcessStatus
from ...shared.sender import Sender
from ...shared.settings import Settings
from ...shared.tracing.spans import now_us
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import Operation
from ..api.participant import Participant
from ..protocol.batch import Work, WorkBatch
from ..protocol.records import EVENTS_KEY, EventCopy, MessageProblem, Transaction
from ..protocol.work import CallResult, HandlerResult
from ..storage import open_store
from ..storage.base import ParticipantStore, StoreUnavailable, TransactionRefused
from . import queries
from .application import Application
from .books import send_books
from .call_results import CallResults
from .event_keeper import EventKeeper
from .external_calls import PENDING_CALLS_MAX, ExternalCalls
from .intake import RETRY_AFTER, Intake, open_intake
from .membership import Membership
from .parts import Part
from .routes import Subscribers, set_aside_unroutable
from .upkeep import Upkeep
from .users_hooks import after_commit, set_up

# How long the outbox row of a sent message may wait for a batch that deletes it.
FLUSH_S = 0.1
# How long a stop waits for the broker to store replies. What is left stays in the outbox.
LAST_REPLIES_S = 1.0
_STOP_POLL_S = 0.01

log = logging.getLogger("sagalab.participant")


async def run_participant(participant: Participant, settings: Settings) -> None:
    """Serve a participant until cancelled.

    It then takes no new work, and gives its calls `settings.stop_grace` to finish and be committed.
    A second cancellation ends it at once.
    """
    participant.check()
    name, alarm = participant.name, Alarm()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        process = await enter(open_process(settings, name, settings.node or name))
        broker, store = process.broker, await enter(open_store(participant, settings))
        membership = Membership(broker, name, store)
        await enter(membership.answering_liveness_checks())
        await patiently(f"enter {name} in the registry", membership.join)
        await set_up(participant, store, settings)
        intake = await enter(open_intake(broker, name, alarm.ring))
        runtime = Runtime(participant, process, store, intake, alarm)
        runtime.calls.resource = await enter(participant.open_resource(runtime))
        stack.enter_context(closing(runtime.calls))
        await enter(answering(broker, broker.names.ask_participant(name), runtime.answer))
        await stopping_cleanly(process.run(runtime.run(), membership.keep()), runtime.wind_down)


class Runtime:
    def __init__(
        self,
        participant: Participant,
        process: Process,
        store: ParticipantStore,
        intake: Intake,
        alarm: Alarm,
    ) -> None:
        self.settings = process.settings
        publishes = bool(participant.events)
        self._keeper = keeper = EventKeeper(process.broker, store, publishes=publishes)
        self.sender = Sender(
            process.broker, process.injector, self._on_sent, may_send=keeper.may_send
        )
        self._results = CallResults(store.identity, alarm.ring)
        self.calls = ExternalCalls(participant, process, store.identity, self._results.add)
        self._subscribers = Subscribers(process.broker, publishes=publishes)
        self._application = Application(participant, process, store, self.record)
        self._upkeep = Upkeep(store, self.sender, self.calls, self._application, self.settings)
        self._participant = participant
        self._process = process
        self._store = store
        self._intake = intake
        self._alarm = alarm
        self._sent: list[Outgoing] = []
        self._message_problems: list[MessageProblem] = []
        self._last_reply: float | None = None
        self._problem: str | None = None
        self._wakes_soon = False
        self._is_committing = False
        self._is_stopping = False
        process.injector.opposites = opposites_of(participant.operations.values())

    async def record(self, idempotency_key: str, outcome: HandlerResult) -> None:
        await self._results.from_webhook(idempotency_key, outcome)

    async def answer(self, question: str, arguments: dict[str, Any]) -> Any:
        if question == "send_books":
            return await send_books(self._participant, self._process.broker, **arguments)
        if answerer := self._application.questions.get(question):
            return await answerer(**arguments)
        if question == PROCESS_STATUS.name:
            return self._status()
        query = queries.QUERIES.question(question, arguments)
        return await asyncio.to_thread(queries.run, self._participant, self.settings, query)

    def _status(self) -> ProcessStatus:
        sending = self.sender.status()
        problems = (
            *(self._problem, self._subscribers.problem, sending["problem"]),
            *(self._intake.commands.problem, self._intake.inquiries.problem),
        )
        # The audit treats an event as on its way until its sending is recorded.
        unrecorded = sum(message.key == EVENTS_KEY for message in self._sent)
        under_way = len(self.calls) + len(self._results) + self._application.under_way
        return {
            **sending,
            "under_way": under_way + self._is_committing + unrecorded,
            "calling": self.calls.calling,
            "last_reply": self._last_reply,
            "problem": "; also, ".join(str(problem) for problem in problems if problem) or None,
            "store": self._store.identity,
        }

    async def run(self) -> None:
        await together(
            self._process_batches(),
            self.sender.run(),
            self._application.run(),
            self._keeper.run(self.sender),
            self._subscribers.watch(self._alarm.ring),
            set_aside_unroutable(self._process.broker, self.sender.relay, self._note_problem),
        )

    async def wind_down(self) -> None:
        """Returns when `run` can be cancelled with no call cut off, or the grace is over."""
        self._is_stopping = True
        self.calls.stop_calling()
        try:
            async with asyncio.timeout(self.settings.stop_grace):
                await self._intake.close()
                while self.calls.calling or self._is_committing:
                    await asyncio.sleep(_STOP_POLL_S)
                await self._send_last_replies()
        except TimeoutError:
            if self.calls.calling:
                log.warning(
                    "stop_grace is over, and the outcome of %d calls is not recorded; "
                    "they will be tried again",
                    self.calls.calling,
                )

    async def _send_last_replies(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_REPLIES_S):
                while self.sender.is_moving or self._sent or self._is_committing:
                    self._alarm.ring()
                    await asyncio.sleep(_STOP_POLL_S)

    async def _process_batches(self) -> None:
        batch_size, flush_at = lowered(self.settings.batch_size), 0.0
        while True:
            try:
                messages, results = [], []
                if not self._is_stopping:
                    await self._upkeep.do_what_is_due(self._sent)
                if self._subscribers.are_known:
                    if not self.sender.is_full:
                        has_room = len(self.calls) < PENDING_CALLS_MAX
                        messages = await self._intake.take(batch_size, commands_too=has_room)
                    results = self._results.take(batch_size)
                is_flush_due = self._sent and (self._is_stopping or monotonic() >= flush_at)
                if messages or results or is_flush_due or self._message_problems or self._problem:
                    await self._process_batch(messages, results)
                    self._problem, flush_at = None, monotonic() + FLUSH_S
                    continue
            except RegistryIncomplete:
                continue  # Nothing more is taken until the subscribers are known again.
            except (StoreUnavailable, *OUTAGE) as error:
                if self._problem != (problem := describe(error).removeprefix("StoreUnavailable: ")):
                    log.error("%s", problem)
                self._problem = problem
                self._upkeep.after_outage()
                await asyncio.sleep(self.settings.poll_interval)
                continue
            self._wakes_soon = bool(
                self._sent
                or self.sender.is_moving
                or self.sender.is_full
                or self._intake.commands.buffer
            )
            idle_s = self._store.adopt_every_s or RENEW_S
            await self._alarm.wait(FLUSH_S if self._wakes_soon else idle_s)

    async def _process_batch(self, messages: list[Incoming], results: list[CallResult]) -> None:
        """If the database refuses it, commit it in halves, until the item at fault is alone."""
        parts = [Part(messages, results)]
        self._is_committing = True
        try:
            while parts:
                try:
                    await self._process_part(parts[0])
                    del parts[0]
                except TransactionRefused as refusal:
                    if parts[0].refusal:  # No handler has run, so no item is at fault.
                        raise StoreUnavailable(str(refusal)) from None
                    parts[:1] = parts[0].after(refusal)
        except (StoreUnavailable, RegistryIncomplete, *OUTAGE):
            self._results.put_back([result for part in parts for result in part.results])
            left = [message for part in parts for message in part.messages]
            await self._intake.commands.answer(left, RETRY_AFTER)
            raise
        finally:
            self._is_committing = False

    async def _process_part(self, part: Part) -> None:
        messages, results = part.messages, part.results
        sent, self._sent = self._sent, []
        message_problems, self._message_problems = self._message_problems, []
        try:
            batch, again = await self._commit(part, sent, message_problems)
        except Exception:
            self._sent[:0] = sent
            self._message_problems += message_problems
            raise
        self._process.tracer.export(batch.changes.spans)
        if any(record.pruned is not None for record in batch.changes.records.values()):
            self._upkeep.after_prune()
        for index, result in enumerate(results):
            record, error = batch.records.get(result.action_id), batch.errors.get(index)
            self._results.settle(result, record, error)
        self.calls.follow(batch, results)
        # Acknowledge last, so that a crash before this line only causes a redelivery.
        if again:
            await self._intake.commands.answer(list(again.values()), RETRY_AFTER)
        self._intake.commands.acknowledge_soon([m for m in messages if id(m) not in again])
        await after_commit(batch.after_commit)

    async def _commit(
        self, part: Part, sent: list[Outgoing], message_problems: list[MessageProblem]
    ) -> tuple[WorkBatch, dict[int, Incoming]]:
        """Returns the committed batch, and the messages whose handlers raised, keyed by `id()`."""
        participant, process, injector = self._participant, self._process, self._process.injector
        messages, results = part.messages, part.results
        # Read for each batch, so that a saga type gets every event from its registration on.
        needs_routes = participant.events and (messages or results)
        registry = await self._subscribers.read() if needs_routes else _NO_ROUTES
        items: list[Work] = [*results]
        carriers: dict[int, Incoming] = {}
        unreadable = []
        for message in messages:
            if isinstance(decoded := self._intake.decode(message), str):
                log.warning("a message is dropped: %s", decoded)
                unreadable.append((now_us(), "", "?", decoded))
            else:
                carriers[len(items)] = message
                items.append(decoded)
        envelopes = [work for work in items if isinstance(work, Envelope)] if injector.rules else []
        kept = [message for message in sent if self._keeper.keeps(message)]

        def write(transaction: Transaction) -> tuple[WorkBatch, list[Outgoing]]:
            identity, resource = self._store.identity, self.calls.resource
            batch = WorkBatch(
                participant,
                process,
                registry,
                transaction,
                identity,
                resource,
                self.calls.started_us,
            )
            batch.changes.sent += sent
            if participant.events:
                batch.changes.sent_events += [EventCopy.of(m) for m in sent if m.key == EVENTS_KEY]
                batch.changes.kept_events += kept
            batch.changes.message_problems += message_problems + unreadable
            batch.handle(items, part.refusal)
            outgoing = transaction.save(batch.changes)
            injector.disturb_disk(StoreUnavailable)
            if injector.rules:
                envelopes.extend(message.envelope() for message in batch.changes.outgoing)
                injector.crash_point("before-commit", envelopes)
            return batch, outgoing

        batch, outgoing = await self._store.transaction(write)
        injector.crash_point("after-commit", envelopes)
        self._keeper.recorded(kept)
        self.sender.submit(outgoing)
        return batch, {id(carriers[i]): carriers[i] for i in batch.errors if i in carriers}

    def _on_sent(self, message: Outgoing) -> None:
        if not (self._sent or self._wakes_soon):
            self._alarm.ring()
        self._sent.append(message)
        self._keeper.sent(message)
        self._last_reply = wall_time()

    def _note_problem(self, problem: MessageProblem) -> None:
        self._message_problems.append(problem)
        self._alarm.ring()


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
