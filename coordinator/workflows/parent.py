"""A workflow as another one's child. To its parent it is a participant, with the same duties.

steps/moves.py has the states: `Answer` for what the child has said, `Order` for what it has heard.
"""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import INQUIRE, Inquiry, Nothing, NothingToUndo, Reply, undo_id
from ..core.context import Command, Context
from ..core.instance import Instance, Verdict
from ..core.operator_messages import Terminate
from ..steps.moves import Answer, Order, Phase, moved
from .children import (
    NEVER_STARTED,
    ChildFailure,
    ChildOperation,
    Release,
    action_in,
    already_undone,
    answer,
)
from .function import TEXT_LENGTH_MAX

if TYPE_CHECKING:
    from .running import RunningWorkflow


class Parent:
    def __init__(self, workflow: "RunningWorkflow", operation: ChildOperation) -> None:
        self._workflow = workflow
        self._protocol = workflow.protocol
        self._course = workflow.protocol.course
        # How a parent starts this workflow.
        self._operation = operation

    def on_start(self, event: BaseModel, ctx: Context) -> Verdict:
        if self._workflow.function.is_unstarted:
            self._course.parent = ctx.message.operationid
            self._protocol.advance(ctx)
            return Verdict.APPLIED
        course = self._course
        # A ruling may have reopened it since it gave its failure, and it then has no answer.
        has_failed = course.answer is Answer.FAILURE and course.phase is Phase.CANCELLED
        if not self._refuses_stranger(ctx) and (course.has_given_result or has_failed):
            self.send_answer(ctx)
        return Verdict.DUPLICATE

    def on_inquiry(self, event: Inquiry, ctx: Context) -> Verdict:
        if self._refuses_stranger(ctx):
            return Verdict.APPLIED
        if event.command == self._operation.undo:
            return self._on_cancel_withdrawn(ctx)
        if self._course.is_terminating:
            return Verdict.DUPLICATE
        if self._course.has_given_result or self._course.is_settled:
            self.send_answer(ctx)
            return Verdict.DUPLICATE
        # As for any participant, the inquiry is a fence: what has not happened yet must not.
        return self._cancel(ctx)

    def on_cancel(self, event: Nothing, ctx: Context) -> Verdict:
        course = self._course
        if self._refuses_stranger(ctx):
            return Verdict.APPLIED
        if reason := self._why_it_stays():
            self.tell(self._operation.undo_failed, ctx, {"reason": reason})
            return ctx.reject(reason)
        course.order = moved(course.order, Order.CANCEL)
        if course.is_settled:
            self.tell(self._operation.undone, ctx)
            return Verdict.DUPLICATE
        return self._cancel(ctx)

    def on_release(self, event: Release, ctx: Context) -> Verdict:
        course = self._course
        if action_in(ctx.message) != course.parent:
            return Verdict.DUPLICATE
        course.owes_confirmation |= event.confirm
        if course.order is not Order.NOTHING:
            self._protocol.advance(ctx)
            return Verdict.DUPLICATE
        # A ruling has cancelled it since it returned, and the parent must know.
        if course.phase is Phase.CANCELLED:
            self.send_answer(ctx)
        self._release(ctx)
        return Verdict.APPLIED

    def on_terminate(self, event: Terminate, ctx: Context) -> Verdict:
        course, action = self._course, action_in(ctx.message)
        if action != course.parent:  # The saga with this id is another's, so the child never ran.
            ctx.commands.append(_ended(self._operation, action, Phase.CANCELLED, []))
            return Verdict.APPLIED
        course.owes_confirmation = True
        if course.is_settled or course.is_terminating:
            self._protocol.advance(ctx)
            return Verdict.DUPLICATE
        ctx.note = f"its parent is terminating: {event.reason}"
        return self._protocol.terminate(event.reason, ctx)

    def _why_it_stays(self) -> str | None:
        """Why its parent cannot have it undone, once it has returned."""
        course = self._course
        if course.phase is Phase.COMPLETED or course.is_terminating:
            return (
                "it has completed" if course.phase is Phase.COMPLETED else f"it is {course.phase}"
            )
        if self._protocol.kept.count:
            return f"it has committed {', '.join(self._protocol.kept.listed())}"
        return "it is past its point of no return" if course.is_past_return else None

    def _on_cancel_withdrawn(self, ctx: Context) -> Verdict:
        """An operator has told the parent that this child was undone by hand."""
        if self._course.phase is Phase.CANCELLED:
            self.tell(self._operation.undone, ctx)
        elif not self._course.intends_to_cancel:
            self.tell(self._operation.undo_fenced, ctx)
            self._release(ctx)
        return Verdict.APPLIED

    def _release(self, ctx: Context) -> None:
        self._course.order = moved(self._course.order, Order.RELEASE)
        self._protocol.advance(ctx)

    def _cancel(self, ctx: Context) -> Verdict:
        """Commits do not keep a running child from stopping, or an endless one never would."""
        if self._course.phase is not Phase.FORWARD:
            return Verdict.DUPLICATE
        ctx.note = "its parent is cancelling"
        self._protocol.give_up(ctx)
        self._protocol.advance(ctx)
        return Verdict.APPLIED

    def _refuses_stranger(self, ctx: Context) -> bool:
        """A client has started a saga under the id that a parent derives for its child."""
        if (action := action_in(ctx.message)) == self._course.parent:
            return False
        ctx.note = f"another saga has the id {ctx.saga_id}"
        ctx.commands += _never_ran(self._operation, action, ctx.message, ctx.note)
        return True

    # What follows from the state.

    @property
    def lets_it_complete(self) -> bool:
        return self._course.parent is None or self._course.order is Order.RELEASE

    @property
    def is_awaited(self) -> bool:
        """Until it hears from its parent, it repeats its result."""
        course = self._course
        return course.has_given_result and not (course.is_settled or course.is_stopping)

    def give_result_once_done(self, ctx: Context) -> None:
        course, workflow = self._course, self._workflow
        if not course.parent or course.has_given_result or course.is_stopping:
            return
        if workflow.function.result is not None and not workflow.calls.unfinished:
            has_failed = course.answer is Answer.FAILURE
            self._give(Answer.FAILURE_AFTER_RESULT if has_failed else Answer.RESULT, ctx)
            workflow.resend_soon(ctx)

    def confirm_cancel(self, ctx: Context) -> None:
        if self._course.phase is Phase.CANCELLED and self._course.order is Order.CANCEL:
            self.tell(self._operation.undone, ctx)

    def confirm_end(self, ctx: Context) -> None:
        course = self._course
        if course.owes_confirmation and course.is_settled and not self._workflow.calls.releasing:
            course.owes_confirmation = False
            self.tell(self._operation.ended, ctx, {"status": course.phase.value, **self._kept()})

    def give_failure_once_fenced(self, ctx: Context) -> None:
        """The parent may start a fallback, and for that an operator's word is not enough."""
        course, calls = self._course, self._workflow.calls
        if not course.parent or course.phase is not Phase.CANCELLED or course.order is Order.CANCEL:
            return
        if course.answer in (Answer.NOTHING, Answer.RESULT) and not (
            calls.attested or calls.disputed
        ):
            has_returned = course.answer is Answer.RESULT
            self._give(Answer.FAILURE_AFTER_RESULT if has_returned else Answer.FAILURE, ctx)

    def _give(self, given: Answer, ctx: Context) -> None:
        self._course.answer = moved(self._course.answer, given)
        self.send_answer(ctx)

    def send_answer(self, ctx: Context) -> None:
        course, operation = self._course, self._operation
        if course.phase is not Phase.CANCELLED:
            self.tell(operation.succeeded, ctx, self._workflow.function.result)
        elif course.has_given_result and course.order is Order.CANCEL:
            self.tell(operation.pending, ctx, already_undone("it was cancelled"))
        else:  # The reason is the user's text, and the reply must fit in a message.
            reason = course.reason[:TEXT_LENGTH_MAX]
            self.tell(operation.failed, ctx, {"reason": reason, **self._kept()})

    def _kept(self) -> dict[str, list[str]]:
        """What stands, though it has ended as cancelled."""
        kept = self._protocol.kept
        return {"kept": kept.listed()} if kept.count and self._course.intends_to_cancel else {}

    def tell(self, reply: Reply[Any], ctx: Context, data: Any = None) -> None:
        assert self._course.parent
        ctx.commands.append(answer(self._operation, reply, self._course.parent, data))


