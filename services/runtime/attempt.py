"""One attempt at a call: which of the user's functions ask the provider, and in which order."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from ..api.call import Call, NotNow, Pending, Refused
from ..api.participant import Participant
from ..protocol.transitions import NEVER_RECEIVED, NEVER_SENT
from ..protocol.unknown_command import COMMAND_IS_LOST, UnknownCommand
from ..protocol.work import HandlerResult, PendingCall, handler_arguments, idempotency_key

Answer = HandlerResult | Pending | NotNow


class Attempt:
    def __init__(
        self,
        participant: Participant,
        pending: PendingCall,
        identity: str,
        resource: Any,
        request: Callable[..., Awaitable[Answer]],
    ) -> None:
        """`request(function, *arguments)` calls a function within the operation's limits."""
        record, asked = pending.record, pending.asked
        operation = participant.operations[asked.type]
        key = idempotency_key(identity, record.id, is_undo=pending.is_undo)
        call = Call(asked.subject, record.id, key, None, resource, asked.data)
        self._arguments = [*handler_arguments(operation, record, is_undo=pending.is_undo), call]
        if record.command is None and not pending.is_undo:
            call.data = cast(Any, self._arguments[0])
        self._handler = participant.handlers[asked.type]
        self._pending = pending
        self._request = request

    async def make(self, is_stopping: Callable[[], bool]) -> Answer:
        pending, record, handler = self._pending, self._pending.record, self._handler
        if pending.is_undo:
            return await self._ask(handler.function, without_command=Refused(COMMAND_IS_LOST))
        is_first = record.open_attempt == pending.attempt
        found = None if is_first and not pending.may_be_restored else await self._look_up()
        if found is None and record.command is None:
            return Refused(NEVER_RECEIVED)
        if found is None and record.is_unwanted and record.is_untouched:
            return Refused(NEVER_SENT)
        if record.is_unwanted and handler.abandon and (found is None or isinstance(found, Pending)):
            if is_stopping():
                return Pending()
            # Even if the provider has not seen the request, it may still be on its way there.
            answer = await self._ask(handler.abandon, without_command=found)
            found = found if answer is None else answer
        if found is not None:
            return found
        if is_stopping() and not is_first:
            return Pending()  # A call begun this late could be cut off.
        return await self._ask(handler.function)

    async def _look_up(self) -> Answer:
        # A deploy may have removed the function since a look-up was recorded.
        return await self._ask(self._handler.lookup) if self._handler.lookup else None

    async def _ask(self, function: Callable[..., Any], *, without_command: Answer = None) -> Answer:
        """`without_command` is the answer if it reads a command that this store does not have.

        No retry could supply that.
        """
        command = self._arguments[0]
        if not isinstance(command, UnknownCommand):
            return await self._request(function, *self._arguments)
        try:
            answer = await self._request(function, *self._arguments)
        except Exception:
            if not command.was_read:
                raise
        return without_command if command.was_read else answer
