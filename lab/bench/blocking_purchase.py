"""For `bench --handler-time`: the purchase, with handlers that block as a slow library would."""

import os
import time

from ...coordinator import Context
from ...coordinator.sagas.purchase import Purchase
from ...coordinator.steps.protocol import StepProtocol

# A handler cannot see the settings, so the duration comes through the environment.
VARIABLE = "SAGALAB_BENCH_HANDLER_S"


class _BlockingProtocol(StepProtocol):
    def advance(self, ctx: Context) -> None:
        time.sleep(float(os.environ[VARIABLE]))
        super().advance(ctx)


class BlockingPurchase(Purchase):
    protocol = _BlockingProtocol
