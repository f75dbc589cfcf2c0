"""Calls to providers, which take turns, and are retried until their outcome is known."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any

from ...shared.errors import describe
from ...shared.host import this_host
from ...shared.ids import random_hex
from ...shared.process import Process
from ...shared.tracing.spans import now_us
from ..api.call import NotNow, Pending, Refused
from ..api.limits import Limit
from ..api.participant import Participant
from ..protocol.batch import WorkBatch
from ..protocol.records import OperationRecord
from ..protocol.results import shortened
from ..protocol.work import CallResult, Finished, PendingCall, Stopwatch, Turn, Undecided
from .attempt import Answer, Attempt
from .throttle import Throttle

# Past this many, the participant takes no new commands. It still answers inquiries.
PENDING_CALLS_MAX = 20_000
BACKOFF_S_FIRST = 0.2
BACKOFF_S_MAX = 30.0

# An action's operation id, and whether the call is for its compensation.
CallKey = tuple[str, bool]

log = logging.getLogger("sagalab.participant")


class ExternalCalls:
    def __init__(
        self,
        participant: Participant,
        process: Process,
        identity: str,
        on_result: Callable[[CallResult], None],
    ) -> None:
        self.resource: Any = None
        self.started_us = now_us()
        self._participant = participant
        self._process = process
        self._identity = identity
        self._on_result = on_result
        self._running: dict[CallKey, tuple[PendingCall, asyncio.Task[None]]] = {}
        self._throttles = {name: Throttle(limit) for name, limit in participant.limits.items()}
        self._unlimited = Throttle(Limit())
        # The calls that are in an attempt, or whose outcome is waiting to be committed.
        self._calling: set[CallKey] = set()
        self._commits: dict[CallKey, tuple[CallResult, asyncio.Future[OperationRecord]]] = {}
        self._is_stopping = False

    @property
    def calling(self) -> int:
        return len(self._calling)

    def __len__(self) -> int:
        return len(self._running)

    def follow(self, batch: WorkBatch, results: Sequence[CallResult]) -> None:
        """End, continue and start calls, as a batch that has been committed says."""
        for index, result in enumerate(results):
            if index in batch.errors:
                continue  # It is tried again.
            key = result.action_id, result.is_undo
            reported, commit = self._commits.get(key, (None, None))
            if isinstance(result, Finished):
                self._end(key)
            elif commit and reported is result and not commit.done():
                commit.set_result(batch.records[result.action_id])
        for record in batch.records.values() if self._running else ():
            for is_undo in (False, True):
                if not batch.is_to_call(record.id, is_undo=is_undo):
                    self._end((record.id, is_undo))
            self._hurry_if_unwanted(record)
        for pending in batch.calls:
            if batch.is_to_call(pending.record.id, is_undo=pending.is_undo):
                self._end(pending.key)  # A compensation can end and begin again in one batch.
                self._start(pending)

    def adopt(self, record: OperationRecord) -> None:
        if (record.id, not record.action_asked) in self._running:
            self._hurry_if_unwanted(record)
        else:
            self._start(PendingCall.resumed(record, started_us=self.started_us))

    def _start(self, pending: PendingCall) -> None:
        self._running[pending.key] = pending, asyncio.create_task(self._work(pending))

    def _hurry_if_unwanted(self, record: OperationRecord) -> None:
        """Cut short the wait of an action that can now be abandoned or fenced."""
        key = record.id, False
        if record.is_unwanted and key in self._running and key not in self._calling:
            pending, task = self._running[key]
            if not pending.record.is_unwanted and self._can_be_stopped(record):
                task.cancel()
                self._start(PendingCall.resumed(record, started_us=self.started_us))

    def _end(self, key: CallKey) -> None:
        self._calling.discard(key)
        self._commits.pop(key, None)
        if running := self._running.pop(key, None):
            running[1].cancel()

    def stop_calling(self) -> None:
        """Start no more attempts.

        Running ones continue, and the rest are left for the next process.
        """
        self._is_stopping = True

    def close(self) -> None:
        for _, task in self._running.values():
            task.cancel()

    async def _work(self, pending: PendingCall) -> None:
        injector = self._process.injector
        for hit in pending.slowed:
            await injector.wait_out(hit)
        is_look_up = pending.record.command is None and not pending.is_undo
        if not (is_look_up or self._participant.handlers[pending.asked.type].is_external):
            return self._on_result(Finished(*pending.key))
        throttle = self._throttles.get(pending.record.name, self._unlimited)
        backoff_s = BACKOFF_S_FIRST
        while True:
            # A cancellation holds something back for as long as it lasts, so it goes first.
            async with throttle.turn(is_urgent=pending.is_undo or pending.record.is_unwanted):
                if self._is_stopping:
                    return
                self._calling.add(pending.key)
                if not pending.attempt:
                    pending.attempt = random_hex(12)
                    pending.record = await self._commit(Turn(*pending.key, pending.attempt))
                result, retry_after_s = await self._attempt(pending, throttle)
            if isinstance(result, Finished):
                return self._on_result(result)
            knew_it_was_unwanted = pending.record.is_unwanted
            pending.record, pending.attempt = await self._commit(result), None
            self._calling.discard(pending.key)
            if knew_it_was_unwanted or not self._can_be_stopped(pending.record):
                wait_s = backoff_s if retry_after_s is None else max(retry_after_s, BACKOFF_S_FIRST)
                await this_host().wait(wait_s, may_end_late=True)
                backoff_s = min(2 * backoff_s, BACKOFF_S_MAX)

    def _can_be_stopped(self, record: OperationRecord) -> bool:
        can_abandon = self._participant.handlers[record.name].abandon is not None
        return record.is_unwanted and (can_abandon or record.is_untouched)

    async def _commit(self, result: Turn | Undecided) -> OperationRecord:
        """Returns the record as it is then. If the call is over, `_end` cancels this instead."""
        key = result.action_id, result.is_undo
        commit: asyncio.Future[OperationRecord] = asyncio.get_running_loop().create_future()
        self._commits[key] = result, commit
        self._on_result(result)
        return await commit

    async def _attempt(
        self, pending: PendingCall, throttle: Throttle
    ) -> tuple[Finished | Undecided, float | None]:
        """What came of it, and how many seconds the provider wants before the next."""
        asked, watch = pending.asked, Stopwatch(self._process.tracer, pending.asked)
        attributes = {"saga.call": asked.type, "saga.operation_id": asked.operationid}

        async def request(function: Callable[..., Any], *arguments: object) -> Answer:
            await throttle.before_request()
            async with asyncio.timeout(self._process.settings.call_timeout):
                answer: Answer = await function(*arguments)
            return answer

        outcome: Answer
        problem = None
        try:
            attempt = Attempt(self._participant, pending, self._identity, self.resource, request)
            outcome = await attempt.make(lambda: self._is_stopping)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # Any other cancellation is a provider's library giving up.
            outcome, problem = Pending(), shortened(describe(error))
            attributes |= {"error.type": type(error).__name__, "saga.note": describe(error)}
            about = {"saga_id": asked.subject, "trace_id": watch.context and watch.context.trace_id}
            log.warning("%s: outcome unknown: %s", asked.operationid, describe(error), extra=about)
        if isinstance(outcome, Pending | NotNow):
            idle = pending.attempt if isinstance(outcome, NotNow) else None
            attributes["saga.outcome"] = "unknown" if problem else "not now" if idle else "pending"
            span = watch.stop(f"call {asked.type}", attributes)
            return Undecided(*pending.key, span, problem, idle), outcome.retry_after_s
        if self._process.injector.rules:
            self._process.injector.crash_point("after-gateway", (asked,))
        attributes["saga.outcome"] = "refused" if isinstance(outcome, Refused) else "succeeded"
        return Finished(*pending.key, outcome, watch.stop(f"call {asked.type}", attributes)), None
