"""Where a saga of steps stands, from its plain data alone."""

from collections.abc import Collection, Sequence
from itertools import chain, islice

from ..core import money
from ..core.instance import Standing
from .call_table import CallTable, Group
from .calls import Course
from .moves import Phase

# A longer list ends with how many names are left out. Each row of the history has these lists, so
# they must not grow with the steps.
NAMES_LISTED_MAX = 20
OPERATOR = "operator"

_STATUSES = dict.fromkeys(Phase, "pending") | {
    phase: phase.value
    for phase in Phase
    if phase not in (Phase.FORWARD, Phase.PAST_RETURN, Phase.RETRYING)
}


def standing_of(
    course: Course,
    calls: CallTable,
    waits: Collection[str],
    *,
    is_parked: bool,
    unread: int = 0,
    listed_max: int = NAMES_LISTED_MAX,
) -> Standing:
    disputed = []
    for key in sorted({*calls.disputed, *calls.undo_disputed}):
        step = calls.steps[key]
        disputed += [key] if step.disputed else []
        disputed += [step.undo_name] if step.is_undo_disputed else []
    needs_operator = bool(disputed or stranded(course, calls))
    failed = calls.failed if course.phase is Phase.RETRYING else ()
    unknown = calls.undecided if course.is_stopping else calls.unknown
    awaited: list[Collection[str]] = [unknown, failed, calls.due_names]
    awaited += [[OPERATOR]] if needs_operator else []
    if calls.releasing_known and not course.is_settled:
        awaited.append(calls.releasing_known)
    if not (course.is_settled or course.is_stopping):
        parent = ["parent"] if course.has_given_result else []
        awaited = [["function"] if is_parked else [], *awaited, waits, parent]
    waiting_for = _listed(awaited, listed_max)
    if needs_operator and OPERATOR not in waiting_for:
        waiting_for = (
            *_listed([one for one in awaited if one != [OPERATOR]], listed_max),
            OPERATOR,
        )
    return Standing(
        status=_STATUSES[course.phase],
        unknown=_listed([unknown], listed_max) if unknown else (),
        due=_listed([calls.due_names], listed_max) if calls.due_names else (),
        disputed=tuple(disputed),
        waiting_for=waiting_for,
        escalated=course.escalated or needs_operator,
        unread=unread,
        at_risk_cents=money.bounded(at_risk_cents(course, calls)),
    )


def at_risk_cents(course: Course, calls: CallTable) -> int:
    """Money that has or may have moved, and that no settlement accounts for."""
    return calls.contested_cents + (0 if course.is_settled else calls.uncontested_cents)


def stranded(course: Course, calls: CallTable) -> Group:
    """The successes that a ruling has left where they must not be, and that no command undoes."""
    if course.is_terminating:
        return []
    return calls.irreversible if course.intends_to_cancel else calls.unwanted


def _listed(lists: Sequence[Collection[str]], listed_max: int) -> tuple[str, ...]:
    if (left_out := sum(map(len, lists)) - listed_max) <= 0:
        return tuple(chain(*lists))
    return (*islice(chain(*lists), listed_max), f"+{left_out} more")
