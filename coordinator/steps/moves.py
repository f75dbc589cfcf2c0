"""Every state that a saga of steps or one of its steps can be in, and every move between them.

Theory of operation

A saga keeps three things apart, because each changes for a reason of its own.

- A step's outcome is unknown from the moment that its command is sent. Only a reply from its
  participant, or a ruling by an operator, makes it succeeded or failed. A timeout never does.
- The intent to cancel is set by a timeout, a failure or a `Cancel`. It says nothing about any
  outcome. Once the point of no return has succeeded, the saga retries instead of cancelling.
- A compensation is due when the saga intends to cancel, the step has succeeded, and every step
  that came after it is known to have left nothing behind.
- A commit keeps all that has succeeded. A later cancel undoes only what came after it.

Each event only records what it proves. `StepProtocol.advance` then derives from the states whatever
is now due. So the order of events does not matter: a success that arrives after the timeout moves
its step from unknown to succeeded like any other, and is compensated by the same code.

Each table below says, for a state, which states can follow it and why. The engine makes no move
that is not listed, and the manual's diagrams are drawn from these tables.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, TypeVar


class Phase(StrEnum):
    """Where the saga as a whole is going."""

    FORWARD = "going forward"
    PAST_RETURN = "past its point of no return"
    RETRYING = "retrying"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    TERMINATING = "terminating"
    TERMINATED = "terminated"


PHASES = {
    Phase.FORWARD: {
        Phase.CANCELLING: "a timeout, a failure or a cancel",
        Phase.PAST_RETURN: "the point of no return succeeds",
        Phase.COMPLETED: "every step has succeeded",
        Phase.TERMINATING: "terminate",
    },
    Phase.PAST_RETURN: {
        Phase.RETRYING: "a timeout or a failure",
        Phase.COMPLETED: "every step has succeeded",
        Phase.FORWARD: "a commit, or a ruling that reverses the point of no return",
        Phase.TERMINATING: "terminate",
    },
    Phase.RETRYING: {
        Phase.PAST_RETURN: "a workflow's retried steps have succeeded",
        Phase.COMPLETED: "every step has succeeded",
        Phase.FORWARD: "a commit, or a ruling that reverses the point of no return",
        Phase.TERMINATING: "terminate",
    },
    Phase.CANCELLING: {
        Phase.CANCELLED: "no step can have left anything behind",
        Phase.PAST_RETURN: "the point of no return succeeds before anything is undone",
        Phase.TERMINATING: "terminate",
    },
    Phase.TERMINATING: {Phase.TERMINATED: "every outcome is known, and its children have ended"},
    Phase.TERMINATED: {Phase.TERMINATING: "a ruling reverses an outcome"},
    Phase.COMPLETED: {Phase.FORWARD: "a ruling reverses an outcome"},
    Phase.CANCELLED: {Phase.CANCELLING: "a ruling reverses an outcome"},
}


class StepState(StrEnum):
    """What has become of a step's action and of its compensation.

    A call that is no step, such as a wait, only goes from unknown to succeeded or failed.
    """

    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNDO_DUE = "undo due"
    # The compensation is still due, and that is a dispute.
    DISOWNED = "disowned"
    UNDONE = "undone"
    FAILED_AND_UNDONE = "failed and undone"
    # A success and a failure that a commit has put behind the saga. Neither decides its course.
    KEPT = "kept"
    CLOSED = "closed"
    # Its compensation has been sent, and a terminating saga asks that it does not run.
    WITHDRAWING = "withdrawing"
    # A child that was stopped before it had a result. What it has done stands.
    TERMINATED = "terminated"


STEP_STATES = {
    StepState.UNKNOWN: {
        StepState.SUCCEEDED: "a reply or a ruling, in time or late",
        StepState.FAILED: "a refusal, a fence or a ruling",
        StepState.UNDONE: "its participant has undone it already",
        StepState.TERMINATED: "the child has been terminated",
    },
    StepState.SUCCEEDED: {
        StepState.UNDO_DUE: "the saga is cancelling, and all later steps are clear",
        StepState.UNDONE: "no command can undo it, and an operator has",
        StepState.KEPT: "a commit, or the end of a terminating saga",
        StepState.FAILED: "a ruling",
    },
    StepState.FAILED: {
        StepState.UNKNOWN: "a new attempt, past the point of no return",
        StepState.CLOSED: "a commit, or the end of a terminating saga",
        StepState.SUCCEEDED: "a ruling",
    },
    StepState.UNDO_DUE: {
        StepState.UNDONE: "its participant or an operator confirms it",
        StepState.DISOWNED: "its participant knows of nothing to undo",
        StepState.WITHDRAWING: "terminate",
        StepState.FAILED: "a ruling",
    },
    StepState.WITHDRAWING: {
        StepState.SUCCEEDED: "its participant has fenced the compensation",
        StepState.UNDONE: "the compensation had run, or an operator has made it",
        StepState.UNDO_DUE: "its participant cannot fence it",
        StepState.FAILED: "a ruling",
    },
    StepState.KEPT: {StepState.CLOSED: "a ruling"},
    StepState.CLOSED: {
        StepState.KEPT: "a ruling",
        StepState.SUCCEEDED: "a ruling, where the function went on without it",
    },
    StepState.DISOWNED: {
        StepState.WITHDRAWING: "terminate",
        StepState.UNDONE: "its participant or an operator confirms it",
        StepState.FAILED: "a ruling",
    },
    StepState.UNDONE: {StepState.FAILED_AND_UNDONE: "a ruling"},
    StepState.FAILED_AND_UNDONE: {StepState.UNDONE: "a ruling"},
}


class Word(StrEnum):
    """On whose word a step's outcome rests."""

    PARTICIPANT = "participant"
    # Only an operator has given it, so the participant is asked until it answers.
    ATTESTED = "attested"
    # An operator has done a refused step, so a success of its participant would be a second one.
    BY_HAND = "by hand"
    DISPUTED = "disputed"
    # It is final, and a repeat of the losing outcome opens no new dispute.
    RULED = "ruled"


