"""The messages that are sent to a workflow: each answers a wait, or is kept until one comes."""

from pydantic import BaseModel

from ...shared.values import Json
from ..core.context import Command, Context
from ..core.definition import TIMER_PREFIX
from ..core.instance import Verdict
from ..steps.progress import Outcome
from .branches import Branches
from .business_keys import SYNC, Received, Sync
from .calls import CallKind
from .function import WorkflowFunction

# For each type of message.
INBOX_MAX = 100
# The note on a message that is accepted and not yet read. `Receipt.read` depends on it.
IN_INBOX = "it waits in the inbox"


class WorkflowInbox(WorkflowFunction):
    def _on_message(self, event: BaseModel, ctx: Context) -> Verdict:
        message = event if isinstance(event, Received) else Received.of(ctx.message)
        # A message by way of a business key has the operation id of the claim.
        claim = (ctx.step or "").partition("~")[0]
        if claim in self.calls and self.calls[claim].kind is CallKind.CORRELATE:
            message.claim = claim
        is_new = message.identity not in self.received
        if is_new and (refusal := self._why_refused(message)):
            return ctx.reject(refusal)
        if is_new:
            self._take_in(message, ctx)
            self.advance(ctx)
        if self.has_in_inbox(message.identity):
            ctx.note = IN_INBOX
        return Verdict.APPLIED if is_new else Verdict.DUPLICATE

    def _why_refused(self, message: Received) -> str | None:
        if self.settled:
            return f"the saga has ended as {self.settled}"
        if self.returned is not None or (self.cancelling and not self._may_be_overtaken()):
            return f"the saga {'is cancelling' if self.cancelling else 'has returned'}"
        waits = self._waits_for(message.type)
        is_ambiguous = not message.claim and len(waits) > 1
        if is_ambiguous and Branches(self.calls, self.joins).are_apart(*waits[:2]):
            return (
                f"{waits[0]} and {waits[1]} each wait for it under a business key of their own; "
                "send it to one of those"
            )
        if self._is_full_of(message.type) and not (
            self._wait_for(message) or self._is_only_looked_at(message.type)
        ):
            return f"its inbox is full: {INBOX_MAX} of {message.type} are waiting to be received"
        return None

    def _may_be_overtaken(self) -> bool:
        """Whether its point of no return may yet succeed. The function would then go on."""
        progress = self.steps.get(self._saga_plan.point_of_no_return or "")
        return bool(progress and progress.outcome is Outcome.UNKNOWN)

    def _take_in(self, message: Received, ctx: Context) -> None:
        if message.identity in self.received:
            return
        self.received[message.identity] = len(self.received) + 1
        self._memory.changed["received"].add(message.identity)
        self._note_latest(message)
        if key := self._wait_for(message):
            self._end_wait(key, self.calls[key].answer_for(message.type, message.data))
            ctx.cancel(f"{TIMER_PREFIX}{key}")
            ctx.establish(key, "received")
            return
        if self._is_full_of(message.type) and self._is_only_looked_at(message.type):
            self.inbox.remove(next(one for one in self.inbox if one.type == message.type))
            self.superseded = sorted({*self.superseded, message.type})
        self.inbox.append(message)

    def _note_latest(self, message: Received) -> None:
        """A message to the saga's id is the latest for every branch, and one to a key for some."""
        self.latest_by_key = [
            one
            for one in self.latest_by_key
            if one.type != message.type or message.claim not in ("", one.claim)
        ]
        if message.claim:
            self.latest_by_key.append(message)
        else:
            self.latest[message.type] = message.data

    def _waits_for(self, message_type: str) -> list[str]:
        return [key for key in self.waits if message_type in self.calls[key].message_types]

    def _wait_for(self, message: Received) -> str | None:
        """The oldest wait that may have it. One in the branch that claimed its key goes first."""
        waits, branches = self._waits_for(message.type), Branches(self.calls, self.joins)
        if message.claim and len(waits) > 1:
            for key in waits:
                if message.claim in branches.own_claims(key, beside=message.claim):
                    return key
        return next((key for key in waits if self._may_have(key, message.claim)), None)

    def _is_full_of(self, message_type: str) -> bool:
        return sum(one.type == message_type for one in self.inbox) >= INBOX_MAX

    def _is_only_looked_at(self, message_type: str) -> bool:
        """Whether the function reads this type with `latest` alone, which needs only the newest."""
        kinds = {call.kind for call in self.calls.values() if message_type in call.message_types}
        return kinds == {CallKind.LATEST}

    # A message to a business key is in the key's log, and reaches this saga only later. So before
    # a timer takes effect, each key is asked. Its answer comes after all that it has passed on.

    def _on_timer(self, key: str, ctx: Context) -> None:
        # Without a time the firing is a test's or the explorer's, which say what came before it.
        may_have_overtaken = ctx.message.sentus and self.definition.receives
        claims = [
            claim
            for claim in (self._claims() if may_have_overtaken and not self.cancelling else ())
            if self.steps[claim].outcome is Outcome.SUCCEEDED and self._may_have(key, claim)
        ]
        if claims:
            self.syncing[key] = claims
            self._ask_keys(key, ctx)
            self._resend_soon(ctx)
        else:
            self._end_wait(key, None)

    def _ask_keys(self, key: str, ctx: Context) -> None:
        for claim in self.syncing[key]:
            action = ctx.operation_id(self.steps[claim].key(claim))
            recipient = self._operation_of(self.calls[claim]).recipient(action)
            ctx.commands.append(Command(SYNC, recipient, action, Sync(wait=key).model_dump()))

    def _on_synced(self, event: Sync, ctx: Context) -> Verdict:
        claim, unanswered = (ctx.step or "").partition("~")[0], self.syncing.get(event.wait, [])
        if claim not in unanswered:
            return Verdict.DUPLICATE
        unanswered.remove(claim)
        if not unanswered:
            self._end_wait(event.wait, None)
        self.advance(ctx)
        return Verdict.APPLIED

    def _end_wait(self, key: str, answer: Json | None) -> None:
        self.waits.remove(key)
        self.syncing.pop(key, None)
        self._answer(key, answer)
