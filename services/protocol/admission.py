"""What a participant does with a message, given what it has recorded of the operation. No I/O.

The runtime and the explorer's model of a participant both run this code.

A call that is under way can be fenced only while it is untouched: while no attempt can have reached
the provider. So each attempt is recorded by its id before it begins, and is taken back only if it
says `NotNow` and was the only one open. Recording either twice changes nothing, and an attempt
whose process dies stays open.
"""

from enum import Enum, StrEnum, auto

# The values of a record's `open_attempt` that are not the id of the only open one.
NO_ATTEMPT, SEVERAL_ATTEMPTS = "none", "several"


class ActionState(StrEnum):
    UNSEEN = "unseen"
    UNDER_WAY = "under way"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    FENCED = "fenced"


class UndoState(StrEnum):
    NONE = "none"
    WAITING = "waiting"
    UNDER_WAY = "under way"
    DONE = "done"
    # It has not run and never will, because the saga has withdrawn it.
    FENCED = "fenced"


class Admission(Enum):
    RUN = auto()
    REPEAT_OUTCOME = auto()
    SAY_PENDING = auto()
    REPORT_MISMATCH = auto()
    # The runtime does this in place of the next two, if it can ask a provider about the action.
    LOOK_UP = auto()
    FENCE = auto()
    FENCE_AND_CONFIRM = auto()
    FENCE_CALL = auto()
    ABANDON = auto()
    CONFIRM = auto()
    WAIT_FOR_ACTION = auto()
    ALREADY_UNDOING = auto()
    FENCE_UNDO = auto()
    FENCE_BOTH = auto()
    FENCE_UNDO_IF_IT_FAILS = auto()
    REPEAT_UNDO_FENCE = auto()


def admit_action(action: ActionState, *, same_data: bool) -> Admission:
    match action:
        case ActionState.UNSEEN:
            return Admission.RUN
        case ActionState.FENCED:
            return Admission.REPEAT_OUTCOME
        case _ if not same_data:
            return Admission.REPORT_MISMATCH
        case _:
            # A repeated command runs nothing. It is answered as an inquiry would be.
            return admit_inquiry(action)


def admit_inquiry(action: ActionState) -> Admission:
    match action:
        case ActionState.UNSEEN:
            # "Never received" is only evidence once the command can no longer run.
            return Admission.FENCE
        case ActionState.UNDER_WAY:
            return Admission.SAY_PENDING
        case _:
            return Admission.REPEAT_OUTCOME


def admit_abandon(action: ActionState, *, is_untouched: bool) -> Admission:
    """For an inquiry which also says that the action is no longer wanted."""
    if action is not ActionState.UNDER_WAY:
        return admit_inquiry(action)
    return Admission.FENCE_CALL if is_untouched else Admission.ABANDON


def admit_undo(action: ActionState, undo: UndoState) -> Admission:
    match action, undo:
        case _, UndoState.FENCED:
            return Admission.REPEAT_UNDO_FENCE
        case ActionState.UNSEEN, _:
            return Admission.FENCE_AND_CONFIRM
        case ActionState.UNDER_WAY, _:
            return Admission.WAIT_FOR_ACTION
        case (ActionState.FAILED | ActionState.FENCED, _) | (_, UndoState.DONE):
            return Admission.CONFIRM
        case _, UndoState.UNDER_WAY:
            return Admission.ALREADY_UNDOING
        case _:
            return Admission.RUN


def admit_undo_inquiry(
    action: ActionState, undo: UndoState, *, is_untouched: bool = False
) -> Admission:
    match action, undo:
        case ActionState.UNSEEN, _:
            # Were the action to run later, nothing could undo it.
            return Admission.FENCE_BOTH
        case _, UndoState.DONE:
            return Admission.CONFIRM
        case _, UndoState.FENCED:
            return Admission.REPEAT_UNDO_FENCE
        case _, UndoState.UNDER_WAY if not is_untouched:
            # The provider may have the request already, so only the attempt's end can tell.
            return Admission.FENCE_UNDO_IF_IT_FAILS
        case _:
            return Admission.FENCE_UNDO


def after_beginning(open_attempt: str, attempt: str) -> str:
    return attempt if open_attempt in (NO_ATTEMPT, attempt) else SEVERAL_ATTEMPTS


def after_not_now(open_attempt: str, attempt: str) -> str:
    return NO_ATTEMPT if open_attempt == attempt else open_attempt
