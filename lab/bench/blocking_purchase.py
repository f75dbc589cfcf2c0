"""For `bench --handler-time`: the purchase, with handlers that block as a slow library would."""

import os
import time

from ...coordinator import Context
from ...coordinator.sagas.purchase import Purchase

# A handler cannot see the settings, so the duration comes through the environment.
VARIABLE = "SAGALAB_BENCH_HANDLER_S"


class BlockingPurchase(Purchase):
    def advance(self, ctx: Context) -> None:
        time.sleep(float(os.environ[VARIABLE]))
        super().advance(ctx)