WORDS = {
    Word.PARTICIPANT: {
        Word.ATTESTED: "an operator gives an unknown outcome",
        Word.DISPUTED: "the participant contradicts itself, or a retry would repeat a commit",
        Word.BY_HAND: "an operator does a refused step by hand",
    },
    Word.ATTESTED: {
        Word.PARTICIPANT: "the participant answers",
        Word.DISPUTED: "an earlier attempt turns out to have succeeded",
    },
    Word.DISPUTED: {Word.RULED: "an operator chooses"},
    Word.BY_HAND: {Word.DISPUTED: "an attempt turns out to have succeeded"},
    Word.RULED: {
        Word.PARTICIPANT: "a new attempt",
        Word.BY_HAND: "an operator does a refused step by hand",
    },
}


class Fence(StrEnum):
    """What has become of a compensation that was sent, and that an operator then overruled."""

    NONE = "none"
    # The ruling may still be overturned. A fence is permanent, so none has been asked for yet.
    DEFERRED = "deferred"
    ASKED = "asked for"
    SET = "set"
    # The participant does not know the inquiry, so it may still run the compensation.
    UNSUPPORTED = "not supported"
    # The participant has confirmed the compensation all the same. That is a dispute.
    TOO_LATE = "too late"
    RULED = "ruled"


FENCES = {
    Fence.NONE: {
        Fence.ASKED: "an operator has made the compensation by hand",
        Fence.DEFERRED: "an operator says that the step failed",
    },
    Fence.DEFERRED: {
        Fence.ASKED: "the failure is final, or the compensation is made by hand",
        Fence.NONE: "a new attempt",
    },
    Fence.ASKED: {
        Fence.SET: "the participant has fenced it",
        Fence.UNSUPPORTED: "the participant rejects the inquiry",
        Fence.TOO_LATE: "the participant has run it",
    },
    Fence.UNSUPPORTED: {
        Fence.SET: "the participant has fenced it",
        Fence.TOO_LATE: "the participant has run it",
    },
    Fence.SET: {Fence.TOO_LATE: "the participant has run it"},
    Fence.TOO_LATE: {
        Fence.SET: "the step had failed, so the compensation undid nothing",
        Fence.RULED: "an operator closes the dispute",
    },
}


class Hold(StrEnum):
    """A workflow holds a child that has returned, and a business key that it has claimed."""

    HELD = "held"
    RELEASING = "releasing"
    RELEASED = "released"


HOLDS = {
    Hold.HELD: {
        Hold.RELEASING: "for a key: the end, or `release`. For a child: a commit, or terminate",
        Hold.RELEASED: "for a child: the parent can no longer cancel",
    },
    Hold.RELEASING: {Hold.RELEASED: "the key or the child confirms it"},
    Hold.RELEASED: {Hold.RELEASING: "a commit, or the workflow was reopened and has settled again"},
}


class Answer(StrEnum):
    """What a child has told its parent. To the parent, the child is a participant."""

    NOTHING = "nothing"
    RESULT = "result"
    FAILURE = "failure"
    FAILURE_AFTER_RESULT = "failure after result"


ANSWERS = {
    Answer.NOTHING: {
        Answer.RESULT: "its function has returned",
        Answer.FAILURE: "it is cancelled, and its parent has sent no cancel",
    },
    Answer.RESULT: {Answer.FAILURE_AFTER_RESULT: "a ruling has cancelled it"},
    Answer.FAILURE: {Answer.FAILURE_AFTER_RESULT: "rulings have let it return after all"},
}


class Order(StrEnum):
    """What a child has been told by its parent.

    A child that has returned stays open until it hears one or the other. A cancel undoes its steps,
    unless it has committed or is past its point of no return, and is confirmed once that is done.
    A parent that has no outcome yet sends an inquiry instead, which cancels a running child too.
    """

    NOTHING = "nothing"
    CANCEL = "cancel"
    RELEASE = "release"


ORDERS = {
    Order.NOTHING: {
        Order.CANCEL: "the parent is cancelling, and undoes the child",
        Order.RELEASE: "the parent can no longer cancel",
    },
    Order.RELEASE: {Order.CANCEL: "a ruling has cancelled the parent"},
    Order.CANCEL: {Order.RELEASE: "an operator has told the parent that it was undone by hand"},
}

TABLES: dict[type[StrEnum], Mapping[Any, Mapping[Any, str]]] = {
    Phase: PHASES,
    StepState: STEP_STATES,
    Word: WORDS,
    Fence: FENCES,
    Hold: HOLDS,
    Answer: ANSWERS,
    Order: ORDERS,
}

S = TypeVar("S", bound=StrEnum)


def moved(before: S, after: S) -> S:
    """Every change of state goes through here."""
    is_legal = before is after or after in TABLES[type(before)].get(before, ())
    assert is_legal, f"there is no move from {before!r} to {after!r}"
    return after
