"""The present, for whatever tells how long ago something was in a lab, or how long it has lasted.

A simulated run's dates have no bearing on the real one, so its present is the moment of its end.
"""

from contextvars import ContextVar

from ...shared.host import wall_time
from ..directory import Manifest

_shown: ContextVar[Manifest | None] = ContextVar("the lab that is shown", default=None)


def keep_time_of(manifest: Manifest | None) -> None:
    """From now on, the calling task shows this lab."""
    _shown.set(manifest)


def is_simulated() -> bool:
    return bool((manifest := _shown.get()) and manifest.simulated)


def lab_time() -> float:
    manifest = _shown.get()
    return manifest.ended if manifest and manifest.simulated and manifest.ended else wall_time()
