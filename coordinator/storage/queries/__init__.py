"""What can be read from a saga type's store, from its file or through its holder.

Each query takes a connection and keywords and returns JSON. None needs the saga's code.
Times are seconds since 1970.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....shared.errors import SagalabError
from ..schema import inspecting
from .arrivals import arrivals
from .courses import courses
from .details import orphans, publications, saga, sagas, spans
from .evidence import claims, receipts, seen
from .histories import history_page, history_totals
from .lookups import armed, current, deadlines_ever_armed, sendings
from .totals import actions, handled, names, oldest_unknown, progress, summary

_QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query
    for query in (
        *(progress, summary, names, actions, handled, oldest_unknown),
        *(sagas, saga, orphans, spans, publications),
        *(history_totals, history_page, courses),
        *(current, sendings, armed, deadlines_ever_armed),
        *(claims, seen, receipts, arrivals),
    )
}


def run(path: Path, query: str, arguments: dict[str, Any]) -> Any:
    if query not in _QUERIES:
        raise SagalabError(f"this coordinator does not know the question {query!r}")
    with inspecting(path) as db:
        return _QUERIES[query](db, **arguments)
