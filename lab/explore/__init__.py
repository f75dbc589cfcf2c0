"""A model checker that runs a saga's real handlers under every ordering of events, with no broker.

`model` defines the states and transitions, `search` visits them, `rules` says what must hold, and
`report` puts the result together. `reductions` lists what keeps a workflow's states few. See
docs/explorer.md.
"""

from .counterexample import Violation
from .report import Report, explore
from .rules import Invariant, Snapshot
from .search import Bounds

__all__ = ["Bounds", "Invariant", "Report", "Snapshot", "Violation", "explore"]
