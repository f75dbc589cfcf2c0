"""A workflow as another one's child. To its parent it is a participant, with the same duties."""

from typing import Any, ClassVar

from pydantic import BaseModel

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import INQUIRE, Inquiry, Nothing, NothingToUndo, Reply, undo_id
from ..core.context import Command, Context
from ..core.instance import Instance, Verdict
from .children import NEVER_STARTED, ChildOperation, action_in, already_undone, answer
from .function import TEXT_LENGTH_MAX
from .inbox import WorkflowInbox


class WorkflowAsChild(WorkflowInbox):
    # How a parent starts this workflow.
    _as_child: ClassVar[ChildOperation]

    def _on_parents_start(self, event: BaseModel, ctx: Context) -> Verdict:
        if self.parent is None and not (self.calls or self.settled or self.error):
            self.parent = ctx.message.operationid
            self._run(ctx)
            self.advance(ctx)
            return Verdict.APPLIED
        has_answer = self.has_told_parent or self.has_told_failure
        if not self._refuses_stranger(ctx) and has_answer:
            self._answer_parent(ctx)
        return Verdict.DUPLICATE

    def _on_parents_inquiry(self, event: Inquiry, ctx: Context) -> Verdict:
        if self._refuses_stranger(ctx):
            return Verdict.APPLIED
        if event.command == self._as_child.undo:
            return self._on_cancel_withdrawn(ctx)
        if self.has_told_parent or self.settled:
            self._answer_parent(ctx)
            return Verdict.DUPLICATE
        # As for any participant, the inquiry is a fence: what has not happened yet must not.
        return self._cancel_for_parent(ctx)

    def _on_parents_cancel(self, event: Nothing, ctx: Context) -> Verdict:
        if self._refuses_stranger(ctx):
            return Verdict.APPLIED
        if self.past_return or self.settled == "completed":
            reason = "it has completed" if self.settled else "it is past its point of no return"
            self._tell_parent(self._as_child.undo_failed, ctx, {"reason": reason})
            return ctx.reject(reason)
        self.is_cancelled_by_parent = True
        if self.settled:
            self._tell_parent(self._as_child.undone, ctx)
            return Verdict.DUPLICATE
        return self._cancel_for_parent(ctx)

    def _on_cancel_withdrawn(self, ctx: Context) -> Verdict:
        """An operator has told the parent that this child was undone by hand."""
        if self.settled == "cancelled":
            self._tell_parent(self._as_child.undone, ctx)
        elif not self.cancelling:
            self._tell_parent(self._as_child.undo_fenced, ctx)
            self.is_released = True
            self.advance(ctx)
        return Verdict.APPLIED

    def _on_parents_release(self, event: Nothing, ctx: Context) -> Verdict:
        if self.is_released or action_in(ctx.message) != self.parent:
            return Verdict.DUPLICATE
        if self.settled:  # A ruling has cancelled it since it returned, and the parent must know.
            self._answer_parent(ctx)
        self.is_released = True
        self.advance(ctx)
        return Verdict.APPLIED

    def _cancel_for_parent(self, ctx: Context) -> Verdict:
        if self.cancelling or self.past_return:
            return Verdict.DUPLICATE
        ctx.note = "its parent is cancelling"
        self.give_up(ctx)
        self.advance(ctx)
        return Verdict.APPLIED

    def _refuses_stranger(self, ctx: Context) -> bool:
        """A client has started a saga under the id that a parent derives for its child."""
        if (action := action_in(ctx.message)) == self.parent:
            return False
        ctx.note = f"another saga has the id {ctx.saga_id}"
        ctx.commands += _never_ran(self._as_child, action, ctx.message, ctx.note)
        return True

    @classmethod
    def _fence_unstarted(cls, message: Envelope, before: Instance | None) -> list[Command] | None:
        own = cls._as_child
        has_ended = before is not None and before.ended
        if message.type in (INQUIRE, own.undo) or (message.type == own.name and has_ended):
            # One that was fenced has never armed a deadline. Any other has been pruned.
            if before and has_ended and (before.armings or before.standing.status != "cancelled"):
                if before.standing.status == "cancelled" and message.type == own.undo:
                    return [answer(own, own.undone, action_in(message))]
                return None  # What it once answered is no longer known.
            return _never_ran(own, action_in(message), message, NEVER_STARTED)
        return None

    def _awaits_parent(self) -> bool:
        return self.has_told_parent and not (self.settled or self.cancelling)

    def _answer_parent(self, ctx: Context) -> None:
        if self.settled != "cancelled":
            self._tell_parent(self._as_child.succeeded, ctx, self.returned)
        elif self.has_told_parent and self.is_cancelled_by_parent:
            self._tell_parent(self._as_child.pending, ctx, already_undone("it was cancelled"))
        else:  # The reason is the user's text, and the reply must fit in a message.
            self._tell_parent(self._as_child.failed, ctx, {"reason": self.reason[:TEXT_LENGTH_MAX]})

    def _tell_parent(self, reply: Reply[Any], ctx: Context, data: Any = None) -> None:
        assert self.parent
        ctx.commands.append(answer(self._as_child, reply, self.parent, data))

    def _tell_failure_once_fenced(self, ctx: Context) -> None:
        """The parent may start a fallback, and for that an operator's word is not enough."""
        if not (self.is_cancelled_by_parent or self._has_step(lambda p: p.attested or p.disputed)):
            self.has_told_failure = True
            self._answer_parent(ctx)


def _never_ran(operation: ChildOperation, action: str, asked: Envelope, why: str) -> list[Command]:
    """The answer of a child that has done nothing for this parent, and never will."""
    if asked.operationid == undo_id(action):
        return [answer(operation, operation.undone, action, NothingToUndo().model_dump())]
    return [answer(operation, operation.failed, action, {"reason": why})]
