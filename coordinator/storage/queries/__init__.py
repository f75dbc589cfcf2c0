"""What can be read from a saga type's store, from its file or through its holder.

None of it needs the saga's code. `answers.py` has the types of the answers.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from pathlib import Path
from typing import TypeVar

from ....shared.jetstream.rpc import Repartitioning
from ....shared.questions import Question
from ..metadata import Setup, read_metadata
from ..schema import inspecting
from .arrivals import arrivals
from .courses import courses
from .declaring import QUERIES, read
from .details import orphans, publications, saga, sagas, spans
from .evidence import claims, receipts, seen
from .histories import history_page, history_totals
from .lookups import answer, armed, current, deadlines_ever_armed, next_due, sendings, taken_earlier
from .open_workflows import open_functions
from .rounds import ALL_ROUNDS
from .scheduling import schedules
from .totals import actions, handled, names, oldest_unknown, progress, summary

A = TypeVar("A")

# These are about a partition, not its sagas, so a change in the count does not hold them up.
_AT_ANY_TIME = ("progress", "actions")


def run(path: Path, question: Question[A], counts: list[int] | None = None) -> A:
    """`counts` are those that the caller divides the sagas by, which the store must agree with."""
    with inspecting(path) as db:
        if counts and question.name not in _AT_ANY_TIME:
            check_counts(read_metadata(db).setup, counts)
        return read(db, question)


def check_counts(setup: Setup, counts: list[int]) -> None:
    if setup.is_frozen or setup.counts != counts:
        raise Repartitioning
