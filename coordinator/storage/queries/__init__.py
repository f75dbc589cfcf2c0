"""What can be read from a saga type's store, from its file or through its holder.

Each query takes a connection and keywords and returns JSON. None needs the saga's code.
Times are seconds since 1970.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....shared.errors import SagalabError
from ..metadata import Generation, read_metadata
from ..schema import inspecting
from .arrivals import arrivals
from .courses import courses
from .details import orphans, publications, saga, sagas, spans
from .evidence import claims, receipts, seen
from .histories import history_page, history_totals
from .lookups import armed, current, deadlines_ever_armed, sendings
from .open_workflows import open_functions
from .totals import actions, handled, names, oldest_unknown, progress, summary

_QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query
    for query in (
        *(progress, summary, names, actions, handled, oldest_unknown),
        *(sagas, saga, orphans, spans, publications),
        *(history_totals, history_page, courses, open_functions),
        *(current, sendings, armed, deadlines_ever_armed),
        *(claims, seen, receipts, arrivals),
    )
}


# These are about a partition, not its sagas, so a change in the count does not hold them up.
_AT_ANY_TIME = ("progress", "actions")


class Repartitioning(SagalabError):
    """Sagas are on their way between stores, so an answer could miss them or count them twice."""

    def __init__(self) -> None:
        super().__init__("the saga type is being repartitioned; `sagalab status` shows how far")


def run(path: Path, query: str, arguments: dict[str, Any], counts: list[int] | None = None) -> Any:
    """`counts` are those that the caller divides the sagas by, which the store must agree with."""
    if query not in _QUERIES:
        raise SagalabError(f"this coordinator does not know the question {query!r}")
    with inspecting(path) as db:
        if counts and query not in _AT_ANY_TIME:
            check_counts(read_metadata(db).generation, counts)
        found = _QUERIES[query](db, **arguments)
        return found | partitioning(read_metadata(db).generation) if query == "progress" else found


def check_counts(generation: Generation, counts: list[int]) -> None:
    if generation.is_frozen or generation.counts != counts:
        raise Repartitioning


def partitioning(generation: Generation) -> dict[str, Any]:
    is_changing = generation.is_frozen or generation.next_count is not None
    return {"counts": generation.announced_counts, "repartitioning": is_changing}
