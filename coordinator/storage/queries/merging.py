"""Answers a query about a saga type from the answers of its partitions."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from ....shared.errors import SagalabError
from ....shared.partitions import partition_of
from ....shared.values import Json

# Puts a query, with its arguments, to the partition with this number.
AskPartition = Callable[[int, str, Json], Awaitable[Any]]

_ABOUT_ONE_SAGA = ("saga", "spans", "current", "sendings")


def owner_of(saga_id: str, count: int) -> int:
    """A record that is parked alone is "@POSITION", or in a later partition "@NUMBER.POSITION"."""
    if not saga_id.startswith("@"):
        return partition_of(saga_id, count)
    number, dot, _ = saga_id[1:].partition(".")
    return int(number) if dot and number.isdecimal() else 0


def by_owner(saga_ids: Iterable[str], counts: Sequence[int]) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for saga_id in saga_ids:
        groups[min(owner_of(saga_id, counts[-1]), max(counts) - 1)].append(saga_id)
    return groups


async def ask_each(ask: AskPartition, query: str, arguments: dict[int, Json]) -> list[Any]:
    """Every answer, or else the first failure, once no question is left running."""
    asked = (ask(number, query, its) for number, its in arguments.items())
    answers = await asyncio.gather(*asked, return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    return answers


async def ask_partitions(
    ask: AskPartition, counts: Sequence[int], query: str, arguments: Json
) -> Any:
    """`counts` has every count that the type has had."""
    if query in _ABOUT_ONE_SAGA:
        (number,) = by_owner([arguments["id"]], counts)
        found = await ask(number, query, arguments)
        return found | {"partition": number} if found and query == "saga" else found
    if query not in _MERGES:
        raise SagalabError(f"the question {query!r} needs a partition")
    asked = {number: _for_one(query, arguments, number) for number in range(max(counts))}
    for key in ("ids", "sagas"):
        if arguments.get(key):
            groups = by_owner(arguments[key], counts)
            asked = {number: asked[number] | {key: ids} for number, ids in groups.items()}
    answers = await ask_each(ask, query, asked)
    if query == "progress":
        return merge_progress(answers, counts)
    return _MERGES[query](answers, arguments)


def _for_one(query: str, arguments: Json, number: int) -> Json:
    if query == "sagas":
        limit, offset = arguments.get("limit", -1), arguments.get("offset", 0)
        return arguments | {"limit": limit + offset if limit >= 0 else -1, "offset": 0}
    if query == "handled" and (after := arguments.get("after")) is not None:
        cursors = after if isinstance(after, list) else [after]
        return arguments | {"after": cursors[number] if number < len(cursors) else 0}
    return arguments


def added(first: Any, second: Any) -> Any:
    """Counts are summed, flags hold if either does, and lists and tables are joined."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, bool):
        return first or second
    if isinstance(first, dict):
        return {key: added(first.get(key), second.get(key)) for key in first | second}
    return first + second if isinstance(first, int | list) else first


def _sum(answers: Sequence[Any], arguments: Json | None = None) -> Any:
    return reduce(added, answers)


def _earliest(times: Iterable[float | None], arguments: Json | None = None) -> float | None:
    return min(filter(None, times), default=None)


def merge_progress(answers: Sequence[Json], counts: Sequence[int]) -> Json:
    """Positions are summed, so the checkpoint is the number of records that have been handled."""
    parts = [
        one
        | {"partition": number, "retired": number >= counts[-1]}
        | {"stall": one["stall"] and one["stall"] | {"partition": number}}
        for number, one in enumerate(answers)
    ]
    return {
        **_sum(answers),
        "checkpoint_time": max(one["checkpoint_time"] for one in answers),
        "version": max(one["version"] for one in answers),
        "stall": next((one["stall"] for one in parts if one["stall"]), None),
        "counts": [*counts],
        "repartitioning": len(counts) > 1
        and any(one["counts"] != counts or one["repartitioning"] for one in answers),
        "partitions": parts,
    }


def _summary(answers: Sequence[Json], arguments: Json) -> Json:
    return {**_sum(answers), "oldest_open": _earliest(one["oldest_open"] for one in answers)}


def _sagas(answers: Sequence[Json], arguments: Json) -> Json:
    limit, offset, merged = arguments.get("limit", -1), arguments.get("offset", 0), _sum(answers)
    rows = sorted(merged["sagas"], key=lambda row: (-row["started"], row["id"]))
    return {**merged, "sagas": rows[offset:][: limit if limit >= 0 else None]}


def _in_time_order(answers: Sequence[list[Json]], arguments: Json) -> list[Json]:
    rows = [row | {"partition": number} for number, its in enumerate(answers) for row in its]
    return sorted(rows, key=lambda row: row["time"])


def _claims(answers: Sequence[Json], arguments: Json) -> Json:
    plans: list[Json] = []
    sagas: Json = {}
    for answer in answers:
        for saga_id, claim in answer["sagas"].items():
            sagas[saga_id] = claim | (
                {"plan": claim["plan"] + len(plans)} if "plan" in claim else {}
            )
        plans += answer["plans"]
    others = _sum([answer | {"sagas": None, "steps": None} for answer in answers])
    return {**others, "sagas": sagas, "plans": plans, "steps": answers[0]["steps"]}


def _arrivals(answers: Sequence[Json], arguments: Json) -> Json:
    """The positions are each partition's own, and the live path is partition 0's."""
    events = [event for answer in answers for event in answer["events"]]
    logs = [{**answer, "events": None} for answer in answers]
    return answers[0] | {"events": events, "partitions": logs}


_MERGES: dict[str, Callable[[Sequence[Any], Json], Any]] = {
    **dict.fromkeys(("progress", "publications", "armed", "seen", "receipts", "courses"), _sum),
    "summary": _summary,
    "sagas": _sagas,
    "actions": _in_time_order,
    "orphans": _in_time_order,
    "claims": _claims,
    "arrivals": _arrivals,
    "oldest_unknown": _earliest,
    "names": lambda answers, _: {key: sorted({*its}) for key, its in _sum(answers).items()},
    "handled": lambda answers, _: _sum(answers) | {"until": [one["until"] for one in answers]},
    "deadlines_ever_armed": lambda answers, _: sorted({*_sum(answers)}),
}
