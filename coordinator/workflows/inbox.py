"""A workflow's waits, and the messages and timers that end them."""

from collections import defaultdict
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ...shared.values import Json
from ...shared.wire.messages import OperationId, Question
from ..core.context import Command, Context
from ..core.definition import TIMER_PREFIX
from ..core.instance import Verdict
from ..core.state import SagaState
from ..steps.calls import WAIT_KINDS, CallKind, Outcome, Progress
from ..steps.moves import StepState
from .branches import Branches
from .business_keys import SYNC, Received, Sync
from .execution import Request
from .mailbox import EARLIER_MESSAGES, Mailbox

if TYPE_CHECKING:
    from .running import RunningWorkflow

# For each type of message.
INBOX_MAX = 100
# The note on a message that is accepted and not yet read. `Receipt.read` depends on it.
IN_INBOX = "it waits in the inbox"


class Inbox:
    def __init__(self, workflow: "RunningWorkflow", state: SagaState) -> None:
        self.mailbox = Mailbox(state.parts)
        self._earlier = state.earlier
        self._workflow = workflow
        self._calls = workflow.calls
        self.index()

    def index(self) -> None:
        # The open `receive` and `sleep` calls, oldest first, and those whose timer has fired.
        self.waits: dict[str, Progress] = {}
        self.syncing: dict[str, Progress] = {}
        # By message type: the open waits for it, and the kinds of call that have read it.
        self._waits_by_type: dict[str, dict[str, Progress]] = defaultdict(dict)
        self._read_with: dict[str, set[CallKind]] = defaultdict(set)
        for message_type, kinds in self.mailbox.read_with.items():
            self._read_with[message_type].update(kinds)
        self._unread: int | None = None
        for progress in self._calls.all.values():
            if progress.call.kind in (*WAIT_KINDS, CallKind.LATEST):
                self._enter(progress)

    def begin(self, progress: Progress, request: Request, ctx: Context) -> None:
        """The function has called `receive`, `sleep` or `latest`."""
        self._enter(progress)
        key, call = progress.key, progress.call
        if call.kind is CallKind.LATEST:
            found = (one for one in self.mailbox.latest(call.name) if self.may_have(key, one.claim))
            self._workflow.function.answer(progress, next((one.data for one in found), None))
            return
        for identity, early in self.mailbox.waiting.items() if call.name else ():
            if early.type in call.message_types and self.may_have(key, early.claim):
                self._give(progress, identity, *self.mailbox.take(identity))
                return
        if request.timeout_s is not None:
            ctx.schedule(f"{TIMER_PREFIX}{key}", times=request.timeout_s)
        if request.until:
            ctx.untils.add(f"{TIMER_PREFIX}{key}")

    def on_message(self, event: BaseModel, ctx: Context) -> Verdict:
        message = event if isinstance(event, Received) else Received.in_record(ctx)
        # A message by way of a business key has the operation id of the claim.
        claim = self._claim_in(ctx)
        is_new = not self._has_had(message)
        if is_new and (refusal := self._why_refused(message.type, claim)):
            return ctx.reject(refusal)
        if is_new:
            self.take_in(message, claim, ctx)
            self._workflow.protocol.advance(ctx)
        if message.identity in self.mailbox.waiting:
            ctx.note = IN_INBOX
        return Verdict.APPLIED if is_new else Verdict.DUPLICATE

    def take_in(self, message: Received, claim: str, ctx: Context) -> None:
        if self._has_had(message):
            return
        self._unread = None
        wait = self._wait_for(message.type, claim)
        if not wait and self._is_full_of(message.type) and self._is_only_looked_at(message.type):
            self.mailbox.supersede_oldest(message.type)
        self.mailbox.add(message.identity, message.type, message.data, claim, waits=not wait)
        if wait:
            self._give(wait, message.identity, message.type, message.data)
            ctx.cancel(f"{TIMER_PREFIX}{wait.key}")
            ctx.establish(wait.key, "received")

    def _has_had(self, message: Received) -> bool:
        is_earlier = EARLIER_MESSAGES.prefix + message.identity in self._earlier
        return is_earlier or message.identity in self.mailbox.all

    def _give(self, wait: Progress, identity: str, message_type: str, data: Json) -> None:
        if issubclass(self._workflow.definition.handlers[message_type].model, Question):
            self._calls.change(wait, question=identity)
        self._end_wait(wait, wait.call.answer_for(message_type, data))

    def finish_round(self, number: int, *, is_next_version: bool) -> None:
        """A new version may no longer receive a type, and must then not be held to that."""
        for message_type, kinds in self._read_with.items():
            is_forgotten = is_next_version and CallKind.RECEIVE in kinds
            self.mailbox.note_readers(message_type, () if is_forgotten else tuple(sorted(kinds)))
        self.mailbox.finish_round(number, self._calls.all.values())

    def unread(self) -> int:
        """How many messages a function that has finished will never get."""
        if self._unread is None:
            self._unread = len(self.mailbox.never_read(self._calls.all.values()))
        return self._unread

    def forget_unread(self) -> None:
        self._unread = None

    def waits_for(self, message_type: str) -> list[str]:
        return list(self._waits_by_type[message_type])

    def may_have(self, key: str, claim: str) -> bool:
        """With one claim there is no need to walk back through what may be a long plan."""
        if not claim or len(self._workflow.relatives.claims) == 1:
            return True
        # In a `flow.all`, a sibling may be about to claim an earlier round's key again.
        if self._calls.by_step[claim].is_carried and not self._calls.all[key].call.is_in_all:
            return True
        return Branches(self._calls).may_have(key, self._key_of(claim))

    def _claim_in(self, ctx: Context) -> str:
        step = OperationId.parse(ctx.message.operationid).step if ctx.step else ""
        claim = self._calls.by_step.get(step)
        return step if claim and claim.call.kind is CallKind.CORRELATE else ""

    def _key_of(self, claim: str) -> str:
        """A claim keeps its step from round to round, while each round gives it a key anew."""
        return self._calls.by_step[claim].key

    def _why_refused(self, message_type: str, claim: str) -> str | None:
        course = self._workflow.protocol.course
        if course.is_settled:
            return f"the saga has ended as {course.phase}"
        if course.is_stopping and not self._workflow.may_be_overtaken():
            return f"the saga is {course.phase}"
        if self._workflow.function.result is not None:
            return "the saga has returned"
        waits = [] if claim else self.waits_for(message_type)[:2]
        if len(waits) > 1 and Branches(self._calls).are_apart(*waits):
            return (
                f"{waits[0]} and {waits[1]} each wait for it under a business key of their own; "
                "send it to one of those"
            )
        if self._is_full_of(message_type) and not (
            self._wait_for(message_type, claim) or self._is_only_looked_at(message_type)
        ):
            return f"its inbox is full: {INBOX_MAX} of {message_type} are waiting to be received"
        return None

    def _wait_for(self, message_type: str, claim: str) -> Progress | None:
        """The oldest wait that may have it. One in the branch that claimed its key goes first."""
        waits, branches = self._waits_by_type[message_type], Branches(self._calls)
        if claim and len(waits) > 1:
            for key, wait in waits.items():
                if self._key_of(claim) in branches.own_claims(key, beside=self._key_of(claim)):
                    return wait
        return next((wait for key, wait in waits.items() if self.may_have(key, claim)), None)

    def _is_full_of(self, message_type: str) -> bool:
        return self.mailbox.counts[message_type] >= INBOX_MAX

    def _is_only_looked_at(self, message_type: str) -> bool:
        """Whether the function reads this type with `latest` alone, which needs only the newest."""
        return self._read_with[message_type] == {CallKind.LATEST}

    # A message to a business key is in the key's log, and reaches this saga only later. So before
    # a timer takes effect, each key is asked. Its answer comes after all that it has passed on.

    def on_timer(self, key: str, ctx: Context) -> None:
        workflow, wait = self._workflow, self.waits[key]
        # Without a time the firing is a test's or the explorer's, which say what came before it.
        may_have_overtaken = ctx.message.sentus and workflow.definition.receives
        asks_keys = may_have_overtaken and not workflow.protocol.course.is_stopping
        claims = tuple(
            claim.step
            for _, claim in (sorted(workflow.relatives.claims.items()) if asks_keys else ())
            if claim.outcome is Outcome.SUCCEEDED and self.may_have(key, claim.step)
        )
        if claims:
            self._calls.change(wait, unsynced=claims)
            self.syncing[key] = wait
            self.ask_keys(wait, ctx)
            workflow.resend_soon(ctx)
        else:
            self._end_wait(wait, None)

    def ask_keys(self, wait: Progress, ctx: Context) -> None:
        for claim in map(self._calls.by_step.__getitem__, wait.unsynced):
            action = ctx.operation_id(claim.label)
            recipient = self._workflow.operation_of(claim).recipient(action)
            ctx.commands.append(Command(SYNC, recipient, action, Sync(wait=wait.step).model_dump()))

    def on_synced(self, event: Sync, ctx: Context) -> Verdict:
        protocol, claim = self._workflow.protocol, self._claim_in(ctx)
        wait = self._calls.by_step.get(event.wait)
        if wait is None or claim not in wait.unsynced or protocol.course.is_settled:
            return Verdict.DUPLICATE
        self._calls.change(wait, unsynced=tuple(one for one in wait.unsynced if one != claim))
        if not wait.unsynced:
            self._end_wait(wait, None)
        protocol.advance(ctx)
        return Verdict.APPLIED

    def _enter(self, progress: Progress) -> None:
        call = progress.call
        is_open = call.kind in WAIT_KINDS and progress.state is StepState.UNKNOWN
        for message_type in call.message_types:
            self._read_with[message_type].add(call.kind)
            if is_open:
                self._waits_by_type[message_type][progress.key] = progress
        if is_open:
            self.waits[progress.key] = progress
        if progress.unsynced:
            self.syncing[progress.key] = progress

    def _end_wait(self, wait: Progress, answer: Json | None) -> None:
        del self.waits[wait.key]
        for message_type in wait.call.message_types:
            del self._waits_by_type[message_type][wait.key]
        if self.syncing.pop(wait.key, None):
            self._calls.change(wait, unsynced=())
        self._workflow.function.answer(wait, answer)
