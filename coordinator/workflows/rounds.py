"""A workflow's commits, and its rounds: the runs of its function under one id.

A commit waits until each child that it lets go has ended, so that the next child can claim the same
business key, and until each key that it releases has passed on all its messages. `continue_as_new`
commits, and then clears the table of calls for a new round. What still has work to do is carried
along. The rest becomes parts of its own, which are read only if a late reply names one. So a round
costs the same however many came before it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pydantic import ValidationError

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OperationId, step_in_round
from ..core.context import Context
from ..core.reading import read_message
from ..core.state import EARLIER, Changes, PartKind, SagaState
from ..steps.calls import COMMIT_KINDS, STEP_KINDS, WAIT_KINDS, Call, CallKind, Progress
from ..steps.moves import Fence, Hold, StepState, Word
from ..steps.rulings import mark_of
from .business_keys import CLAIM, FORWARD, Claimed, Received
from .execution import Request
from .mailbox import EARLIER_MESSAGES

if TYPE_CHECKING:
    from .running import RunningWorkflow

IDLE_ROUNDS_MAX = 100
_RULINGS_REMEMBERED_MAX = 20


@dataclass(slots=True)
class EarlierStep:
    """A step or a notification of a finished round, without its data."""

    round: int
    call: Call
    progress: Progress


# By its part of its operation ids.
EARLIER_STEPS = PartKind(f"{EARLIER}step", EarlierStep)


def earlier_parts_for(message: Envelope) -> list[str]:
    """All that `Rounds.recall` and the inbox may look for when they get this message."""
    if message.arming is not None:
        return []
    names = [EARLIER_STEPS.prefix + OperationId.parse(message.operationid).step]
    identities = [Received.of(message).identity]
    if message.type == FORWARD:
        identities.append(str(message.data.get("identity")))
    elif message.type == CLAIM.succeeded.message_type:
        with suppress(ValidationError):  # Its handler reports that, and it can then be skipped.
            identities += [one.identity for one in Claimed.model_validate(message.data).messages]
    return [*names, *(EARLIER_MESSAGES.prefix + identity for identity in identities)]


class Rounds:
    def __init__(self, workflow: "RunningWorkflow", state: SagaState, version: int) -> None:
        self.number = state.instance.round if state.instance else 1
        # The version under which this round began.
        self.version = version
        # The explorer takes two rounds for equal only if the function cannot tell them apart.
        self.is_number_read = False
        self._workflow = workflow
        self._calls = workflow.calls
        self._earlier = state.earlier
        last = next((one for one in reversed(self._calls.all.values()) if not one.is_carried), None)
        is_pending = last and last.call.kind in COMMIT_KINDS and last.state is StepState.UNKNOWN
        # The call of `commit` or `continue_as_new` that the function waits at.
        self.pending = last if is_pending else None
        self._has_begun_round = False
        # The step that this record has brought back from an earlier round.
        self._recalled: Progress | None = None
        self._changes: Changes = {}

    def read_number(self) -> int:
        self.is_number_read = True
        return self.number

    def step_for(self, key: str) -> str:
        """The value of `Call.step` for a new call."""
        return step_in_round(key, self.number) if self.number > 1 else ""

    def check(self, request: Request) -> None:
        if request.is_in_all:
            raise request.mistake(
                f"flow.{request.call.kind} cannot be inside flow.all, since the outcome of "
                "another branch may be unknown"
            )
        is_continue = request.call.kind is CallKind.CONTINUE
        if is_continue and self._idle_rounds() > IDLE_ROUNDS_MAX:
            raise request.mistake(
                f"it has continued {IDLE_ROUNDS_MAX} times in a row without waiting; a round needs "
                "a step, a child, a message, or a timer that is not due at once"
            )
        for key in request.release:
            if not self._workflow.relatives.claim_of(key.fields):
                raise request.mistake(f"it cannot release {key!r:.200}, which it does not have")

    def begin(self, commit: Progress, request: Request, ctx: Context) -> None:
        """The function has called `commit` or `continue_as_new`."""
        self.pending, relatives = commit, self._workflow.relatives
        for claim in filter(None, (relatives.claim_of(key.fields) for key in request.release)):
            relatives.release_key(claim, ctx)
            self._workflow.resend_soon(ctx)

    def is_instant(self, wait: Request, ctx: Context) -> bool:
        """After an outage, a loop's moments have all passed. It is not idle while it catches up."""
        course, is_catching_up = self._workflow.protocol.course, False
        if wait.until:
            lag_s = max(0.0, (ctx.now - wait.until).total_seconds())
            is_catching_up = lag_s < course.lag_s
            if is_catching_up or not course.lag_s:
                course.lag_s = lag_s
        return wait.timeout_s == 0 and not is_catching_up

    def go_on(self, ctx: Context) -> bool:
        """Take a pending commit as far as it goes now. Returns whether a new round has begun."""
        workflow, calls, pending = self._workflow, self._calls, self.pending
        # Only a ruling can have left a step unfinished here, and that is then being tried again.
        if pending is None or calls.unknown or calls.failed:
            return False
        workflow.relatives.let_children_go(ctx)
        if calls.uncommitted or not calls.releasing:
            ctx.establish(
                pending.key if pending.call.kind is CallKind.COMMIT else "round", "committed"
            )
        workflow.protocol.commit()
        if calls.releasing:
            return False
        if pending.call.kind is CallKind.COMMIT:
            workflow.function.answer(pending, None)
        else:  # New code may be unable to read the request, and the call must then stay pending.
            self._begin_next(pending.call, ctx)
        self.pending = None
        return pending.call.kind is CallKind.CONTINUE

    def claim_carried(self, key: str, call: Call) -> Progress | None:
        """A new round claims again what the saga holds already. It gets that claim."""
        held = self._workflow.relatives.claim_of(call.data or {})
        if not (held and held.is_carried):
            return None
        self._calls.remove(held)
        del self._workflow.relatives.claims[held.key]
        call.step, call.deadline = held.step, ""
        claim = Progress(state=StepState.KEPT, attempt=held.attempt, result={})
        return self._calls.add(key, call, claim)

    def recall(self, answered: OperationId) -> Progress | None:
        """For a late reply: its step, for this record. It stays only if the reply disputes it."""
        earlier = EARLIER_STEPS.get(self._earlier, answered.step)
        if earlier is None or not self._workflow.can_send(earlier.call):
            return None
        self._recalled = self._carry(earlier.call, earlier.progress)
        if earlier.call.kind is CallKind.CORRELATE:
            self._workflow.relatives.enter(self._recalled)
        return self._recalled

    def take_new_round(self) -> int | None:
        has_begun, self._has_begun_round = self._has_begun_round, False
        return self.number if has_begun else None

    def write(self, changes: Changes) -> None:
        if (step := self._recalled) and self._calls.all.get(step.key) is step:
            if _has_work_left(step):
                EARLIER_STEPS.put(self._changes, step.step, None)
            else:
                self._calls.remove(step)
                self._workflow.relatives.claims.pop(step.key, None)
        changes |= self._changes
        self._recalled, self._changes = None, {}

    def _idle_rounds(self) -> int:
        """If this round ended now."""
        has_waited = any(_is_a_wait(one) for one in self._calls.all.values() if not one.is_carried)
        return 0 if has_waited else self._workflow.protocol.course.idle_rounds + 1

    def _begin_next(self, continuation: Call, ctx: Context) -> None:
        workflow, calls = self._workflow, self._calls
        request = read_message(workflow.definition.starters[0], continuation.data or {}).event
        course, finished = workflow.protocol.course, [*calls.all.values()]
        course.idle_rounds = self._idle_rounds()
        ruled = (mark_of(one.key, one.ruling) for one in finished if one.ruling)
        course.earlier_rulings = (*course.earlier_rulings, *ruled)[-_RULINGS_REMEMBERED_MAX:]
        version = ctx._version
        for claim in workflow.relatives.claims.values():
            if claim.hold is Hold.RELEASED:
                workflow.inbox.mailbox.forget_claim(claim.step)
        workflow.inbox.finish_round(self.number, is_next_version=version != self.version)
        for progress in finished:
            calls.remove(progress)
        calls.remove_joins()
        for progress in finished:
            call = replace(progress.call, step=progress.step, after=(), given="")
            progress = replace(progress, turn=0, answer=None, result=None)
            if _has_work_left(progress):
                self._carry(call, progress)
            elif call.kind in STEP_KINDS or call.kind is CallKind.NOTIFY:
                call.data = call.data if call.kind is CallKind.CORRELATE else None
                EARLIER_STEPS.put(
                    self._changes, call.step, EarlierStep(self.number, call, progress)
                )
        self.number, self.version, self._has_begun_round = self.number + 1, version, True
        workflow.protocol.fields.begin_anew(request)
        workflow.protocol.fields.write(self._changes)
        workflow.inbox.index()
        workflow.relatives.index()
        ctx.establish("round", f"{self.number} begun")

    def _carry(self, call: Call, progress: Progress) -> Progress:
        made = OperationId("", "", call.step)
        return self._calls.add(f"{made.key}@r{made.round}", call, progress)


def _is_a_wait(progress: Progress) -> bool:
    call = progress.call
    if call.kind in WAIT_KINDS:
        return progress.result is not None or not call.is_instant
    return call.kind in (CallKind.STEP, CallKind.CHILD)


def _has_work_left(progress: Progress) -> bool:
    if progress.call.kind is CallKind.NOTIFY:
        return progress.tries > 0
    if progress.call.kind not in STEP_KINDS:
        return False
    is_claim = progress.call.kind is CallKind.CORRELATE
    holds_key = is_claim and progress.stands and progress.hold is Hold.HELD
    is_open = progress.word in (Word.ATTESTED, Word.DISPUTED) or progress.hold is Hold.RELEASING
    is_unwanted = progress.stands and not progress.is_committed
    return holds_key or is_open or is_unwanted or progress.fence in (Fence.ASKED, Fence.TOO_LATE)
