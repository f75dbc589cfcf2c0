"""The purchase on a coordinator whose clock is off by the seconds that the link `clock` names."""

import os
import time
from pathlib import Path

from sagalab.coordinator.sagas import Purchase

__all__ = ["Purchase"]

if os.environ.get("SAGALAB_NODE", "").startswith("coordinator"):
    true_ns, setting = time.time_ns, Path(os.environ["SAGALAB_DIR"], "clock")

    def time_ns():
        return true_ns() + 10**9 * int(setting.readlink().name if setting.is_symlink() else 0)

    time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9
