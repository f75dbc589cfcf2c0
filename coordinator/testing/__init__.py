"""Given, when, then for sagas: the coordinator's own code, with virtual time and no broker.

    SagaFixture(Purchase).given(PurchaseRequested(), wait("2s")).when(CHARGE.succeeded).then(
        verdict="late", status="cancelling", sent=["refund"]
    )

docs/fixture.md is the guide.
"""

from ..replay import ReplayReport, replay
from .fixture import SagaFixture
from .happenings import Answer, Happening, Wait, again, reply, to, wait

__all__ = [
    "Answer",
    "Happening",
    "ReplayReport",
    "SagaFixture",
    "Wait",
    "again",
    "replay",
    "reply",
    "to",
    "wait",
]
