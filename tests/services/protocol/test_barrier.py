import pytest

from sagalab.services.protocol.admission import (
    ActionState,
    Admission,
    UndoState,
    admit_action,
    admit_inquiry,
    admit_undo,
)

# For each state: its command again, the same id with other data, an inquiry, a compensation.
TABLE = {
    "unseen": "RUN RUN FENCE FENCE_AND_CONFIRM",
    "under way": "SAY_PENDING REPORT_MISMATCH SAY_PENDING WAIT_FOR_ACTION",
    "succeeded": "REPEAT_OUTCOME REPORT_MISMATCH REPEAT_OUTCOME RUN",
    "failed": "REPEAT_OUTCOME REPORT_MISMATCH REPEAT_OUTCOME CONFIRM",
    "fenced": "REPEAT_OUTCOME REPEAT_OUTCOME REPEAT_OUTCOME CONFIRM",
}


@pytest.mark.parametrize("action", ActionState)
def test_each_message_in_each_state(action):
    admissions = [
        admit_action(action, same_data=True),
        admit_action(action, same_data=False),
        admit_inquiry(action),
        admit_undo(action, UndoState.NONE),
    ]
    assert [admission.name for admission in admissions] == TABLE[action].split()


@pytest.mark.parametrize(
    ("undo", "admission"),
    [
        (UndoState.WAITING, Admission.RUN),
        (UndoState.UNDER_WAY, Admission.ALREADY_UNDOING),
        (UndoState.DONE, Admission.CONFIRM),
    ],
)
def test_a_success_is_undone_at_most_once(undo, admission):
    assert admit_undo(ActionState.SUCCEEDED, undo) is admission
