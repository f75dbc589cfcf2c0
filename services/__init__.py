"""The API for writing participants, their runtime, and the shipped services.

docs/writing-a-participant.md is the guide.
"""

from .api.call import Call, NotNow, Pending, Refused
from .api.ledger import Effect, LedgerView
from .api.participant import Participant, Service
from .runtime.runtime import run_participant

__all__ = [
    "Call",
    "Effect",
    "LedgerView",
    "NotNow",
    "Participant",
    "Pending",
    "Refused",
    "Service",
    "run_participant",
]
