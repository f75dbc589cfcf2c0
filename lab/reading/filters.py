"""The filters by which the commands and the inspector choose sagas."""

from collections.abc import Sequence
from typing import NamedTuple

from ...coordinator.storage import queries
from ...shared.errors import SagalabError, parsed, suggest
from ...shared.values import parse_duration
from ...shared.wire.labels import parse_labels
from .view import LabView, Listing


class Filters(NamedTuple):
    """Keywords of `queries.sagas`, as they are typed. `cli/command.py` has a flag for each."""

    search: str = ""
    label: Sequence[str] = ()
    status: str = ""
    waiting_for: str = ""
    older_than: str = ""
    late: bool = False
    duplicate: bool = False
    escalated: bool = False
    disputed: bool = False
    parked: bool = False
    at_risk: bool = False
    inquiring: bool = False
    unread: bool = False


class Selection(NamedTuple):
    found: Listing
    # By filter: the values that some saga is known to have, or could have. Finding them reads
    # every saga, so this is empty unless a filter had to be checked against them.
    choices: dict[str, list[str]]
    # Why nothing was found, if that may be a typing error.
    doubts: list[str]


async def select(
    view: LabView, filters: Filters, saga_type: str | None, *, limit: int = -1, offset: int = 0
) -> Selection:
    """A value that no saga can have is refused, because an empty list would look like good news.

    A workflow's waits and a plain saga's statuses are known only while some saga has them.
    """
    given, doubts = filters._asdict(), []
    given["labels"] = parsed("label", parse_labels, given.pop("label"))
    choices = await view.filter_values() if filters.status or filters.waiting_for else {}
    open_ended = choices.pop("open_ended", [])
    for key, names in choices.items():
        if (value := given[key]) and value not in names:
            label, hint = key.replace("_", " "), suggest(value, names)
            if key not in open_ended:
                raise SagalabError(f"{label}: no saga knows {value!r}; {hint}")
            doubts.append(f"{label}: no saga has {value!r} now. If that is mistyped, {hint}")
    if older_than := given.pop("older_than"):
        given["older_than_s"] = parsed("older than", parse_duration, older_than)
    given["search"] = filters.search.strip()
    question = queries.sagas(**given, limit=limit, offset=offset)
    return Selection(await view.sagas(question, saga_type), choices, doubts)
