"""Runs a store's histories under other code before a deploy, sending and changing nothing.

`driver` reads the histories page by page and shares them among `worker` processes, each with a hash
seed of its own. There, `checker` runs every record through the decision core, and `compare` says
how the result differs from the stored one. See docs/replay.md.
"""

from .driver import replay, replay_histories
from .report import KINDS, Difference, ReplayReport

__all__ = ["KINDS", "Difference", "ReplayReport", "replay", "replay_histories"]
