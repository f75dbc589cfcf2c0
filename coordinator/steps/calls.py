"""The plain data of a saga of steps: its course, its calls, and what has come of each."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from ...shared.values import Json
from ...shared.wire.messages import label_of
from ..core.state import PartKind
from .moves import Answer, Fence, Hold, Order, Phase, StepState, Word

# The deadline that all steps share which have none of their own.
TIMEOUT = "timeout"
# Joins the types in the name of a `receive` that takes several. No type has a space.
OR = " or "


class Outcome(StrEnum):
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # Of a child that was stopped with its parent, before it had a result.
    TERMINATED = "terminated"


class Undo(StrEnum):
    NOT_DUE = "not due"
    DUE = "due"
    CONFIRMED = "confirmed"


OUTCOME_AND_UNDO = {
    StepState.UNKNOWN: (Outcome.UNKNOWN, Undo.NOT_DUE),
    StepState.SUCCEEDED: (Outcome.SUCCEEDED, Undo.NOT_DUE),
    StepState.FAILED: (Outcome.FAILED, Undo.NOT_DUE),
    StepState.UNDO_DUE: (Outcome.SUCCEEDED, Undo.DUE),
    StepState.DISOWNED: (Outcome.SUCCEEDED, Undo.DUE),
    StepState.UNDONE: (Outcome.SUCCEEDED, Undo.CONFIRMED),
    StepState.FAILED_AND_UNDONE: (Outcome.FAILED, Undo.CONFIRMED),
    StepState.KEPT: (Outcome.SUCCEEDED, Undo.NOT_DUE),
    StepState.CLOSED: (Outcome.FAILED, Undo.NOT_DUE),
    StepState.WITHDRAWING: (Outcome.SUCCEEDED, Undo.DUE),
    StepState.TERMINATED: (Outcome.TERMINATED, Undo.NOT_DUE),
}
_GONE = frozenset(
    {StepState.FAILED, StepState.UNDONE, StepState.FAILED_AND_UNDONE, StepState.CLOSED}
)
_COMMITTED = frozenset({StepState.KEPT, StepState.CLOSED})


class CallKind(StrEnum):
    """The method of `Flow` that was called. A `StepSaga` has only steps."""

    STEP = "step"
    CHILD = "child"
    CORRELATE = "correlate"
    NOTIFY = "notify"
    RECEIVE = "receive"
    LATEST = "latest"
    SLEEP = "sleep"
    NOW = "now"
    COMMIT = "commit"
    CONTINUE = "continue_as_new"


# These go through the step protocol.
STEP_KINDS = frozenset({CallKind.STEP, CallKind.CHILD, CallKind.CORRELATE})
_TO_SAGAS = frozenset({CallKind.CHILD, CallKind.CORRELATE})
WAIT_KINDS = frozenset({CallKind.RECEIVE, CallKind.SLEEP})
COMMIT_KINDS = (CallKind.COMMIT, CallKind.CONTINUE)


class Told(StrEnum):
    """What a workflow's function has been given for a call. That never changes afterwards."""

    NOTHING = "nothing"
    RESULT = "result"
    REFUSAL = "refusal"


@dataclass(slots=True)
class Call:
    """What was asked for. It is stored once."""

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
    # For a step: the deadline that watches it, if any, and whether that only leads to inquiries.
    deadline: str = TIMEOUT
    inquires: bool = False
    # Counts from 0, in the order in which the calls were made.
    number: int = 0
    # Its part of its operation ids, where that is not its key: after the first round.
    step: str = ""
    # For a claim: when it was made. By this a key knows a copy of one that it may have forgotten.
    sent_us: int = 0
    # For a wait: it was to end at once if no message was there, and not to catch up.
    is_instant: bool = False
    # For a wait or a `latest` after the first round: it is in a branch of `flow.all`.
    is_in_all: bool = False
    # It is a step of a `StepSaga`, and no call of a function.
    is_declared: bool = False

    @property
    def is_to_saga(self) -> bool:
        """Whether its participant is a child or a business key, which may take long."""
        return self.kind in _TO_SAGAS

    @property
    def can_be_left_unknown(self) -> bool:
        """Whether a saga that stops need not learn its outcome. A key has to be given back."""
        return self.harmless and self.kind is CallKind.STEP and not self.point_of_no_return

    @property
    def message_types(self) -> list[str]:
        """What a `receive` waits for. A `sleep` waits for none."""
        return self.name.split(OR) if self.name else []

    def answer_for(self, message_type: str, data: Json) -> Json:
        """How a `receive` stores a message: with its type, if the call does not imply that."""
        return data if self.name == message_type else {"type": message_type, "data": data}

    def message_in(self, answer: Json) -> tuple[str, Json]:
        return (answer["type"], answer["data"]) if OR in self.name else (self.name, answer)