def answer_parent(own: ChildOperation, message: Envelope, before: Instance | None) -> list[Command]:
    """The replies of a child with no state: one that is pruned, or that must now never start."""
    ended, action = before if before and before.ended else None, action_in(message)
    status = ended.standing.status if ended else Phase.CANCELLED
    kept = ["(pruned)"] if ended and ended.has_kept and status == Phase.CANCELLED else []
    wants_end = message.type == own.release and message.data.get("confirm")
    if wants_end or message.type == own.terminate:
        return [_ended(own, action, status, kept)]
    if not (message.type in (INQUIRE, own.undo) or (message.type == own.name and ended)):
        return []
    # One that was fenced has never armed a deadline. Any other has been pruned.
    if not (ended and (ended.armings or ended.has_failed or status != Phase.CANCELLED)):
        return _never_ran(own, action, message, NEVER_STARTED)
    if status == Phase.CANCELLED and message.type == own.undo:
        return [answer(own, own.undone, action)]
    if ended.has_failed and message.operationid == action:
        reason = "it was cancelled, and the reason has been pruned"
        return [
            answer(own, own.failed, action, ChildFailure(reason=reason, kept=kept).model_dump())
        ]
    return []  # What it once answered is no longer known.


def _ended(operation: ChildOperation, action: str, status: str, kept: list[str]) -> Command:
    data = {"status": str(status), "kept": kept} if kept else {"status": str(status)}
    return answer(operation, operation.ended, action, data)


def _never_ran(operation: ChildOperation, action: str, asked: Envelope, why: str) -> list[Command]:
    """The answer of a child that has done nothing for this parent, and never will."""
    if asked.operationid == undo_id(action):
        return [answer(operation, operation.undone, action, NothingToUndo().model_dump())]
    return [answer(operation, operation.failed, action, {"reason": why})]
