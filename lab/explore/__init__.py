"""Checks a saga's real handlers under every ordering, with no broker. See docs/testing.md."""

from .counterexample import Violation
from .report import Report, explore
from .rules import RULES, Invariant, Snapshot
from .search import Bounds

__all__ = ["RULES", "Bounds", "Invariant", "Report", "Snapshot", "Violation", "explore"]