@dataclass(slots=True)
class Progress:
    """What has come of a call. Change it only through `CallTable.change`."""

    # These two are stored with the call.
    key: Annotated[str, Field(exclude=True)] = ""
    call: Annotated[Call, Field(exclude=True)] = field(default_factory=Call)

    state: StepState = StepState.UNKNOWN
    word: Word = Word.PARTICIPANT
    fence: Fence = Fence.NONE
    hold: Hold = Hold.HELD
    # The participant's result, or the message that a wait has got. None for a timer.
    result: Json | None = None
    # A refusal is final for its operation id, so each retry after a refusal uses a new id.
    attempt: int = 1
    # Its deadline has passed, or it has failed past the point of no return.
    overdue: bool = False
    # The command has been sent again, and no sign of progress has come since.
    silent: bool = False
    # The operator's latest ruling, as "outcome: evidence".
    ruling: str | None = None
    # The evidence with which an operator last confirmed the compensation.
    undo_evidence: str | None = None

    # The rest is for workflows.
    told: Told = Told.NOTHING
    # Its place among the answers that the function has had, or else among those that wait for it.
    turn: int = 0
    # What the function gets in place of `result`: a refusal, or a result that has changed since.
    answer: Json | None = None
    # For a notification: how many more times it is sent.
    tries: int = 0
    # For a wait whose timer has fired: the claims whose keys may still hold a message.
    unsynced: tuple[str, ...] = ()
    # For a `receive` that has got a question: that message's identity.
    question: str = ""

    @property
    def outcome(self) -> Outcome:
        return OUTCOME_AND_UNDO[self.state][0]

    @property
    def undo(self) -> Undo:
        return OUTCOME_AND_UNDO[self.state][1]

    @property
    def disputed(self) -> bool:
        return self.word is Word.DISPUTED

    @property
    def is_undo_disputed(self) -> bool:
        return self.fence is Fence.TOO_LATE or self.state is StepState.DISOWNED

    @property
    def stands(self) -> bool:
        """Whether the step has, or may have, an effect that has not been undone."""
        return self.state not in _GONE

    @property
    def is_clear(self) -> bool:
        """Whether it is certain that the step leaves nothing that a cancel would have to undo."""
        if self.word is Word.DISPUTED:
            return False
        if self.state is StepState.UNKNOWN:
            return self.call.can_be_left_unknown
        return self.state in _GONE or self.is_committed or self.call.harmless

    @property
    def is_committed(self) -> bool:
        return self.state in _COMMITTED

    @property
    def is_final(self) -> bool:
        """Whether an operator has had the last word on its outcome."""
        return self.word is Word.RULED or self.word is Word.BY_HAND

    @property
    def is_carried(self) -> bool:
        """Whether an earlier round made it. Its key then names that round, as in "card@r1"."""
        return "@" in self.key

    @property
    def step(self) -> str:
        return self.call.step or self.key

    @property
    def passed_over(self) -> bool:
        """Whether the function was told that it failed, and has gone on without it."""
        return self.told is Told.REFUSAL

    @property
    def given(self) -> Json | None:
        """What the function gets."""
        return self.result if self.answer is None and not self.passed_over else self.answer

    @property
    def label(self) -> str:
        """The last part of its operation id."""
        return label_of(self.step, self.attempt)

    @property
    def undo_name(self) -> str:
        return self.call.undo or self.key


_SETTLED = frozenset({Phase.COMPLETED, Phase.CANCELLED, Phase.TERMINATED})
_TERMINATING = frozenset({Phase.TERMINATING, Phase.TERMINATED})
_CANCELLING = frozenset({Phase.CANCELLING, Phase.CANCELLED})
_STOPPING = _CANCELLING | _TERMINATING
_PAST_RETURN = frozenset({Phase.PAST_RETURN, Phase.RETRYING})
_WITH_RESULT = frozenset({Answer.RESULT, Answer.FAILURE_AFTER_RESULT})


@dataclass(slots=True)
class Course:
    """All that belongs to the saga as a whole."""

    phase: Phase = Phase.FORWARD
    # It has been in trouble for too long.
    escalated: bool = False
    # Why it is cancelling or terminating.
    reason: str = ""
    # How far each deadline that repeats something has backed off.
    inquire_times: int = 1
    remind_times: int = 1
    resend_times: int = 1
    resume_times: int = 1
    # For a child: the operation id of its parent's step, and what the two have told each other.
    parent: str | None = None
    answer: Answer = Answer.NOTHING
    order: Order = Order.NOTHING
    # The parent waits to hear that it has ended, and has given its business keys back.
    owes_confirmation: bool = False
    # How many rounds in a row have waited for nothing.
    idle_rounds: int = 0
    # While waits are for moments that have passed: the least by which one of them was late.
    lag_s: float = 0
    # A mark of each of the latest rulings in finished rounds.
    earlier_rulings: tuple[str, ...] = ()

    @property
    def is_settled(self) -> bool:
        return self.phase in _SETTLED

    @property
    def intends_to_cancel(self) -> bool:
        return self.phase in _CANCELLING

    @property
    def is_terminating(self) -> bool:
        return self.phase in _TERMINATING

    @property
    def is_stopping(self) -> bool:
        """Whether it sends no further step, or has ended for that reason."""
        return self.phase in _STOPPING

    @property
    def is_past_return(self) -> bool:
        return self.phase in _PAST_RETURN

    @property
    def cannot_cancel(self) -> bool:
        return self.is_past_return or self.phase is Phase.COMPLETED

    @property
    def has_given_result(self) -> bool:
        return self.answer in _WITH_RESULT


@dataclass(slots=True)
class KeptSteps:
    """The effects that commits have kept, or that a terminated saga has left standing."""

    count: int = 0
    # The latest of them, by the names in their operation ids. What a cancelled child has kept comes
    # after the child's name, as in "plan/fee".
    steps: tuple[str, ...] = ()

    def listed(self) -> list[str]:
        """Oldest first. If there are too many, the list begins with how many are left out."""
        left_out = self.count - len(self.steps)
        return [*([f"+{left_out} more"] if left_out else []), *self.steps]


KEPT = PartKind("kept", KeptSteps, has_keys=False)
CALLS = PartKind("call", Call)
# A call of which nothing has come yet has none.
PROGRESS = PartKind("progress", Progress)
# Sets of steps that later steps came after, by the name that each has in `Call.after`.
JOINS = PartKind("join", tuple[str, ...])
COURSE = PartKind("course", Course, has_keys=False)
