"""What a workflow does about its children, its business keys and its notifications.

None of these has a timeout by default, so each is sent again until it is answered.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ...shared.values import Json
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OperationId
from ..core.context import Command, Context
from ..core.instance import Instance, Verdict
from ..steps.calls import CallKind, Outcome, Progress, Told
from ..steps.moves import Hold, Phase, StepState
from ..steps.replies import step_answered
from .business_keys import CLAIM, DOUBTED_US, FORGOTTEN_US, Claimed
from .children import ChildFailure, ChildOperation, Ended, action_in

if TYPE_CHECKING:
    from .running import RunningWorkflow

NOTIFY_TRIES = 5


class Relatives:
    def __init__(self, workflow: "RunningWorkflow") -> None:
        self._workflow = workflow
        self._calls = workflow.calls
        self.index()

    def index(self) -> None:
        self.claims: dict[str, Progress] = {}
        # The notifications that are still being sent.
        self.notifying: dict[str, Progress] = {}
        # The children that may be open, and those of them that have returned.
        self._children: dict[str, Progress] = {}
        self._returned: dict[str, Progress] = {}
        for progress in self._calls.all.values():
            self.enter(progress)

    def enter(self, progress: Progress) -> None:
        """For a call that is new, or whose outcome has been learnt."""
        key, kind = progress.key, progress.call.kind
        if kind is CallKind.CORRELATE:
            self.claims[key] = progress
        elif kind is CallKind.CHILD:
            self._children[key] = progress
            if progress.outcome is Outcome.SUCCEEDED and progress.hold is Hold.HELD:
                self._returned[key] = progress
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
        progress = self._calls.by_step.get(answered.step) or self._workflow.rounds.recall(answered)
        if progress is None or not (progress.call.to or progress.key in self.claims):
            return protocol.on_reply(event, ctx)
        if progress.call.kind is CallKind.NOTIFY:
            return self._on_notified(progress, ctx)
        if isinstance(event, Ended):
            return self._on_child_ended(progress, event, ctx)
        if ctx.message.type == CLAIM.undone.message_type:
            return self._on_key_released(progress, ctx)
        is_claim = progress.key in self.claims
        if is_claim and DOUBTED_US in ctx.message.data:
            return self._on_claim_doubted(progress, ctx)
        if is_claim and isinstance(event, Claimed) and not self._wants_key(progress, ctx):
            # A key that has lost its records can grant a claim that it has closed before.
            ctx.undo(self._workflow.operation_of(progress), step=answered.label)
            return Verdict.DUPLICATE
        is_refusal = ctx.message.type == self._workflow.operation_of(progress).failed.message_type
        if (is_refusal or progress.call.is_to_saga) and step_answered(protocol, ctx):
            self._note_outcome(progress, event, ctx)
        return protocol.on_reply(event, ctx)

    def _note_outcome(self, step: Progress, event: BaseModel, ctx: Context) -> None:
        operation, message = self._workflow.operation_of(step), ctx.message
        course = self._workflow.protocol.course
        if isinstance(event, ChildFailure) and step.state is StepState.UNKNOWN:
            self._note_kept_by(step, event.kept, ctx)
        if message.type == operation.failed.message_type and step.told is Told.NOTHING:
            self._calls.change(step, answer=message.data)
        elif message.type != operation.succeeded.message_type:
            return
        elif isinstance(event, Claimed) and step.state is StepState.UNKNOWN:
            for early in event.messages:
                self._workflow.inbox.take_in(early, step.step, ctx)
            ctx.message = message.model_copy(update={"data": {}})
        elif step.call.kind is CallKind.CHILD and (step.is_committed or course.cannot_cancel):
            self.release_child(step, ctx)

    def _note_kept_by(self, child: Progress, kept: list[str], ctx: Context) -> None:
        """A child that ends as cancelled has failed, and yet what it had committed stands."""
        protocol = self._workflow.protocol
        for name in kept:
            protocol.list_as_kept(f"{child.label}/{name}")
        if kept and protocol.course.is_past_return:
            # A new attempt would do all that again, so an operator has to choose.
            protocol.dispute(child, ctx)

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
        is_let_go = self._workflow.protocol.course.is_settled or claim.hold is not Hold.HELD
        return is_current and claim.outcome is not Outcome.FAILED and not is_let_go

    def _on_claim_doubted(self, claim: Progress, ctx: Context) -> Verdict:
        doubt = ctx.message.data
        if claim.key not in self._unanswered() or doubt[DOUBTED_US] != claim.call.sent_us:
            return Verdict.DUPLICATE
        # The broker's clock may have been set back since the claims that the key has forgotten.
        sent_us = max(ctx.time_us, doubt[FORGOTTEN_US] + 1)
        self._calls.change(claim, call=replace(claim.call, sent_us=sent_us))
        self._workflow.protocol.send(claim, ctx)
        return Verdict.APPLIED

    def _on_key_released(self, claim: Progress, ctx: Context) -> Verdict:
        if claim.hold is not Hold.RELEASING:
            return Verdict.DUPLICATE
        self._calls.change(claim, hold=Hold.RELEASED)
        self._workflow.protocol.advance(ctx)
        return Verdict.APPLIED

    def _on_child_ended(self, child: Progress, event: Ended, ctx: Context) -> Verdict:
        protocol = self._workflow.protocol
        is_current = ctx.message.operationid == ctx.operation_id(child.label)
        if not (is_current and child.hold is Hold.RELEASING):
            return Verdict.DUPLICATE
        self._calls.change(child, hold=Hold.RELEASED)
        is_cancelled = event.status == Phase.CANCELLED
        is_relied_on = child.outcome is Outcome.SUCCEEDED and child.stands
        if child.state is StepState.WITHDRAWING:
            self._calls.change(
                child, state=StepState.UNDONE if is_cancelled else StepState.SUCCEEDED
            )
        elif child.state is StepState.UNKNOWN:
            self._note_kept_by(child, event.kept, ctx)
            protocol.learn(child, Outcome.FAILED if is_cancelled else Outcome.TERMINATED, ctx)
        elif is_cancelled and is_relied_on and not child.is_final:
            ctx.note = f"{child.key} had returned, and has ended as cancelled"
            protocol.dispute(child, ctx)
        protocol.advance(ctx)
        return Verdict.CONFLICT if child.disputed else Verdict.APPLIED

    def release_children(self, ctx: Context) -> None:
        """Once it can no longer cancel, a child that has returned may complete."""
        if self._returned and self._workflow.protocol.course.cannot_cancel:
            for _, child in sorted(self._returned.items()):
                if child.outcome is Outcome.SUCCEEDED and child.hold is Hold.HELD:
                    self.release_child(child, ctx)
            self._returned.clear()

    def let_children_go(self, ctx: Context) -> None:
        """For a commit or a termination: have each child that may be open end, and say so."""
        children, self._children = self._children, {}
        is_terminating = self._workflow.protocol.course.is_terminating
        for _, child in sorted(children.items()):
            if is_terminating:
                is_let_go = child.stands and child.hold is Hold.HELD
            else:
                is_let_go = child.state is StepState.SUCCEEDED and not child.passed_over
            if is_let_go:
                self._calls.change(child, hold=Hold.RELEASING)
                self.release_child(child, ctx)
                self._workflow.resend_soon(ctx)

    def release_child(self, child: Progress, ctx: Context) -> None:
        operation, action = self._workflow.operation_of(child), ctx.operation_id(child.label)
        assert isinstance(operation, ChildOperation)
        course = self._workflow.protocol.course
        if child.hold is Hold.HELD:
            # If its own parent waits for its keys, it waits for those of its children.
            hold = Hold.RELEASING if course.owes_confirmation else Hold.RELEASED
            self._calls.change(child, hold=hold)
        kind, data = operation.release, dict[str, object]()
        if child.hold is Hold.RELEASING:
            data = {"confirm": True}
        if course.is_terminating and not child.is_committed:
            kind, data = operation.terminate, {"reason": course.reason}
        ctx.commands.append(Command(kind, operation.recipient(action), action, data))

    def claim_of(self, fields: Json) -> Progress | None:
        """The claim by which it has this business key."""
        won = (claim for claim in self.claims.values() if claim.outcome is Outcome.SUCCEEDED)
        return next((claim for claim in won if claim.call.data == fields), None)

    def release_keys(self, ctx: Context) -> None:
        for _, claim in sorted(self.claims.items()):
            if claim.outcome is Outcome.SUCCEEDED:
                self.release_key(claim, ctx)

    def release_key(self, claim: Progress, ctx: Context) -> None:
        self._calls.change(claim, hold=Hold.RELEASING)
        self._workflow.protocol.send_undo(claim, ctx)

    def has_resends(self) -> bool:
        return bool(self._unanswered() or self.notifying or self._calls.releasing)

    def expects_prompt_answer(self) -> bool:
        is_claiming = any(key in self.claims for key in self._unanswered())
        return bool(is_claiming or self.notifying or self._calls.releasing)

    def resend(self, ctx: Context) -> None:
        protocol = self._workflow.protocol
        for key in self._unanswered():
            protocol.send(self._calls.steps[key], ctx)
        for notification in list(self.notifying.values()):
            self.notify(notification, ctx, notification.tries)
        for key in self._calls.releasing:
            let_go = self.release_key if key in self.claims else self.release_child
            let_go(self._calls.steps[key], ctx)

    def _unanswered(self) -> list[str]:
        """A saga that is stopping inquires about these instead."""
        return [] if self._workflow.protocol.course.is_stopping else self._calls.unanswered_sagas


def answer_child(
    children: Iterable[ChildOperation], message: Envelope, before: Instance | None
) -> list[Command]:
    """For a parent that is pruned. A child whose release was lost still repeats its result."""
    if not (before and before.ended) or before.standing.status == Phase.CANCELLED:
        return []
    action = action_in(message)
    return [
        Command(child.release, child.recipient(action), action, {})
        for child in children
        if message.type == child.succeeded.message_type
    ]
