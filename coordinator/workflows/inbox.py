"""The messages that are sent to a workflow: each answers a wait, or is kept until one comes."""

from pydantic import BaseModel

from ..core.context import Context
from ..core.definition import TIMER_PREFIX
from ..core.instance import Verdict
from .business_keys import Received
from .function import WorkflowFunction

INBOX_MAX = 100


class WorkflowInbox(WorkflowFunction):
    def _on_message(self, event: BaseModel, ctx: Context) -> Verdict:
        message = event if isinstance(event, Received) else Received.of(ctx.message)
        if message.identity in self.received:
            return Verdict.DUPLICATE
        if self.settled or self.returned is not None:
            return ctx.reject(
                f"the saga has {f'ended as {self.settled}' if self.settled else 'returned'}"
            )
        if len(self.inbox) >= INBOX_MAX and not self._wait_for(message.type):
            return ctx.reject(f"its inbox is full: {INBOX_MAX} messages are waiting to be received")
        self._take_in(message, ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def _take_in(self, message: Received, ctx: Context) -> None:
        if message.identity in self.received:
            return
        self.received[message.identity] = len(self.received) + 1
        self._memory.changed["received"].add(message.identity)
        self.latest[message.type] = message.data
        if key := self._wait_for(message.type):
            self.waits.remove(key)
            ctx.cancel(f"{TIMER_PREFIX}{key}")
            ctx.establish(key, "received")
            self._answer(key, self.calls[key].answer_for(message.type, message.data))
        else:
            self.inbox.append(message)

    def _wait_for(self, message_type: str) -> str | None:
        waits = (key for key in self.waits if message_type in self.calls[key].message_types)
        return next(waits, None)
