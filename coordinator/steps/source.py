"""What the step protocol needs from a kind of saga. A kind is only a source of steps."""

from collections.abc import Collection, Iterable
from typing import Any, Protocol

from pydantic import BaseModel

from ...shared.wire.messages import Operation
from ..core.context import Context
from ..core.instance import FunctionFailure, Verdict
from ..core.state import Changes
from .calls import Call, Progress


class Source(Protocol):
    # Why it cannot give further steps, if it cannot.
    @property
    def failure(self) -> FunctionFailure | None: ...

    def go_forward(self, ctx: Context) -> None:
        """Begin each step that can be begun now."""

    def has_finished(self) -> bool:
        """Whether no other step will follow."""

    def on_outcome(self, step: Progress, ctx: Context) -> None:
        """The step's outcome has been learnt. The source decides what a failure means."""

    def on_retrying(self) -> None:
        """Past the point of no return, a step has timed out or failed."""

    def stop_children(self, ctx: Context) -> None:
        """The saga is terminating."""

    def on_timer(self, name: str, ctx: Context) -> Verdict:
        """The deadline of one of its waits has passed."""

    def after_advance(self, ctx: Context, *, has_just_settled: bool) -> None:
        """Send and schedule whatever else follows from the state."""

    def operation_of(self, step: Progress) -> Operation[Any, Any]: ...

    def call_for_next_attempt(self, step: Progress) -> Call: ...

    def undo_data(self, step: Progress) -> BaseModel | None:
        """The data of the step's compensation, if it has any."""

    def needs_result(self, step: Progress) -> bool:
        """Whether an operator who says that the step has succeeded must give its result."""

    def undo_needs_result(self, step: Progress) -> bool: ...

    def in_order(self, keys: Iterable[str]) -> list[str]:
        """In the order in which the commands of these steps go out."""

    def is_troubled(self) -> bool:
        """Whether it has a reason of its own to escalate, if it goes on like this for long."""

    def waits(self) -> Collection[str]:
        """The keys of the calls that it waits for, beside its steps."""

    def unread(self) -> int: ...

    def take_new_round(self) -> int | None:
        """The number of a round that this record has begun."""

    def write(self, changes: Changes) -> None:
        """Add the parts of its own that have changed."""
