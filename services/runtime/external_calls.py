"""Work under way: calls to providers, tried until their outcome is known."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from ...shared.errors import describe
from ...shared.process import Process
from ..api.call import Call, Pending, Refused
from ..api.participant import Participant
from ..protocol.work import (
    Finished,
    HandlerResult,
    Job,
    Report,
    Stopwatch,
    Undecided,
    handler_arguments,
    idempotency_key,
)

CALLS_AT_ONCE_MAX = 1024
# Past this many, the participant takes no new commands. It still answers inquiries.
JOBS_MAX = 20_000
BACKOFF_S_FIRST = 0.2
BACKOFF_S_MAX = 30.0

log = logging.getLogger("sagalab.participant")


class Jobs:
    def __init__(
        self,
        participant: Participant,
        process: Process,
        identity: str,
        report: Callable[[Report], None],
    ) -> None:
        self.resource: Any = None
        self._participant = participant
        self._process = process
        self._identity = identity
        self._report = report
        self._running: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._calls = asyncio.Semaphore(CALLS_AT_ONCE_MAX)
        # The jobs that are in a call, or have its outcome and wait for that to be committed.
        self._calling: set[tuple[str, bool]] = set()
        self._is_stopping = False

    @property
    def calling(self) -> int:
        return len(self._calling)

    def __len__(self) -> int:
        return len(self._running)

    def start(self, job: Job) -> None:
        if job.key not in self._running:
            self._running[job.key] = asyncio.create_task(self._work(job))

    def end(self, report: Report) -> None:
        """Its outcome is committed. If that came another way, the call is no longer needed."""
        self._calling.discard((report.action_id, report.is_undo))
        if task := self._running.pop((report.action_id, report.is_undo), None):
            task.cancel()

    def stop_calling(self) -> None:
        """Calls that have begun go on. The other jobs stay under way for the next process."""
        self._is_stopping = True

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def _work(self, job: Job) -> None:
        injector = self._process.injector
        for hit in job.slowed:
            await injector.wait_out(hit)
        if not self._participant.handlers[job.asked.type].is_external:
            return self._report(Finished(*job.key))
        wait_s = BACKOFF_S_FIRST
        while True:
            async with self._calls:
                if self._is_stopping:
                    return
                self._calling.add(job.key)
                if await self._attempt(job):
                    return
                self._calling.discard(job.key)
            job.resumed = True
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, BACKOFF_S_MAX)

    async def _attempt(self, job: Job) -> bool:
        """Whether the outcome is now known."""
        asked, watch = job.asked, Stopwatch(self._process.tracer, job.asked)
        attributes = {"saga.call": asked.type, "saga.operation_id": asked.operationid}
        outcome: HandlerResult | Pending
        try:
            async with asyncio.timeout(self._process.settings.call_timeout):
                outcome = await self._call(job)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # Any other cancellation is a provider's library giving up.
            outcome = Pending()
            attributes |= {"error.type": type(error).__name__, "saga.note": describe(error)}
            about = {"saga_id": asked.subject, "trace_id": watch.context and watch.context.trace_id}
            log.warning("%s: outcome unknown: %s", asked.operationid, describe(error), extra=about)
        if isinstance(outcome, Pending):
            attributes["saga.outcome"] = "unknown" if "error.type" in attributes else "pending"
            self._report(Undecided(*job.key, watch.stop(f"call {asked.type}", attributes)))
            return False
        if self._process.injector.rules:
            self._process.injector.crash_point("after-gateway", (asked,))
        attributes["saga.outcome"] = "refused" if isinstance(outcome, Refused) else "succeeded"
        self._report(Finished(*job.key, outcome, watch.stop(f"call {asked.type}", attributes)))
        return True

    async def _call(self, job: Job) -> HandlerResult | Pending:
        record, asked = job.record, job.asked
        handler = self._participant.handlers[asked.type]
        operation = self._participant.operations[asked.type]
        key = idempotency_key(self._identity, record.id, is_undo=job.is_undo)
        call = Call(asked.subject, record.id, key, None, self.resource, asked.data)
        arguments = [*handler_arguments(operation, record, is_undo=job.is_undo), call]
        outcome: HandlerResult | Pending = None
        if job.resumed and handler.lookup:
            outcome = await handler.lookup(*arguments)
            if outcome is None and self._is_stopping:
                return Pending()  # A call begun this late could be cut off.
        return await handler.function(*arguments) if outcome is None else outcome
