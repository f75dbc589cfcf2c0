"""A child workflow is a participant to its parent. These are the messages between the two.

The parent's step has the ordinary operation id, and the child's id is derived from that. So a
repeated start reaches the same child, and an inquiry can fence a child that has not started.
"""

from hashlib import blake2b
from typing import Any

from pydantic import BaseModel

from ...shared.values import ID_LENGTH_MAX, Json
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import (
    Failure,
    Operation,
    OperationId,
    Reply,
    action_of_undo_inquiry,
    saga_address,
    undo_id,
)
from ..core.context import Command

NEVER_STARTED = "its parent gave up before it started"


class Release(BaseModel):
    # The parent waits for `ended`, so that its next child can claim this one's business keys.
    confirm: bool = False


class Ended(BaseModel):
    """The child has settled with this status, and holds no business key any more."""

    status: str
    kept: list[str] = []


class ChildFailure(Failure):
    """The child has ended as cancelled. That has not undone what it had committed."""

    kept: list[str] = []


class ChildOperation(Operation[Any, Any]):
    """Starts a workflow of one type. Its undo cancels it."""

    def __init__(self, saga_type: str, request: type[BaseModel], result: type[BaseModel]) -> None:
        name = f"child.{saga_type}"
        super().__init__(
            saga_type,
            name,
            request,
            result=result,
            undo=f"{name}.cancel",
            outcomes=name,
            failure=ChildFailure,
        )
        # The parent can no longer cancel, so a child that has returned may complete.
        self.release = f"{name}.release"
        self.terminate = f"{name}.terminate"
        # The answer to a terminate, and to a release that asks for one.
        self.ended = Reply(f"{name}.ended", Ended)

    def recipient(self, action: str) -> str:
        return saga_address(self.participant, child_id(action))


def child_id(action: str) -> str:
    """The id of the child that the parent's operation starts: PARENT-TYPE:PARENT-ID:KEY."""
    name = ":".join(OperationId.parse(action)).replace("~", "@")
    if len(name) <= ID_LENGTH_MAX:
        return name
    return f"{name[: ID_LENGTH_MAX - 33]}:{blake2b(name.encode(), digest_size=16).hexdigest()}"


def action_in(message: Envelope) -> str:
    """The operation id of the step that a message from a saga is about."""
    inquired = action_of_undo_inquiry(message.type, message.operationid, message.data)
    return message.undoes or inquired or message.operationid or ""


def already_undone(reason: str) -> Json:
    """The data of `pending`, in answer to a repeat of an action whose success has been undone."""
    return {"succeeded": True, "undone": True, "reason": reason}


def answer(
    operation: Operation[Any, Any], reply: Reply[Any], action: str, data: Json | None = None
) -> Command:
    """A reply to the saga whose step `action` is."""
    is_about_undo = reply in operation.undo_replies
    saga_type, saga_id, _ = OperationId.parse(action)
    answered = undo_id(action) if is_about_undo else action
    return Command(reply.message_type, saga_address(saga_type, saga_id), answered, data or {})
