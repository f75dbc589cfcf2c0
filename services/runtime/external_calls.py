"""Calls to providers, which are retried until their outcome is known."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, cast

from ...shared.errors import describe
from ...shared.host import this_host
from ...shared.process import Process
from ..api.call import Call, Pending, Refused
from ..api.participant import Participant
from ..protocol.results import shortened
from ..protocol.transitions import NEVER_RECEIVED
from ..protocol.unknown_command import COMMAND_IS_LOST, UnknownCommand
from ..protocol.work import (
    CallResult,
    Finished,
    HandlerResult,
    PendingCall,
    Stopwatch,
    Undecided,
    handler_arguments,
    idempotency_key,
)

CALLS_AT_ONCE_MAX = 1024
# Past this many, the participant takes no new commands. It still answers inquiries.
PENDING_CALLS_MAX = 20_000
BACKOFF_S_FIRST = 0.2
BACKOFF_S_MAX = 30.0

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
        self._participant = participant
        self._process = process
        self._identity = identity
        self._on_result = on_result
        self._running: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._call_slots = asyncio.Semaphore(CALLS_AT_ONCE_MAX)
        # The calls that are running, or whose outcome is waiting to be committed.
        self._calling: set[tuple[str, bool]] = set()
        self._is_stopping = False

    @property
    def calling(self) -> int:
        return len(self._calling)

    def __len__(self) -> int:
        return len(self._running)

    def start(self, pending: PendingCall) -> None:
        if pending.key not in self._running:
            self._running[pending.key] = asyncio.create_task(self._work(pending))

    def end(self, result: CallResult) -> None:
        """Forget a call whose outcome is committed. If a webhook brought that, cancel the call."""
        self._calling.discard((result.action_id, result.is_undo))
        if task := self._running.pop((result.action_id, result.is_undo), None):
            task.cancel()

    def stop_calling(self) -> None:
        """Start no more attempts.

        Running ones continue, and the rest are left for the next process.
        """
        self._is_stopping = True

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def _work(self, pending: PendingCall) -> None:
        injector = self._process.injector
        for hit in pending.slowed:
            await injector.wait_out(hit)
        is_look_up = pending.record.command is None and not pending.is_undo
        if not (is_look_up or self._participant.handlers[pending.asked.type].is_external):
            return self._on_result(Finished(*pending.key))
        wait_s = BACKOFF_S_FIRST
        while True:
            async with self._call_slots:
                if self._is_stopping:
                    return
                self._calling.add(pending.key)
                if await self._attempt(pending):
                    return
                self._calling.discard(pending.key)
            pending.resumed = True
            await this_host().wait(wait_s, may_end_late=True)
            wait_s = min(2 * wait_s, BACKOFF_S_MAX)

    async def _attempt(self, pending: PendingCall) -> bool:
        """Whether the outcome is now known."""
        asked, watch = pending.asked, Stopwatch(self._process.tracer, pending.asked)
        attributes = {"saga.call": asked.type, "saga.operation_id": asked.operationid}
        outcome: HandlerResult | Pending
        problem = None
        try:
            async with asyncio.timeout(self._process.settings.call_timeout):
                outcome = await self._call(pending)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # Any other cancellation is a provider's library giving up.
            outcome, problem = Pending(), shortened(describe(error))
            attributes |= {"error.type": type(error).__name__, "saga.note": describe(error)}
            about = {"saga_id": asked.subject, "trace_id": watch.context and watch.context.trace_id}
            log.warning("%s: outcome unknown: %s", asked.operationid, describe(error), extra=about)
        if isinstance(outcome, Pending):
            attributes["saga.outcome"] = "unknown" if problem else "pending"
            span = watch.stop(f"call {asked.type}", attributes)
            self._on_result(Undecided(*pending.key, span, problem))
            return False
        if self._process.injector.rules:
            self._process.injector.crash_point("after-gateway", (asked,))
        attributes["saga.outcome"] = "refused" if isinstance(outcome, Refused) else "succeeded"
        self._on_result(
            Finished(*pending.key, outcome, watch.stop(f"call {asked.type}", attributes))
        )
        return True

    async def _call(self, pending: PendingCall) -> HandlerResult | Pending:
        record, asked = pending.record, pending.asked
        handler = self._participant.handlers[asked.type]
        operation = self._participant.operations[asked.type]
        key = idempotency_key(self._identity, record.id, is_undo=pending.is_undo)
        call = Call(asked.subject, record.id, key, None, self.resource, asked.data)
        arguments = [*handler_arguments(operation, record, is_undo=pending.is_undo), call]
        if isinstance(command := arguments[0], UnknownCommand):
            if pending.is_undo:
                lost = Refused(COMMAND_IS_LOST)
                return await _unless_it_reads(command, handler.function(*arguments), lost)
            call.data = cast(Any, command)
            found = None
            if handler.lookup:  # A deploy may have removed it since the look-up was recorded.
                found = await _unless_it_reads(command, handler.lookup(*arguments), None)
            return Refused(NEVER_RECEIVED) if found is None else found
        outcome: HandlerResult | Pending = None
        if pending.resumed and handler.lookup:
            outcome = await handler.lookup(*arguments)
            if outcome is None and self._is_stopping:
                return Pending()  # A call begun this late could be cut off.
        return await handler.function(*arguments) if outcome is None else outcome


async def _unless_it_reads(
    command: UnknownCommand, call: Awaitable[HandlerResult | Pending], otherwise: HandlerResult
) -> HandlerResult | Pending:
    """The call's outcome, or `otherwise` if it needs the command: no retry could supply that."""
    try:
        outcome = await call
    except Exception:
        if not command.was_read:
            raise
    return otherwise if command.was_read else outcome
