"""The figures by which a sweep compares its runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import accumulate

from ...coordinator.storage import queries
from ...coordinator.storage.queries.courses import Course, CourseOfAction
from ...shared.faults.board import Firing
from ...shared.values import Json
from ...shared.wire.messages import OperationId
from ..audit.rules import LEDGER_NAMES
from ..reading.view import LabView

# A saga's type and id.
SagaKey = tuple[str, str]


async def measure(view: LabView, result: Json) -> Json:
    """The measures of the finished run whose lab and result these are."""
    operations = view.app.operations(view.saga_types)
    outcomes = {
        "successes": [operation.succeeded.message_type for operation in operations],
        "failures": [operation.failed.message_type for operation in operations],
    }
    courses = {
        (saga_type, course["id"]): course
        for saga_type in view.saga_types
        for course in await view.ask_saga(saga_type, queries.courses(**outcomes))
    }
    return measures_of(courses, view.firings(), result)


def measures_of(courses: dict[SagaKey, Course], firings: Collection[Firing], result: Json) -> Json:
    dropped = {(firing.saga, firing.message) for firing in firings if firing.do == "drop"}
    needless = _needlessly_cancelled(courses, dropped)
    undone = Counter(kind for course in courses.values() for kind in course["compensations"])
    # A saga that has not settled, or not even started, took longer than any that has.
    times_s = sorted(
        [*map(_time_to_settle, courses.values()), *[math.inf] * result["not_accepted"]]
    )
    return {
        "completed": result["sagas"]["completed"],
        "needlessly_cancelled": len(needless),
        "compensations": undone.total(),
        "compensations_by_name": {LEDGER_NAMES.get(k, k): n for k, n in sorted(undone.items())},
        "late": result["events"]["late"],
        "most_at_risk_cents": _most_at_risk(courses.values()),
        **_longest_unknown(courses.values(), result["ended"]),
        "settle_p50_s": _percentile(times_s, 0.5),
        "settle_p99_s": _percentile(times_s, 0.99),
        "unstruck_p50_s": _percentile(_unstruck_waits(courses.values(), firings), 0.5),
        "typical": _typical(courses, courses),
        "typical_needless": _typical(courses, needless),
    }


def _needlessly_cancelled(
    courses: dict[SagaKey, Course], dropped: Collection[tuple[str, str]]
) -> list[SagaKey]:
    """The sagas that a timeout cancelled, although nothing stood in the way of their steps.

    A parent and its children cancel each other, so each family is judged as a whole.
    """

    def would_have_succeeded(saga: Course, command: CourseOfAction) -> bool:
        # A fenced command was only late, unless it was lost: no wait would have brought that one.
        was_late = command["outcome"] == "fenced" and (saga["id"], command["type"]) not in dropped
        return was_late or command["outcome"] == "succeeded"

    families = defaultdict[SagaKey, list[SagaKey]](list)
    for key in courses:
        root = key
        while root in courses and (parent := courses[root]["parent"]):
            root = OperationId.parse(parent)[:2]
        families[root].append(key)
    needless = []
    for family in families.values():
        cancelled = [key for key in family if courses[key]["status"] == "cancelled"]
        causes = {courses[key]["gave_up_on"] for key in cancelled} - {"relative"}
        sagas = [courses[key] for key in family]
        if causes == {"timeout"} and all(
            would_have_succeeded(saga, command) for saga in sagas for command in saga["commands"]
        ):
            needless += cancelled
    return needless


def _most_at_risk(courses: Collection[Course]) -> int:
    """The most at one moment, over all sagas. The changes of one commit count as one."""
    by_time = defaultdict[float, int](int)
    for course in courses:
        for moment, cents in course["at_risk"]:
            by_time[moment] += cents
    return max(accumulate((by_time[moment] for moment in sorted(by_time)), initial=0))


def _longest_unknown(courses: Collection[Course], ended: float) -> Json:
    """Of the commands that move money, or of all commands in a run that moves none."""
    commands = [command for course in courses for command in course["commands"]]
    commands = [command for command in commands if command["moves_money"]] or commands
    waits_s = ((command["answered"] or ended) - command["sent"] for command in commands)
    return {
        "longest_unknown_s": round(max([0.0, *waits_s]), 3),
        "still_unknown": sum(not command["answered"] for command in commands),
    }


def _unstruck_waits(courses: Collection[Course], firings: Collection[Firing]) -> list[float]:
    """In order, the waits for outcomes that no fault lengthened. They show the machine's share."""
    struck = {(firing.saga, firing.message) for firing in firings}
    return sorted(
        command["answered"] - command["sent"]
        for course in courses
        for command in course["commands"]
        if command["answered"]
        and struck.isdisjoint((course["id"], kind) for kind in (command["type"], command["reply"]))
    )


def _time_to_settle(course: Course) -> float:
    return math.inf if course["settled"] is None else course["settled"] - course["started"]


def _percentile(ordered_s: list[float], share: float) -> float | None:
    """None if there are no times, or if it falls among the waits that have not ended."""
    found_s = ordered_s[math.ceil(share * len(ordered_s)) - 1] if ordered_s else math.inf
    return None if found_s == math.inf else round(found_s, 3)


def _typical(courses: dict[SagaKey, Course], among: Collection[SagaKey]) -> Json | None:
    """Of the sagas with the most common status, the one with the median time to settle.

    A parent is preferred to a child, since it tells the whole story.
    """
    keys = [key for key in among if not courses[key]["parent"]] or list(among)
    if not keys:
        return None
    ((status, _),) = Counter(courses[key]["status"] for key in keys).most_common(1)
    alike = sorted((_time_to_settle(courses[k]), k) for k in keys if courses[k]["status"] == status)
    saga_type, saga_id = alike[(len(alike) - 1) // 2][1]
    return {"type": saga_type, "id": saga_id, "status": status}
