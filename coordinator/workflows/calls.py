"""What a workflow stores about each call that its function has made."""

from dataclasses import dataclass
from enum import StrEnum

from ...shared.values import Json
from ..steps.progress import Progress
from ..steps.protocol import TIMEOUT


class CallKind(StrEnum):
    """The method of `Flow` that was called."""

    STEP = "step"
    CHILD = "child"
    CORRELATE = "correlate"
    NOTIFY = "notify"
    RECEIVE = "receive"
    LATEST = "latest"
    SLEEP = "sleep"
    NOW = "now"


# These go through the step protocol, and so have a `Progress` and a place in the plan.
STEP_KINDS = (CallKind.STEP, CallKind.CHILD, CallKind.CORRELATE)
# Joins the types in the name of a `receive` that takes several. No type has a space.
OR = " or "


@dataclass(slots=True)
class FlowCall:
    kind: CallKind = CallKind.STEP
    # The operation's name, or the types of the messages that are waited for.
    name: str = ""
    # The command, as it is sent and sent again.
    data: Json | None = None
    # The command's fingerprint without its defaults, if it has any.
    given: str = ""
    amount_cents: int = 0
    # The participant and the compensation, so that inspection works without the code.
    to: str = ""
    undo: str | None = None
    # The steps, or the joins of several steps, that it came after.
    after: tuple[str, ...] = ()
    point_of_no_return: bool = False
    harmless: bool = False
    inquires: bool = False
    # What the function gets: a result, a failure if `refused`, a message, or None for a timer.
    answer: Json | None = None
    refused: bool = False
    # Counts from 1 in the order in which the function was given its answers. Once that has
    # happened, the answer never changes. 0 until then.
    order: int = 0

    @property
    def message_types(self) -> list[str]:
        """What a `receive` waits for. A `sleep` waits for none."""
        return self.name.split(OR) if self.name else []

    def answer_for(self, message_type: str, data: Json) -> Json:
        """How a `receive` stores a message: with its type, if the call does not imply that."""
        return data if self.name == message_type else {"type": message_type, "data": data}

    def message(self) -> tuple[str, Json]:
        """The type and the data of the message that is its answer."""
        assert self.answer is not None
        if OR in self.name:
            return self.answer["type"], self.answer["data"]
        return self.name, self.answer


@dataclass(slots=True)
class WorkflowProgress(Progress):
    # The deadline that watches it while its outcome is unknown; empty if none does.
    deadline: str = TIMEOUT
    # That deadline has passed.
    overdue: bool = False
    # The function was told that it failed, and has gone on without it.
    passed_over: bool = False
    # Its participant is another saga, which may take long. It is reminded, not timed out.
    is_saga: bool = False
