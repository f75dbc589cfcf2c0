"""What a workflow does about its children, its business keys and its notifications.

None of these has a timeout by default, so each is sent again until it is answered.
"""

from typing import TYPE_CHECKING

from pydantic import BaseModel

from ...shared.wire.messages import OperationId
from ..core.context import Command, Context
from ..core.instance import Verdict
from ..steps.calls import CallKind, Outcome, Progress, Told
from ..steps.moves import Hold, Phase, StepState
from ..steps.replies import step_answered
from .business_keys import CLAIM, Claimed
from .children import ChildOperation

if TYPE_CHECKING:
    from .running import RunningWorkflow

NOTIFY_TRIES = 5


class Relatives:
    def __init__(self, workflow: "RunningWorkflow") -> None:
        self.claims: dict[str, Progress] = {}
        # The notifications that are still being sent, and the claims that are being released.
        self.notifying: dict[str, Progress] = {}
        self.releasing: dict[str, Progress] = {}
        # The children that have returned, and have not been released.
        self._held: dict[str, Progress] = {}
        self._workflow = workflow
        self._calls = workflow.calls
        for progress in self._calls.all.values():
            self.enter(progress)

    def enter(self, progress: Progress) -> None:
        """For a call that is new, or whose outcome has been learnt."""
        key, kind = progress.key, progress.call.kind
        if kind is CallKind.CORRELATE:
            self.claims[key] = progress
            if progress.hold is Hold.RELEASING:
                self.releasing[key] = progress
        elif kind is CallKind.CHILD:
            if progress.outcome is Outcome.SUCCEEDED and progress.hold is Hold.HELD:
                self._held[key] = progress
        elif progress.tries:
            self.notifying[key] = progress

    def notify(self, notification: Progress, ctx: Context, tries: int = NOTIFY_TRIES) -> None:
        self._workflow.protocol.send(notification, ctx)
        self._calls.change(notification, tries=tries - 1)
        self.notifying[notification.key] = notification
        if not notification.tries:
            del self.notifying[notification.key]

    def on_reply(self, event: BaseModel, ctx: Context) -> Verdict:
        """The protocol gets whatever is about a step's outcome or its compensation."""
        protocol, answered = self._workflow.protocol, OperationId.parse(ctx.message.operationid)
        progress = self._calls.all.get(answered.step)
        if progress is None or progress.call.data is None:
            return protocol.on_reply(event, ctx)
        if progress.call.kind is CallKind.NOTIFY:
            return self._on_notified(progress, ctx)
        if ctx.message.type == CLAIM.undone.message_type:
            return self._on_key_released(progress, ctx)
        is_claim = progress.key in self.claims
        if is_claim and isinstance(event, Claimed) and not self._wants_key(progress, ctx):
            # A key remembers only its latest claims, so a repeat of an old one can take it.
            ctx.undo(self._workflow.operation_of(progress), step=answered.label)
            return Verdict.DUPLICATE
        is_refusal = ctx.message.type == self._workflow.operation_of(progress).failed.message_type
        if (is_refusal or progress.call.is_to_saga) and step_answered(protocol, ctx):
            self._note_outcome(progress, event, ctx)
        return protocol.on_reply(event, ctx)

    def _note_outcome(self, step: Progress, event: BaseModel, ctx: Context) -> None:
        operation, message = self._workflow.operation_of(step), ctx.message
        if message.type == operation.failed.message_type and step.told is Told.NOTHING:
            self._calls.change(step, answer=message.data)
        elif message.type != operation.succeeded.message_type:
            return
        elif isinstance(event, Claimed) and step.state is StepState.UNKNOWN:
            for early in event.messages:
                self._workflow.inbox.take_in(early, step.key, ctx)
            ctx.message = message.model_copy(update={"data": {}})
        elif step.call.kind is CallKind.CHILD and self._cannot_cancel():
            self.release_child(step, ctx)

    def _on_notified(self, notification: Progress, ctx: Context) -> Verdict:
        operation, message = self._workflow.operation_of(notification), ctx.message
        if message.type == operation.pending.message_type:
            return Verdict.APPLIED
        ctx.note = str(message.data.get("reason") or "")
        if notification.state is StepState.UNKNOWN:
            is_refused = message.type == operation.failed.message_type
            state = StepState.FAILED if is_refused else StepState.SUCCEEDED
            self._calls.change(notification, state=state, tries=0)
        was_waiting = self.notifying.pop(notification.key, None)
        self._workflow.protocol.advance(ctx)
        return Verdict.APPLIED if was_waiting else Verdict.DUPLICATE

    def _wants_key(self, claim: Progress, ctx: Context) -> bool:
        is_current = ctx.message.operationid == ctx.operation_id(claim.label)
        is_settled = self._workflow.protocol.course.is_settled
        return is_current and claim.outcome is not Outcome.FAILED and not is_settled

    def _on_key_released(self, claim: Progress, ctx: Context) -> Verdict:
        if not self.releasing.pop(claim.key, None):
            return Verdict.DUPLICATE
        self._calls.change(claim, hold=Hold.RELEASED)
        self._workflow.protocol.advance(ctx)
        return Verdict.APPLIED

    def release_children(self, ctx: Context) -> None:
        """Once it can no longer cancel, a child that has returned may complete."""
        if self._held and self._cannot_cancel():
            for _, child in sorted(self._held.items()):
                if child.outcome is Outcome.SUCCEEDED:
                    self.release_child(child, ctx)
            self._held.clear()

    def release_child(self, child: Progress, ctx: Context) -> None:
        operation, action = self._workflow.operation_of(child), ctx.operation_id(child.label)
        assert isinstance(operation, ChildOperation)
        ctx.commands.append(Command(operation.release, operation.recipient(action), action, {}))
        self._calls.change(child, hold=Hold.RELEASED)

    def release_keys(self, ctx: Context) -> None:
        for key, claim in sorted(self.claims.items()):
            if claim.outcome is Outcome.SUCCEEDED:
                self._calls.change(claim, hold=Hold.RELEASING)
                self.releasing[key] = claim
                self._workflow.protocol.send_undo(claim, ctx)

    def _cannot_cancel(self) -> bool:
        course = self._workflow.protocol.course
        return course.is_past_return or course.phase is Phase.COMPLETED

    def has_resends(self) -> bool:
        return bool(self._unanswered() or self.notifying or self.releasing)

    def resend(self, ctx: Context) -> None:
        protocol = self._workflow.protocol
        for key in self._unanswered():
            protocol.send(self._calls.steps[key], ctx)
        for notification in list(self.notifying.values()):
            self.notify(notification, ctx, notification.tries)
        for _, claim in sorted(self.releasing.items()):
            protocol.send_undo(claim, ctx)

    def _unanswered(self) -> list[str]:
        """A cancelling saga inquires about these instead."""
        is_cancelling = self._workflow.protocol.course.intends_to_cancel
        return [] if is_cancelling else self._calls.unanswered_sagas
