"""How an operation's record holds the fence on its compensation.

Processes of release 0.1.0 may share the table, and they cannot read a state that they do not know.
So a fence is stored as "done" with no time of undoing, which stops them from running it too.
"""

from ...shared.tracing.spans import now_us
from .admission import UndoState
from .records import OperationRecord


def undo_state(record: OperationRecord) -> UndoState:
    is_fenced = record.undo is UndoState.DONE and record.undone_us is None
    return UndoState.FENCED if is_fenced else record.undo


def fence_undo(record: OperationRecord) -> None:
    record.undo, record.undo_asked, record.undone_us = UndoState.DONE, None, None


def allow_no_further_attempt(record: OperationRecord) -> None:
    """Make the running attempt the last.

    This is stored as a time of undoing on a compensation that is still under way.
    """
    record.undone_us = record.undone_us or now_us()


def is_last_attempt(record: OperationRecord) -> bool:
    return record.undo is UndoState.UNDER_WAY and record.undone_us is not None
