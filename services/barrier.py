"""What a participant does with a message, given what it has recorded of the operation. No I/O.

The runtime and the explorer's model of a participant both run this code.
"""

from enum import Enum, StrEnum, auto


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


class Admission(Enum):
    RUN = auto()
    REPEAT_OUTCOME = auto()
    SAY_PENDING = auto()
    REPORT_MISMATCH = auto()
    FENCE = auto()
    FENCE_AND_CONFIRM = auto()
    CONFIRM = auto()
    WAIT_FOR_ACTION = auto()
    ALREADY_UNDOING = auto()


def admit_action(action: ActionState, *, same_data: bool) -> Admission:
    match action:
        case ActionState.UNSEEN:
            return Admission.RUN
        case ActionState.FENCED:
            return Admission.REPEAT_OUTCOME
        case _ if not same_data:
            return Admission.REPORT_MISMATCH
        case _:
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


def admit_undo(action: ActionState, undo: UndoState) -> Admission:
    match action, undo:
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
