"""Write participants. docs/writing-a-participant.md is the guide."""

from .call import Call, Pending, Refused
from .ledger import Effect, LedgerView
from .participant import Participant, Service
from .runtime import run_participant

__all__ = [
    "Call",
    "Effect",
    "LedgerView",
    "Participant",
    "Pending",
    "Refused",
    "Service",
    "run_participant",
]
