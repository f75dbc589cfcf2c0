"""The shipped purchase, with one safeguard taken out of every participant.

Importing it patches the process, so tests name it only to commands that they run.
"""

import os

from sagalab.coordinator.sagas import Purchase
from sagalab.services.payment import payment
from sagalab.services.protocol import admission as barrier
from sagalab.services.protocol.admission import ActionState, Admission
from sagalab.services.reservation import reservation

_FORGOTTEN = {"fence": ActionState.FENCED, "idempotency": ActionState.SUCCEEDED}
_admit_action = barrier.admit_action


def admit_action(action, *, same_data):
    if action is _FORGOTTEN[os.environ["WITHOUT"]]:
        return Admission.RUN
    return _admit_action(action, same_data=same_data)


barrier.admit_action = admit_action
app = [Purchase, reservation, payment]
